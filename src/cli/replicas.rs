//! `egret replicas`

use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::output::{or_dash, time};
use super::{CommandResult, Context, DENIED, SUCCESS};
use crate::store::{ReplicaStatus, Store};
use crate::sys::text::notice;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReplicaView<'a> {
    instance: &'a str,
    host: &'a str,
    listen: &'a [SocketAddr],
    version: &'a str,
    policy: Option<&'a str>,
    started: Timestamp,
    seen: Timestamp,
    clock_ahead_ms: i64,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum State {
    Ok,
    Drifted,
    Silent,
}

pub(super) fn run(context: &Context) -> CommandResult {
    let (operator, policy) = context.operator_with_fallback()?;
    let mut statuses = operator.read(Store::replica_statuses)?;
    statuses.retain(|status| status.replica.is_proxy());
    // If the local policy does not load, compare with the newest running replica's policy.
    let newest = || statuses.iter().find(|p| !p.is_silent)?.replica.policy.clone();
    let expected = policy.map(|policy| policy.digest).or_else(newest);
    let views: Vec<_> = statuses.iter().map(|p| ReplicaView::new(p, expected.as_deref())).collect();
    let headings = ["INSTANCE", "HOST", "LISTEN", "VERSION", "POLICY", "SEEN", "CLOCK", "STATE"];
    context.list("running proxies", &views, headings, ReplicaView::row)?;
    if views.iter().all(|replica| replica.state != State::Drifted) {
        return SUCCESS;
    }
    notice(format_args!("warning: not every replica has policy {}", or_dash(expected)));
    Ok(DENIED.into())
}

impl<'a> ReplicaView<'a> {
    fn new(status: &'a ReplicaStatus, expected: Option<&str>) -> Self {
        let ReplicaStatus { replica, host, version, started, seen, clock_ahead, .. } = status;
        let policy = replica.policy.as_deref();
        Self {
            instance: &replica.instance,
            host,
            listen: &replica.listen,
            version,
            policy,
            started: *started,
            seen: *seen,
            clock_ahead_ms: *clock_ahead,
            state: match (status.is_silent, policy == expected) {
                (true, _) => State::Silent,
                (false, true) => State::Ok,
                (false, false) => State::Drifted,
            },
        }
    }

    fn row(&self) -> [String; 8] {
        let ahead = SignedDuration::from_millis(self.clock_ahead_ms);
        [
            self.instance.to_owned(),
            self.host.to_owned(),
            or_dash(self.listen.first()),
            self.version.to_owned(),
            or_dash(self.policy),
            time(self.seen),
            format!("{:+.0}s", ahead.as_secs_f64()),
            self.state.to_string(),
        ]
    }
}
