//! A record of the log, as the API sends and takes it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::audit::read::{Entry, Field, Record};

/// A record of the audit log, with all its fields. A decision also has those of its `close` record.
#[derive(Serialize, Deserialize, ToSchema)]
pub(in crate::api) struct LogRecord {
    /// The time, as the log has it.
    #[schema(format = DateTime)]
    ts: String,
    seq: u64,
    event: String,
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    others: Map<String, Value>,
}

impl LogRecord {
    pub(in crate::api) fn of_entry(entry: &Entry) -> Self {
        Self::new(&entry.decision, &entry.json())
    }

    pub(in crate::api) fn of_event(event: &Record) -> Self {
        Self::new(event, event.json())
    }

    fn new(record: &Record, json: &str) -> Self {
        let mut others: Map<_, _> = serde_json::from_str(json).unwrap_or_default();
        others.retain(|name, _| !["ts", "seq", "event"].contains(&name.as_str()));
        let ts = record.get(Field::Ts).unwrap_or_default().to_owned();
        Self { ts, seq: record.seq, event: record.event().to_owned(), others }
    }
}
