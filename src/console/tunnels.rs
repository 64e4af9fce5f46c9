//! Tracks open exchanges: the allowed decisions of running proxies that have no `close` record yet.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::feed::read_time_slice;
use crate::audit::read::{Entry, Field, LogReader, LogSource, Partial};
use crate::store::RecordQuery;

const MAX_SHOWN: usize = 200;

/// For each proxy instance: a reader of its chain, and its open exchanges keyed by id.
#[derive(Default)]
pub(super) struct OpenTunnels(HashMap<String, (LogReader, HashMap<String, Entry>)>);

impl OpenTunnels {
    pub(super) fn poll(&mut self, log: &LogSource, running: &[String]) -> anyhow::Result<Value> {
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
        let mut open: Vec<_> = open.collect();
        open.sort_unstable_by_key(|entry| (entry.decision.ts, entry.decision.seq));
        let oldest = &open[..open.len().min(MAX_SHOWN)];
        Ok(
            json!({ "count": open.len(), "oldest": oldest, "reading": !is_complete, "partial": partial }),
        )
    }
}
