//! The harness shared by the test suites. A test acts as the client and the origin, with the real
//! binary between them. Every socket binds to loopback at port 0, and every wait has a deadline.

#![allow(dead_code, unused_imports, reason = "each suite uses its own part")]

mod api;
mod background;
mod collector;
mod dns;
pub mod http2;
mod interception;
pub mod issuer;
mod log_builder;
mod mock;
mod origin;
pub mod postgres;
mod process;
mod proxy;
mod raw_conn;
pub mod site;
mod test_dir;
pub mod tls;

use std::time::{Duration, Instant};

pub use api::{ApiClient, with_api};
pub use background::BackgroundCommand;
pub use collector::Collector;
pub use dns::MockDns;
pub use interception::{InterceptingProxy, SECRET, push_body, service_policy};
pub use log_builder::{LogBuilder, append_chained_record};
pub use mock::{Received, Reply};
pub use origin::Origin;
pub use process::{run_to_completion, run_within};
pub use proxy::{Proxy, Token, resident_kib};
pub use raw_conn::{Message, RawConn};
pub use serde_json::{Value, json};
pub use test_dir::{CommandOutput, TestDir};

/// The longest that any wait may take before the test fails. A passing test never waits this long.
pub const DEADLINE: Duration = Duration::from_secs(30);

/// Calls `poll` until it returns a value.
#[track_caller]
pub fn eventually<T>(what: impl std::fmt::Display, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = poll() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns the config of an agent that has the web tool and may reach `domains`.
pub fn web(domains: impl Into<Value>) -> Value {
    json!({ "tools": { "allowed": ["web"], "web": { "allowedDomains": domains.into() } } })
}

/// Merges `changes` into `base` recursively. A null removes a field.
pub fn merged(mut base: Value, changes: Value) -> Value {
    match (base.as_object_mut(), changes) {
        (Some(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                if change.is_null() {
                    fields.remove(&key);
                    continue;
                }
                let field = fields.entry(key).or_insert(Value::Null);
                *field = merged(field.take(), change);
            }
            base
        }
        (_, changes) => changes,
    }
}

/// Returns whether `value` has every field of `pattern`. A null in the pattern matches an absent
/// field.
pub fn has(value: &Value, pattern: &Value) -> bool {
    pattern.as_object().unwrap().iter().all(|(key, expected)| value[key] == *expected)
}

#[track_caller]
pub fn assert_has(value: &Value, pattern: Value) {
    assert!(has(value, &pattern), "expected {pattern}\n     got {value}");
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Returns a policy whose strict agent `a` may reach `ok.test`. The origin's port is allowed
/// through `allowedPorts`, and no domain rule names it.
pub fn policy_for(origin: &Origin) -> Value {
    json!({
        "tools": { "network": { "allowedPorts": [80, 443, origin.port] } },
        "agents": { "a": web(["ok.test"]) },
    })
}

/// Starts a proxy under [`policy_for`] merged with `changes`. Returns the proxy, its origin, and a
/// token for agent `a`.
pub fn start(changes: Value) -> (Proxy, Origin, Token) {
    let origin = Origin::new();
    let dir = TestDir::new(merged(policy_for(&origin), changes));
    let token = dir.token("--agent a");
    (dir.serve(), origin, token)
}

/// Returns changes for [`start`] that merge `block` into the `tools` block of agent `a`.
pub fn tools(block: Value) -> Value {
    json!({ "agents": { "a": { "tools": block } } })
}

/// Returns changes for [`start`] that set the `normal` level, at which a tunnel may carry any
/// bytes.
pub fn normal() -> Value {
    tools(json!({ "sandbox": "normal" }))
}
