//! Tracks open exchanges: the allowed decisions of running proxies that have no `close` record yet.

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use super::feed::read_time_slice;
use super::record::LogRecord;
use crate::audit::read::{AgentScope, Entry, Field, LogReader, LogSource, Partial};
use crate::store::RecordQuery;

const MAX_SHOWN: usize = 200;

#[derive(Serialize, ToSchema)]
pub(in crate::api) struct Tunnels {
    pub count: usize,
    /// The decisions of the oldest 200.
    oldest: Vec<LogRecord>,
    /// The log is still being read, and nothing is counted until it has been.
    pub reading: bool,
    #[schema(value_type = Vec<String>)]
    pub partial: Partial,
}

/// For each proxy instance: a reader of its chain, and its open exchanges keyed by id.
#[derive(Default)]
pub(in crate::api) struct OpenTunnels(HashMap<String, (LogReader, HashMap<String, Entry>)>);

impl OpenTunnels {
    pub(in crate::api) fn poll(
        &mut self,
        log: &LogSource,
        running: &[String],
        scope: &AgentScope,
    ) -> anyhow::Result<Tunnels> {
        self.0.retain(|instance, _| running.contains(instance));
        let (mut is_complete, mut partial) = (true, Partial::default());
        for instance in running {
            if !self.0.contains_key(instance) {
                let reader = LogReader::open(&log.for_chain(instance), RecordQuery::default())?;
                self.0.insert(instance.clone(), (reader, HashMap::default()));
            }
        }
        for (reader, open) in self.0.values_mut() {
            reader.refresh()?;
            is_complete &=
                read_time_slice(reader, |record| match (record.event(), record.get(Field::Id)) {
                    ("close", Some(id)) => drop(open.remove(id)),
                    ("decision", Some(id)) if record.is_allowed() => {
                        drop(open.insert(id.to_owned(), record.into()))
                    }
                    ("progress", Some(id)) => {
                        if let Some(entry) = open.get_mut(id) {
                            entry.close = Some(record.into());
                        }
                    }
                    _ => {}
                });
            partial.add(reader.partial());
        }
        // Until a chain has been read to its end, an exchange that looks open may have closed long
        // ago.
        let open = self.0.values().filter(|_| is_complete).flat_map(|(_, open)| open.values());
        let mut open: Vec<_> = open.filter(|own| scope.covers(own.get(Field::Agent))).collect();
        open.sort_unstable_by_key(|entry| (entry.decision.ts, entry.decision.seq));
        let oldest = open.iter().take(MAX_SHOWN).map(|entry| LogRecord::of_entry(entry)).collect();
        Ok(Tunnels { count: open.len(), oldest, reading: !is_complete, partial })
    }
}
