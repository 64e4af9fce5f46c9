//! The shared log in the store, as a destination.

use std::sync::Arc;

use foldhash::HashMap;

use super::batch::{Batch, Item};
use super::{Cursor, LogDestination};
use crate::audit::index::Indexer;
use crate::audit::read::{Field, Record};
use crate::store::{ChainExtension, Location, SharedChain, SharedRecord, Store};

const BATCH_SIZE: usize = 2 << 20;

/// About as many lines as fill a batch.
const BATCH_LINES: usize = 4096;

/// Has a connection of its own, so that no revocation waits behind a batch.
pub(crate) struct SharedLog {
    location: Location,
    store: Option<Store>,
    indexer: Indexer,
}

impl SharedLog {
    /// Connects on first use, as a proxy does, unless it is given a `store`.
    pub(crate) fn new(location: &Location, store: Option<Store>) -> Self {
        Self { location: location.clone(), store, indexer: Indexer::default() }
    }

    fn connect<'a>(slot: &'a mut Option<Store>, location: &Location) -> anyhow::Result<&'a Store> {
        let store = match slot {
            Some(store) => store,
            None => slot.insert(Store::open_for_proxy(location)?),
        };
        store.refresh()?;
        Ok(store)
    }
}

impl LogDestination for SharedLog {
    fn name(&self) -> &'static str {
        "store"
    }

    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    fn cursors(&mut self, instances: &[String]) -> anyhow::Result<HashMap<String, Cursor>> {
        let chains =
            Self::connect(&mut self.store, &self.location)?.shared_chains_among(instances)?;
        Ok(chains.iter().map(|chain| (chain.instance.clone(), chain.into())).collect())
    }

    fn send(&mut self, batch: &Batch) -> anyhow::Result<bool> {
        extend(Self::connect(&mut self.store, &self.location)?, &mut self.indexer, batch)
    }
}

impl From<&SharedChain> for Cursor {
    fn from(chain: &SharedChain) -> Self {
        Self { seq: chain.head.seq, is_complete: chain.is_complete }
    }
}

/// Adds the first `lines` of a new chain, which has no exchanges yet, in the caller's transaction.
pub(in crate::audit) fn share_lines(
    store: &Store,
    instance: &str,
    lines: &[u8],
) -> anyhow::Result<()> {
    let item = |line: &[u8]| {
        Some(Item { record: Arc::new(Record::parse(line)?), line: line.to_vec(), decision: None })
    };
    let mut items = lines.split(|&byte| byte == b'\n').filter_map(item).peekable();
    let (mut batch, mut indexer) = (Batch::new(instance, 0), Indexer::default());
    while items.peek().is_some() {
        batch.after = batch.end().seq;
        batch.items = items.by_ref().take(BATCH_LINES).collect();
        batch.is_last = batch.items.last().is_some_and(|item| item.record.is_final());
        // Where files cannot be locked, another process may have taken the chain for ended.
        if !extend(store, &mut indexer, &batch)? {
            break;
        }
    }
    Ok(())
}

fn extend(store: &Store, indexer: &mut Indexer, batch: &Batch) -> anyhow::Result<bool> {
    let row = |Item { line, record, decision }: &Item| {
        let (time, terms) = indexer.index(decision.as_ref().unwrap_or(record));
        let (seq, instance, line) = (record.seq, batch.instance.clone(), line.clone());
        SharedRecord { time, seq, instance, terms, line }
    };
    let mut records = batch.items.iter().map(|item| &item.record);
    store.extend_shared_chain(&ChainExtension {
        instance: &batch.instance,
        after: batch.after,
        records: &batch.items.iter().map(row).collect::<Vec<_>>(),
        hash: records.clone().next_back().and_then(|last| last.get(Field::Hash)),
        signer: records.find(|own| own.event() == "checkpoint").and_then(|own| own.get(Field::Key)),
        is_complete: batch.is_last,
    })
}
