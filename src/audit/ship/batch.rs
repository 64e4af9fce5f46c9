//! Consecutive records of one chain, each with what a destination needs in order to file it.

use std::sync::Arc;

use foldhash::HashMap;

use super::Cursor;
use crate::audit::read::{Field, Record};

pub(crate) struct Batch {
    pub instance: String,
    /// The record before the first, or 0 if nothing has been shipped.
    pub after: u64,
    pub(super) items: Vec<Item>,
    pub(super) is_last: bool,
}

pub(super) struct Item {
    pub line: Vec<u8>,
    pub record: Arc<Record>,
    /// For a `progress` or `close` record, its decision, unless retention has removed that.
    pub decision: Option<Arc<Record>>,
}

/// The decisions of a chain that have no `close` record yet, by id.
#[derive(Default)]
pub(in crate::audit) struct OpenDecisions(HashMap<Box<str>, Arc<Record>>);

impl Batch {
    pub(super) fn new(instance: &str, after: u64) -> Self {
        Self { instance: instance.to_owned(), after, items: Vec::new(), is_last: false }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The destination's cursor once it has this batch.
    pub(crate) fn end(&self) -> Cursor {
        let seq = self.items.last().map_or(self.after, |item| item.record.seq);
        Cursor { seq, is_complete: self.is_last }
    }
}

impl Item {
    /// The length of the text that is sent for this record.
    pub(super) fn size(&self) -> usize {
        self.line.len() + self.decision.as_ref().map_or(0, |decision| decision.json().len())
    }
}

impl OpenDecisions {
    /// Takes each record of the chain in turn. Returns the decision that `record` adds to.
    pub(in crate::audit) fn follow(&mut self, record: &Arc<Record>) -> Option<Arc<Record>> {
        let id = record.get(Field::Id)?;
        match record.event() {
            "close" => self.0.remove(id),
            "progress" => self.0.get(id).cloned(),
            "decision" if record.is_allowed() => {
                self.0.insert(id.into(), Arc::clone(record));
                None
            }
            _ => None,
        }
    }
}
