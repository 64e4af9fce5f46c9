//! The one way to read records: it merges the files with the shared log, and knows what both lack.
//!
//! A chain is read from the store as far as the store had it when the reader was opened. The rest
//! comes from the chain's files if they are here, and otherwise from the store as it arrives there.

use std::time::{Duration, Instant};

use super::file_reader::FileReader;
use super::files::{LogFile, LogFiles};
use super::partial::{HeldChains, Partial};
use super::record::Record;
use super::shared_reader::SharedReader;
use super::source::LogSource;
use crate::store::{KnownChain, RecordQuery};

/// How often a reader that follows the log asks the store which chains it lacks.
const PARTIAL_INTERVAL: Duration = Duration::from_secs(2);

/// Yields at least the records that match its query, by time. A `progress` or `close` record may
/// come early, but never before its decision.
pub(crate) struct LogReader {
    source: LogSource,
    query: RecordQuery,
    files: FileReader,
    next_from_files: Option<Record>,
    shared: SharedReader,
    missing: Partial,
    missing_checked: Option<Instant>,
    /// The store's failure since the last refresh. The files are still read.
    failure: Option<Partial>,
}

impl LogReader {
    pub(crate) fn open(source: &LogSource, query: RecordQuery) -> anyhow::Result<Self> {
        let mut reader = Self {
            source: source.clone(),
            files: FileReader::new(&source.files, query.since),
            query,
            next_from_files: None,
            shared: SharedReader::default(),
            missing: Partial::default(),
            missing_checked: None,
            failure: None,
        };
        reader.refresh()?;
        Ok(reader)
    }

    /// Queues the records that have been written since the last call.
    pub(crate) fn refresh(&mut self) -> anyhow::Result<()> {
        // A chain's file is written before the store learns of it. The store is therefore read
        // first, so that no chain of this machine is taken for another machine's.
        let (source, files) = (&self.source, &self.files);
        let is_due = self.missing_checked.is_none_or(|at| at.elapsed() >= PARTIAL_INTERVAL);
        let unshared = is_due.then(|| unshared_chains(source)).transpose();
        let refreshed = self.shared.refresh(source, |instance| !files.has_chain(instance));
        let listed = source.files.list()?;
        if let Ok(Some(unshared)) = &unshared {
            self.missing = missing_chains(source, unshared, &listed, &self.query);
            self.missing_checked = Some(Instant::now());
        }
        self.failure = unshared.and(refreshed).err().as_ref().map(Partial::of_store_error);
        self.files.queue(listed, &self.shared.chains);
        Ok(())
    }

    /// What the records leave out. Ask after reading them, because the store may fail meanwhile.
    pub(crate) fn partial(&self) -> Partial {
        let mut partial = self.missing.clone();
        partial.add(self.failure.clone().unwrap_or_default());
        partial
    }

    /// Whether decisions come in time order, so that a scan may stop at the end of its period.
    pub(in crate::audit) fn is_in_order(&self) -> bool {
        self.files.is_in_order()
    }

    pub(super) fn set_warning_handler(&mut self, log_files: &LogFiles) {
        self.source.files = log_files.clone();
        self.files.set_warning_handler(log_files);
    }

    fn peek_shared(&mut self) -> Option<(i64, u64)> {
        if self.failure.is_some() {
            return None;
        }
        let next = self.shared.peek(&self.source, &self.query);
        next.inspect_err(|error| self.failure = Some(Partial::of_store_error(error))).ok()?
    }
}

impl Iterator for LogReader {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        while let Some(shared) = self.peek_shared() {
            if self.next_from_files.is_none() {
                self.next_from_files = self.files.next();
            }
            let is_first = |own: &Record| (own.ts.as_microsecond(), own.seq) < shared;
            if self.next_from_files.as_ref().is_some_and(is_first) {
                break;
            }
            if let Some(record) = self.shared.take(&self.source) {
                return Some(record);
            }
        }
        self.next_from_files.take().or_else(|| self.files.next())
    }
}

/// The chains for which only files can answer.
fn unshared_chains(source: &LogSource) -> anyhow::Result<Vec<KnownChain>> {
    if source.files.is_user_supplied() {
        return source.read_store(|store| store.retained_chains());
    }
    source.read_store(|store| store.unshared_chains(source.files.instance()))
}

fn missing_chains(
    source: &LogSource,
    unshared: &[KnownChain],
    files: &[LogFile],
    query: &RecordQuery,
) -> Partial {
    if unshared.is_empty() || !source.files.is_user_supplied() {
        return Partial::of_chains(unshared, &HeldChains::in_place(files), query);
    }
    let held = HeldChains::in_copies(files);
    // Files with no chain that the store knows are the log of some other fleet.
    if !unshared.iter().any(|chain| held.has_some_of(&chain.instance)) {
        return Partial::default();
    }
    Partial::of_chains(unshared, &held, query)
}
