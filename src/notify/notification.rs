//! What is said about each event, as JSON and as text for a person.

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::config::NotifyEvent;
use crate::policy::{Host, Target};
use crate::store::{ApprovalRecord, ApprovalRequest, new_id};
use crate::sys::clock;

pub(crate) enum Notification<'a> {
    Ask(&'a ApprovalRecord),
    /// `code` and `detail` name the limit, as in a decision record.
    Budget {
        agent: &'a str,
        service: Option<&'a str>,
        code: &'static str,
        detail: &'static str,
    },
    /// One refusal. Only the one that completes a burst is sent.
    Denial {
        agent: &'a str,
        reason: &'static str,
        target: Option<&'a Target>,
    },
    /// `policy` is the digest of the policy that stays in force.
    ReloadFailed {
        policy: &'a str,
    },
    Suspend {
        agent: &'a str,
    },
}

/// This many refusals of one agent within a minute are a burst.
pub(super) const BURST: u32 = 20;

#[skip_serializing_none]
#[derive(Default, Serialize)]
struct Details<'a> {
    text: String,
    agent: Option<&'a str>,
    session: Option<&'a str>,
    approval: Option<&'a str>,
    host: Option<String>,
    port: Option<u16>,
    service: Option<&'a str>,
    code: Option<&'a str>,
    reason: Option<&'a str>,
    count: Option<u32>,
    policy: Option<&'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct NotificationBody<'a> {
    event: NotifyEvent,
    id: String,
    ts: Timestamp,
    machine: Option<String>,
    #[serde(flatten)]
    details: Details<'a>,
    omitted: Option<u32>,
}

impl Notification<'_> {
    pub(super) fn event(&self) -> NotifyEvent {
        match self {
            Self::Ask(_) => NotifyEvent::Ask,
            Self::Budget { .. } => NotifyEvent::Budget,
            Self::Denial { .. } => NotifyEvent::Denials,
            Self::ReloadFailed { .. } => NotifyEvent::ReloadFailed,
            Self::Suspend { .. } => NotifyEvent::Suspend,
        }
    }

    pub(super) fn agent(&self) -> Option<&str> {
        match self {
            Self::Ask(approval) => Some(&approval.question.agent),
            Self::Budget { agent, .. } | Self::Denial { agent, .. } | Self::Suspend { agent } => {
                Some(agent)
            }
            Self::ReloadFailed { .. } => None,
        }
    }

    /// One line of JSON. `omitted` is the number of earlier notifications that were over the limit.
    pub(super) fn to_json(&self, omitted: u32) -> serde_json::Result<Bytes> {
        let mut details = Details { agent: self.agent(), ..self.details() };
        if omitted > 0 {
            details.text += &format!(" Earlier notifications that were left out: {omitted}.");
        }
        let mut json = serde_json::to_vec(&NotificationBody {
            event: self.event(),
            id: new_id("evt"),
            ts: clock::now(),
            machine: whoami::hostname().ok(),
            details,
            omitted: (omitted > 0).then_some(omitted),
        })?;
        json.push(b'\n');
        Ok(json.into())
    }

    fn details(&self) -> Details<'_> {
        let agent = defang(self.agent().unwrap_or_default());
        match *self {
            Self::Ask(ApprovalRecord { id, question, .. }) => {
                let ApprovalRequest { session, host, port, .. } = question;
                let in_session =
                    session.as_ref().map(|name| format!(" in session {}", defang(name)));
                let (in_session, shown) = (in_session.unwrap_or_default(), defang(host));
                Details {
                    text: format!(
                        "Egret: {agent}{in_session} asks to reach {shown}, port {port}. Answer with \
                         `egret approvals watch`, or `egret approvals approve {id} --ttl 1h`."
                    ),
                    session: session.as_deref(),
                    approval: Some(id),
                    host: Some(host.clone()),
                    port: Some(*port),
                    ..Details::default()
                }
            }
            Self::Budget { service, code, detail, .. } => {
                let of_service = service.map(|name| format!(" of service {}", defang(name)));
                let of_service = of_service.unwrap_or_default();
                let text = format!("Egret: {agent} has spent a budget{of_service}: {detail}.");
                Details { text, service, code: Some(code), ..Details::default() }
            }
            Self::Denial { reason, target, .. } => {
                let host = target.map(Target::host).map(Host::to_string);
                let for_host = host.as_ref().map(|host| format!(" for {}", defang(host)));
                let for_host = for_host.unwrap_or_default();
                Details {
                    text: format!(
                        "Egret: {agent} was refused {BURST} times within a minute. The latest \
                         refusal was {reason}{for_host}."
                    ),
                    host,
                    port: target.map(Target::port),
                    reason: Some(reason),
                    count: Some(BURST),
                    ..Details::default()
                }
            }
            // The errors are left out, because they can quote the policy.
            Self::ReloadFailed { policy } => Details {
                text: format!(
                    "Egret: the policy did not reload, so policy {policy} stays in force. Run \
                     `egret config validate` to see why."
                ),
                policy: Some(policy),
                ..Details::default()
            },
            Self::Suspend { .. } => {
                Details { text: format!("Egret: {agent} is suspended."), ..Details::default() }
            }
        }
    }
}

/// Rewrites a name so that a chat service finds no link, mention or markup in it. A service that
/// previews a link would otherwise look up, and fetch from, a host that the policy refused.
fn defang(name: &str) -> String {
    let mut safe = String::with_capacity(name.len());
    for c in name.chars() {
        match c {
            '.' | ':' => safe.extend(['[', c, ']']),
            _ if c.is_ascii_alphanumeric() || c == '-' || c == '_' => safe.push(c),
            _ => safe.push('?'),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_form_a_link_or_a_mention() {
        for (name, expected) in [
            ("data.evil.example", "data[.]evil[.]example"),
            ("https://a/b", "https[:]??a?b"),
            ("@everyone <!here> #ops", "?everyone???here???ops"),
            ("[a](b)\n`c`", "?a??b???c?"),
            ("evil\u{3002}example", "evil?example"),
        ] {
            assert_eq!(defang(name), expected);
        }
    }
}
