//! Checks the OTLP export against OpenTelemetry's own packages, and the alert rules with promtool.

use crate::harness::postgres::Cluster;
use crate::harness::*;
use crate::jail_runner::PYTHON;
use crate::testbed::Testbed;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/prometheus");

/// Prints each log record as JSON. A field that the published definitions lack fails the script,
/// and so does an attribute that is neither Egret's nor in the semantic conventions.
const DECODE: &str = r#"
import glob, importlib, json, pkgutil
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.semconv._incubating import attributes

known = {
    name
    for module in pkgutil.iter_modules(attributes.__path__)
    for name in vars(importlib.import_module(f"{attributes.__name__}.{module.name}")).values()
    if isinstance(name, str)
}

def plain(value):
    kind = value.WhichOneof("value")
    return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)

def fields(pairs):
    assert len({pair.key for pair in pairs}) == len(pairs)
    for pair in pairs:
        assert pair.key in known or pair.key.startswith("egret."), pair.key
    return {pair.key: plain(pair.value) for pair in pairs}

for path in glob.glob("requests/*"):
    data = open(path, "rb").read()
    request = ExportLogsServiceRequest.FromString(data)
    request.DiscardUnknownFields()
    assert request.SerializeToString() == data
    for logs in request.resource_logs:
        for record in logs.scope_logs[0].log_records:
            own = {"name": record.event_name, "severity": record.severity_number,
                   "time": record.time_unix_nano, "body": plain(record.body)}
            print(json.dumps(own | fields(logs.resource.attributes) | fields(record.attributes)))
"#;

#[test]
fn exported_records_follow_the_published_definitions_and_stand_alone() {
    let collector = Collector::start();
    let (proxy, origin, _) = start(json!({ "audit": { "export": { "otlp": collector.url } } }));
    origin.serve();
    let a = proxy.token("--agent a --label job=7");
    proxy.post(&a, &origin.url("/upload"), "data");
    proxy.connect(&a, "no.test:443");
    let (dir, testbed) = (proxy.stop(), Testbed::new(json!({})));
    for (number, request) in collector.requests().iter().enumerate() {
        testbed.dir.write(&format!("requests/{number}"), &request.bytes);
    }
    testbed.dir.write("decode.py", DECODE);
    let decoded = run_to_completion(&mut testbed.command(&format!("{PYTHON}/python3 decode.py")))
        .succeeded()
        .stdout;
    let records: Vec<Value> = decoded.lines().map(|line| line.parse().unwrap()).collect();
    let find = |pattern: Value| records.iter().find(|own| has(own, &pattern)).expect(&decoded);

    assert_eq!(records.len(), dir.log().lines().count());
    assert!(dir.log().lines().all(|line| records.iter().any(|own| own["body"] == line)));
    let close = dir.record(json!({ "event": "close" }));
    let time: jiff::Timestamp = close["ts"].as_str().unwrap().parse().unwrap();
    assert_has(
        find(json!({ "name": "egret.close" })),
        json!({
            "time": time.as_nanosecond(), "severity": 9, "service.name": "egret",
            "log.record.uid": format!("{}-{}", close["instance"].as_str().unwrap(), close["seq"]),
            "gen_ai.agent.name": "a", "egret.credential": a.id, "egret.labels.job": "7",
            "server.address": "ok.test", "server.port": origin.port, "client.address": "127.0.0.1",
            "http.request.method": "POST", "url.path": "/upload", "http.response.status_code": 200,
            "egret.bytesUp": close["bytesUp"], "egret.addresses": ["127.0.0.1"],
        }),
    );
    find(json!({ "name": "egret.decision", "severity": 13, "egret.reason": "domain_not_listed" }));
    find(json!({ "name": "egret.token", "egret.action": "create", "egret.credential": a.id }));
}

#[test]
fn promtool_accepts_the_alert_rules_and_they_use_only_metrics_that_exist() {
    let testbed = Testbed::new(json!({}));
    for arguments in ["check rules --lint-fatal alerts.yml", "test rules alerts_test.yml"] {
        let mut promtool = testbed.command(&format!("{PYTHON}/promtool {arguments}"));
        run_to_completion(promtool.current_dir(RULES)).succeeded();
    }
    let (proxy, ..) = start(json!({
        "store": { "url": Cluster::shared().new_url() },
        "audit": { "shared": true },
        "proxy": { "admin": "127.0.0.1:0" },
    }));
    proxy.egret("ca init").succeeded();
    let page = proxy.admin("/metrics").body;
    let rules = std::fs::read_to_string(format!("{RULES}/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("egret_")) {
        assert!(page.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name}");
    }
}
