//! The search terms of a record in the shared log.
//!
//! A query by terms may return too much, because every reader then applies its own filter, but it
//! must never return too little. A `progress` or `close` record gets the time and the terms of its
//! decision, so that any query returns the two together. Stored terms depend on this file, so the
//! way in which they are computed is part of the store's format.

use std::net::IpAddr;

use foldhash::HashMap;

use super::read::{Field, Record};
use crate::store::Labels;
use crate::sys::digest::Digest;

/// A name is indexed under its parent domains of two and three labels.
const MAX_PARENT_LABELS: usize = 3;

/// Traffic repeats a few combinations of job and host, whose terms are therefore kept.
const MAX_CACHED: usize = 4096;

/// The fields on which the cached terms of a decision depend.
const CACHE_KEY: [Field; 9] = {
    use Field::*;
    [Agent, Session, Credential, ActorCredential, Lineage, Labels, Host, Service, Decision]
};

#[derive(Clone, Copy)]
pub(super) enum Term<'a> {
    Agent(&'a str),
    Session(&'a str),
    /// A credential, or one above it.
    Credential(&'a str),
    Label(&'a str, &'a str),
    Host(&'a str),
    ParentDomain(&'a str),
    /// The host is an IP address.
    Address,
    Service(&'a str),
    Refusal,
    /// Refusals that were only counted.
    Suppressed,
    OperatorEvent,
    Event(&'a str),
    /// The id of an exchange, or of the one that contains it.
    Id(&'a str),
}

impl<'a> Term<'a> {
    /// A term that every subdomain of `name` has. There is none for a top-level domain.
    pub(super) fn under(name: &'a str) -> Option<Self> {
        let start = name.rmatch_indices('.').nth(MAX_PARENT_LABELS - 1).map_or(0, |(at, _)| at + 1);
        name.contains('.').then(|| Self::ParentDomain(&name[start..]))
    }

    pub(super) fn hash(self) -> i64 {
        let (kind, key, value) = match self {
            Self::Agent(name) => ("agent", "", name),
            Self::Session(name) => ("session", "", name),
            Self::Credential(id) => ("credential", "", id),
            Self::Label(key, value) => ("label", key, value),
            Self::Host(host) => ("host", "", host),
            Self::ParentDomain(name) => ("parent", "", name),
            Self::Address => ("address", "", ""),
            Self::Service(name) => ("service", "", name),
            Self::Refusal => ("refusal", "", ""),
            Self::Suppressed => ("suppressed", "", ""),
            Self::OperatorEvent => ("operator", "", ""),
            Self::Event(name) => ("event", "", name),
            // A term for each id would make the index far slower to update, so ids share terms.
            Self::Id(id) => {
                let start = id.bytes().take(2).map(|byte| byte.to_ascii_lowercase());
                return start.fold(0, |term, byte| term << 8 | i64::from(byte));
            }
        };
        let digest = Digest::of(&[kind.as_bytes(), b":", key.as_bytes(), b"=", value.as_bytes()]);
        digest.as_bytes()[..8].iter().fold(0, |term, &byte| term << 8 | i64::from(byte))
    }
}

#[derive(Default)]
pub(super) struct Indexer {
    cache: HashMap<Box<[u8]>, Vec<i64>>,
    key: Vec<u8>,
}

impl Indexer {
    /// Returns the time in microseconds, and the terms. For an update, pass its decision.
    pub(super) fn index(&mut self, record: &Record) -> (i64, Vec<i64>) {
        let terms = if record.is_decision() {
            self.decision_terms(record)
        } else if record.is_operator_event() {
            let own = [Term::OperatorEvent, Term::Event(record.event())];
            subject_terms(record).into_iter().chain(own.map(Term::hash)).collect()
        } else {
            Vec::new()
        };
        (record.ts.as_microsecond(), terms)
    }

    fn decision_terms(&mut self, record: &Record) -> Vec<i64> {
        record.write_key(CACHE_KEY, &mut self.key);
        let ids = [Field::Id, Field::Tunnel].into_iter().filter_map(|field| record.get(field));
        let with_ids = |terms: &[i64]| {
            terms.iter().copied().chain(ids.map(|id| Term::Id(id).hash())).collect()
        };
        if let Some(terms) = self.cache.get(&self.key[..]) {
            return with_ids(terms);
        }
        if self.cache.len() >= MAX_CACHED {
            self.cache.clear();
        }
        let mut terms = subject_terms(record);
        terms.extend((!record.is_allowed()).then(|| Term::Refusal.hash()));
        terms.extend(record.is_suppressed().then(|| Term::Suppressed.hash()));
        with_ids(self.cache.entry(self.key[..].into()).or_insert(terms))
    }
}

fn subject_terms(record: &Record) -> Vec<i64> {
    let credentials: Vec<_> = record.credentials().collect();
    let labels: Vec<_> = record.parsed::<Labels>(Field::Labels).iter().collect();
    let mut terms = Vec::new();
    terms.extend(record.get(Field::Agent).map(Term::Agent));
    terms.extend(record.get(Field::Session).map(Term::Session));
    terms.extend(record.get(Field::Service).map(Term::Service));
    terms.extend(credentials.iter().map(|id| Term::Credential(id)));
    terms.extend(labels.iter().map(|label| Term::Label(&label.key, &label.value)));
    if let Some(host) = record.get(Field::Host) {
        terms.push(Term::Host(host));
        if host.parse::<IpAddr>().is_ok() {
            terms.push(Term::Address);
        } else {
            let parents = host.rmatch_indices('.').take(MAX_PARENT_LABELS).skip(1);
            terms.extend(parents.map(|(at, _)| Term::ParentDomain(&host[at + 1..])));
        }
    }
    terms.into_iter().map(Term::hash).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::audit::read::RecordFilter;
    use crate::testing::seeded;

    #[test]
    fn stored_terms_keep_their_values() {
        // `printf 'host:=example.org' | sha256sum`
        assert_eq!(Term::Host("example.org").hash().cast_unsigned(), 0x325a_0df5_50a5_6cf8);
        assert_eq!(Term::Id("Ab12").hash(), 0x6162);
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        #[test]
        fn a_query_returns_every_decision_that_its_filter_matches(
            host in "([ab]\\.){0,4}[ab]|10\\.0\\.0\\.[12]|::1",
            values in "[ab]{7}",
            decision in "allow|deny|suppressed",
            flags in prop::collection::vec(prop_oneof![
                "host (\\*?\\.)?([ab]\\.){0,3}[ab](:443)?",
                "host (10\\.0\\.0\\.(1|0/8)|\\[::1\\]|\\*)",
                "(agent|session|credential|run|service|id) [abA]",
                "label [ab]=[ab]",
                "decision (allow|deny)",
            ], 1..4),
        ) {
            let value = |at: usize| &values[at..=at];
            let mut line = json!({
                "seq": 1, "ts": "2030-01-01T00:00:00Z", "event": "decision", "id": value(0),
                "agent": value(1), "session": value(2), "credential": value(3), "service": value(0),
                "lineage": [value(4)], "labels": { "a": value(5), "b": value(0) }, "tunnel": value(1),
                "actorCredential": value(6), "host": host, "port": 443, "decision": decision,
            });
            if decision == "suppressed" {
                let absent = ["id", "service", "tunnel", "host", "port", "decision"];
                line.as_object_mut().unwrap().retain(|name, _| !absent.contains(&name.as_str()));
                line["event"] = decision.into();
            }
            let record = Record::parse(line.to_string().as_bytes()).unwrap();
            let mut filter = RecordFilter::default();
            for (name, value) in flags.iter().filter_map(|flag| flag.split_once(' ')) {
                prop_assume!(filter.set(name, value).is_ok());
            }
            let (_, terms) = Indexer::default().index(&record);
            let is_returned =
                filter.query().terms.iter().all(|any| any.iter().any(|term| terms.contains(term)));
            prop_assert!(is_returned || !filter.matches(&record) && filter.possible_matches(&record) == 0);
        }
    }
}
