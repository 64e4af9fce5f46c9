//! Selects the records of what operators and programs did.

use super::filter::{RecordFilter, is_among, unless_misspelled};
use super::record::{Field, Record};
use crate::audit::index::Term;
use crate::store::RecordQuery;
use crate::sys::text::truncate_str;

/// Only for finding typos. A name that is far from all of these may be one of a later release.
const KNOWN_EVENTS: [&str; 13] = [
    "agent",
    "api_key",
    "approval",
    "ca",
    "grant",
    "prune",
    "prune_shared",
    "reload",
    "restore",
    "run",
    "start",
    "stop",
    "token",
];

/// Like [`KNOWN_EVENTS`].
const KNOWN_ACTIONS: [&str; 15] = [
    "add", "approve", "ask", "create", "delegate", "deny", "exit", "init", "launch", "refuse",
    "resume", "revoke", "rotate", "stop", "suspend",
];

/// An event must match every filter. If a filter is set twice, it must match either value.
#[derive(Clone, Debug, Default)]
pub(crate) struct EventFilter {
    pub subject: RecordFilter,
    event: Vec<String>,
    action: Vec<String>,
    by: Vec<String>,
    approval: Vec<String>,
}

impl EventFilter {
    /// The filters of decisions that apply to events too.
    pub(crate) const SUBJECT_FILTERS: [&str; 9] =
        ["agent", "session", "label", "credential", "run", "host", "search", "since", "until"];

    /// Applies `value` as the flag `name` of `audit events` would.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "event" => self.event.push(parse_event(value.trim())?),
            "action" => self.action.push(parse_action(value.trim())?),
            "approval" => self.approval.push(value.trim().to_owned()),
            "by" => self.by.push(value.trim().to_owned()),
            _ if Self::SUBJECT_FILTERS.contains(&name) => self.subject.set(name, value)?,
            _ => return Err(format!("events have no filter {:?}", truncate_str(name, 100))),
        }
        self.subject.check()
    }

    pub(crate) fn matches(&self, record: &Record) -> bool {
        // An operator is recorded as in `alice uid=1000 (console)`.
        let by = record.get(Field::By).unwrap_or_default();
        let is_by = |name: &String| by == name || by.split(' ').any(|word| word == name);
        record.is_operator_event()
            && is_among(&self.event, record, Field::Event)
            && is_among(&self.action, record, Field::Action)
            && is_among(&self.approval, record, Field::Approval)
            && (self.by.is_empty() || self.by.iter().any(is_by))
            && self.subject.matches_subject(record)
    }

    /// A query that returns at least the matching events.
    pub(crate) fn query(&self) -> RecordQuery {
        let mut query = self.subject.query();
        query.terms.push(match &self.event[..] {
            [] => vec![Term::OperatorEvent.hash()],
            names => names.iter().map(|name| Term::Event(name).hash()).collect(),
        });
        query
    }
}

fn parse_event(name: &str) -> Result<String, String> {
    if ["decision", "progress", "close", "suppressed"].contains(&name) {
        return Err(format!("{name} records are traffic, which `egret audit list` prints"));
    }
    unless_misspelled("event", name, KNOWN_EVENTS)
}

fn parse_action(name: &str) -> Result<String, String> {
    unless_misspelled("action", &name.to_ascii_lowercase(), KNOWN_ACTIONS)
}
