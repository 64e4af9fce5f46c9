//! Reads the shared log in pages, in time order, and follows it as it grows.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashMap;

use super::record::Record;
use super::source::LogSource;
use crate::store::{RecordCursor, RecordQuery, SharedChain, SharedRecord};

/// The most records in memory, and the fewest that one query asks for.
const MAX_BUFFERED: usize = 16_384;
const MIN_PAGE: usize = 64;

/// A change is dated when its transaction begins, so it may become visible this much later.
const COMMIT_DELAY_MS: i64 = 60_000;

#[derive(Default)]
pub(super) struct SharedReader {
    /// Each chain as far as this reader takes it from the store.
    pub chains: HashMap<String, SharedChain>,
    /// The store's time at the last poll.
    polled: Option<i64>,
    streams: Vec<Stream>,
    /// The time and the sequence number of each stream's next record, and the stream's index.
    ready: BinaryHeap<Reverse<(i64, u64, usize)>>,
    /// The streams that need another page before the merge can go on.
    drained: Vec<usize>,
}

struct Stream {
    cursor: RecordCursor,
    page: VecDeque<SharedRecord>,
    has_more: bool,
}

impl SharedReader {
    /// Queues what has been added to the chains for which `is_wanted` is true. That waits until all
    /// earlier records have been read, so that each chain stays in order.
    pub(super) fn refresh(
        &mut self,
        source: &LogSource,
        is_wanted: impl Fn(&str) -> bool,
    ) -> anyhow::Result<()> {
        if !self.ready.is_empty() || !self.drained.is_empty() {
            return Ok(());
        }
        let only = source.files.instance();
        let since = self.polled.map_or(i64::MIN, |polled| polled - COMMIT_DELAY_MS);
        let (now, changed) = source
            .read_shared(|store| Ok((store.now(), store.shared_chains_changed(since, only)?)))?;
        let mut cursors = Vec::new();
        for chain in changed.into_iter().filter(|chain| is_wanted(&chain.instance)) {
            let (instance, through) = (chain.instance.clone(), chain.head.seq);
            let seq = self.chains.get(&instance).map_or(0, |read| read.head.seq).max(chain.pruned);
            // After a restore, the store is behind this reader for a while.
            if seq <= through {
                self.chains.insert(instance.clone(), chain);
            }
            if seq < through {
                cursors.push(RecordCursor::InChain { instance, seq, through });
            }
        }
        if self.polled.replace(now).is_none() && only.is_none() && !cursors.is_empty() {
            cursors = vec![RecordCursor::BY_TIME];
        }
        let stream = |cursor| Stream { cursor, page: VecDeque::new(), has_more: true };
        self.streams = cursors.into_iter().map(stream).collect();
        self.drained = (0..self.streams.len()).collect();
        Ok(())
    }

    /// The time and the sequence number by which the next record is ordered.
    pub(super) fn peek(
        &mut self,
        source: &LogSource,
        query: &RecordQuery,
    ) -> anyhow::Result<Option<(i64, u64)>> {
        let limit = (MAX_BUFFERED / self.streams.len().max(1)).max(MIN_PAGE);
        while let Some(&index) = self.drained.last() {
            let Stream { cursor, page, has_more } = &mut self.streams[index];
            *page = source.read_shared(|store| store.shared_records(query, cursor, limit))?.into();
            *has_more = page.len() == limit;
            page.retain(|row| self.chains.get(&row.instance).is_some_and(|c| c.holds(row.seq)));
            self.drained.pop();
            self.schedule(index);
        }
        Ok(self.ready.peek().map(|&Reverse((time, seq, _))| (time, seq)))
    }

    /// Takes the row that [`Self::peek`] found. Returns `None` if its line is damaged.
    pub(super) fn take(&mut self, source: &LogSource) -> Option<Record> {
        let Reverse((_, _, index)) = self.ready.pop()?;
        let SharedRecord { instance, seq, line, .. } = self.streams[index].page.pop_front()?;
        self.schedule(index);
        let record = Record::parse(&line);
        if record.is_none() {
            source.files.warn(format_args!("store:{instance}:{seq}: the line is not a record"));
        }
        record
    }

    fn schedule(&mut self, index: usize) {
        let stream = &self.streams[index];
        match stream.page.front() {
            Some(next) => self.ready.push(Reverse((next.time, next.seq, index))),
            None if stream.has_more => self.drained.push(index),
            None => {}
        }
    }
}
