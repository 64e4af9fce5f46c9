//! Turns records into OpenTelemetry log records.
//!
//! The body is the record's line. The attributes are its fields, and for a `progress` or `close`
//! record also those of its decision, so that a search needs no join.

mod messages;

use std::net::SocketAddr;

use jiff::Timestamp;
use prost::Message;
use serde_json::{Map, Value, json};

use super::batch::{Batch, Item};
use crate::audit::read::{Field, Record};
use messages::{
    AnyValue, ArrayValue, ExportLogsServiceRequest, ExportLogsServiceResponse,
    InstrumentationScope, KeyValue, Kind, LogRecord, Resource, ResourceLogs, ScopeLogs,
};

/// The fields that have a name in the semantic conventions. Any other field `x` is `egret.x`.
const CONVENTIONAL: [(&str, &str); 9] = [
    ("agent", "gen_ai.agent.name"),
    ("session", "session.id"),
    ("host", "server.address"),
    ("port", "server.port"),
    ("method", "http.request.method"),
    ("path", "url.path"),
    ("tokensIn", "gen_ai.usage.input_tokens"),
    ("tokensOut", "gen_ai.usage.output_tokens"),
    ("pid", "process.pid"),
];

/// These say nothing in a search, or are elsewhere in the log record. The body has them.
const OMITTED: [&str; 5] = ["v", "ts", "instance", "hash", "signature"];

const INFO: (i32, &str) = (9, "INFO");
const WARN: (i32, &str) = (13, "WARN");

/// The body of one OTLP/HTTP request. `machine` is where the chain was written.
pub(crate) fn encode_otlp(batch: &Batch, machine: &str) -> Vec<u8> {
    let resource = [
        ("service.name", "egret"),
        ("service.instance.id", &batch.instance),
        ("host.name", machine),
    ];
    let attributes = resource.map(|(key, value)| attribute(key, value.into())).into();
    let (name, version) = ("egret.audit".into(), env!("CARGO_PKG_VERSION").into());
    let log_records = batch.items.iter().map(|item| log_record(item, &batch.instance)).collect();
    let scope_logs =
        vec![ScopeLogs { scope: Some(InstrumentationScope { name, version }), log_records }];
    let resource_logs = vec![ResourceLogs { resource: Some(Resource { attributes }), scope_logs }];
    ExportLogsServiceRequest { resource_logs }.encode_to_vec()
}

/// How many records the body of a successful response says were rejected, and why.
pub(crate) fn rejected_records(response: &[u8]) -> Option<(u64, String)> {
    let partial = ExportLogsServiceResponse::decode(response).ok()?.partial_success?;
    let count = partial.rejected_log_records.try_into().ok().filter(|&count| count > 0)?;
    Some((count, partial.error_message))
}

fn log_record(Item { line, record, decision }: &Item, instance: &str) -> LogRecord {
    let fields_of =
        |record: &Record| serde_json::from_str::<Map<_, _>>(record.json()).unwrap_or_default();
    let mut fields = decision.as_deref().map(fields_of).unwrap_or_default();
    fields.extend(fields_of(record));
    let mut attributes =
        vec![attribute("log.record.uid", format!("{instance}-{}", record.seq).into())];
    if let Some(outcome) = record.get(Field::Outcome).filter(|&outcome| outcome != "completed") {
        attributes.push(attribute("error.type", outcome.into()));
    }
    for (name, value) in fields.into_iter().filter(|(name, _)| !OMITTED.contains(&name.as_str())) {
        add_field(&mut attributes, &name, value, record);
    }
    let is_refusal = record.is_decision() && !record.is_allowed();
    let (severity_number, severity_text) = if is_refusal { WARN } else { INFO };
    let nanoseconds = |time: Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
    LogRecord {
        time_unix_nano: nanoseconds(record.ts),
        observed_time_unix_nano: nanoseconds(Timestamp::now()),
        severity_number,
        severity_text: severity_text.into(),
        event_name: format!("egret.{}", record.event()),
        body: Some(any_value(String::from_utf8_lossy(line).into())),
        attributes,
    }
}

fn add_field(attributes: &mut Vec<KeyValue>, name: &str, value: Value, record: &Record) {
    let client = || value.as_str()?.parse::<SocketAddr>().ok();
    if let Some((_, key)) = CONVENTIONAL.iter().find(|(field, _)| *field == name) {
        attributes.push(attribute(key, value));
    } else if name == "status" && record.is_close() {
        // The `status` of a run is an exit status.
        attributes.push(attribute("http.response.status_code", value));
    } else if name == "client"
        && let Some(client) = client()
    {
        attributes.push(attribute("client.address", json!(client.ip())));
        attributes.push(attribute("client.port", client.port().into()));
    } else if let Value::Object(fields) = value {
        let flattened = |(key, value)| attribute(&format!("egret.{name}.{key}"), value);
        attributes.extend(fields.into_iter().map(flattened));
    } else {
        attributes.push(attribute(&format!("egret.{name}"), value));
    }
}

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.to_owned(), value: Some(any_value(value)) }
}

fn any_value(value: Value) -> AnyValue {
    let kind = match value {
        Value::String(text) => Kind::String(text),
        Value::Bool(flag) => Kind::Bool(flag),
        Value::Array(items) => {
            Kind::Array(ArrayValue { values: items.into_iter().map(any_value).collect() })
        }
        other => other.as_i64().map_or_else(|| Kind::String(other.to_string()), Kind::Int),
    };
    AnyValue { kind: Some(kind) }
}
