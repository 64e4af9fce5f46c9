//! Appends one process's chain to its segment files. Every call in this module may block.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;

use super::chain::{Chain, Checkpoint};
use super::event::Event;
use super::key::SigningKey;
use super::segment::{MAX_TIME_SKEW, SegmentFile, SegmentName};
use super::ship::{OwnChain, share_lines};
use super::syncer::Syncer;
use crate::config::StatePaths;
use crate::config::{AuditSettings, Durability, Retention};
use crate::store::{Head, SharedHead, Store};
use crate::sys::memory;

/// The longest time that a segment may span when retention has an age limit. Without this bound,
/// the records of a proxy with little traffic would never expire.
const MAX_SEGMENT_SPAN: Duration = Duration::from_secs(24 * 60 * 60);

/// A buffer that grew beyond this size, during a burst or an outage, is freed once it is written.
pub(super) const MAX_RETAINED_BUFFER: usize = 1 << 20;

/// An open segment cannot be removed, so it must be a small fraction of the log's size limit.
pub(super) fn max_segment_size(retention: Retention) -> u64 {
    retention.size.map_or(u64::MAX, |size| (size / 8).max(4096))
}

/// Writes one chain.
///
/// A line stays buffered until all of it is in a file, so an outage leaves no gap in the chain.
/// After a failed write, the next line starts a new file, so a partial line is always last in its
/// file.
pub(crate) struct ChainWriter {
    dir: PathBuf,
    segment_size: u64,
    segment_span: Duration,
    chain: Chain,
    checkpoint_interval: Duration,
    /// The deadline for signing the records written since the last checkpoint, if there are any.
    checkpoint_due: Option<Instant>,
    /// The last checkpoint, until it has been written to a file.
    unpublished_head: Option<Head>,
    durable: SharedHead,
    unwritten: Vec<u8>,
    lines: VecDeque<PendingLine>,
    /// The latest timestamp of any line since the clock last moved backwards.
    latest: Timestamp,
    /// The open segment and its length.
    current: Option<(Arc<SegmentFile>, u64)>,
    /// `None` when every flush syncs to disk itself.
    syncer: Option<Syncer>,
    tap: Option<mpsc::SyncSender<Vec<u8>>>,
    /// The last record that is in a file.
    written: Arc<AtomicU64>,
    is_shared: bool,
}

struct PendingLine {
    seq: u64,
    time: Timestamp,
    length: usize,
    /// The timestamp is too early for the line to share a segment with the preceding lines.
    follows_clock_rollback: bool,
}

impl ChainWriter {
    /// The state directory must already exist.
    pub(crate) fn new(paths: &StatePaths, settings: &AuditSettings) -> anyhow::Result<Self> {
        let (durable, age) =
            (SharedHead::default(), settings.retain.and_then(|retention| retention.age));
        Ok(Self {
            dir: paths.audit.clone(),
            segment_size: settings
                .segment_size
                .min(settings.retain.map_or(u64::MAX, max_segment_size)),
            segment_span: age.map_or(Duration::MAX, |age| age.min(MAX_SEGMENT_SPAN)),
            chain: Chain::new(format!("{:016x}", rand::random::<u64>()), SigningKey::load(paths)?),
            checkpoint_interval: settings.checkpoint_interval,
            checkpoint_due: None,
            unpublished_head: None,
            unwritten: Vec::new(),
            lines: VecDeque::new(),
            latest: Timestamp::MIN,
            current: None,
            syncer: (settings.durability == Durability::Interval)
                .then(|| Syncer::start(Arc::clone(&durable)))
                .transpose()?,
            durable,
            tap: None,
            written: Arc::default(),
            is_shared: settings.shared,
        })
    }

    pub(crate) fn instance(&self) -> &str {
        self.chain.instance()
    }

    pub(crate) fn own_chain(&self) -> OwnChain {
        OwnChain { instance: self.instance().to_owned(), written: Arc::clone(&self.written) }
    }

    /// Copies written lines to `tap`. Lines are dropped while the channel is full.
    pub(crate) fn set_tap(&mut self, tap: mpsc::SyncSender<Vec<u8>>) {
        self.tap = Some(tap);
    }

    /// A shared handle that always holds the last checkpoint known to be on disk.
    pub(crate) fn durable_head(&self) -> SharedHead {
        Arc::clone(&self.durable)
    }

    /// Writes and signs the first record of a long-running chain, and registers the chain in the
    /// store.
    pub(crate) fn start_chain(
        &mut self,
        store: &Store,
        command: &str,
        first: &Event<'_>,
    ) -> anyhow::Result<()> {
        self.push(Timestamp::now(), &serde_json::to_vec(first)?);
        self.write_checkpoint(Checkpoint::Interim);
        self.flush_and_register(store, command, &Head::default())
    }

    /// Writes `events` as a complete chain, and registers the chain in the store once it is on
    /// disk.
    pub(crate) fn write_chain<'a>(
        mut self,
        store: &Store,
        command: &str,
        events: impl IntoIterator<Item = Event<'a>>,
    ) -> anyhow::Result<()> {
        self.syncer.take().into_iter().for_each(Syncer::finish);
        for event in events {
            self.push(Timestamp::now(), &serde_json::to_vec(&event)?);
        }
        self.write_checkpoint(Checkpoint::Final);
        self.flush_and_register(store, command, &self.chain.head())
    }

    /// The first records also go to the shared log, so that they commit with a command's change.
    fn flush_and_register(
        &mut self,
        store: &Store,
        command: &str,
        head: &Head,
    ) -> anyhow::Result<()> {
        let lines = (self.is_shared && store.has_shared_log()).then(|| self.unwritten.clone());
        let flushed = self.flush();
        flushed.with_context(|| format!("cannot write the audit log in {}", self.dir.display()))?;
        let shared = lines.map_or(Ok(()), |lines| share_lines(store, self.instance(), &lines));
        let registered = store.register_chain(self.instance(), command, &self.chain.signer(), head);
        shared.and(registered).context("cannot write to the store")
    }

    pub(super) fn push(&mut self, time: Timestamp, event: &[u8]) {
        self.checkpoint_due.get_or_insert_with(|| Instant::now() + self.checkpoint_interval);
        self.add_line(time, |chain, out| chain.append_event(time, event, out));
    }

    /// The time left until the unsigned records must be signed.
    pub(super) fn time_to_checkpoint(&self) -> Duration {
        let left = |due: Instant| due.saturating_duration_since(Instant::now());
        self.checkpoint_due.map_or(Duration::MAX, left)
    }

    pub(super) fn write_checkpoint(&mut self, kind: Checkpoint) {
        let time = Timestamp::now();
        self.add_line(time, |chain, out| chain.append_checkpoint(time, kind, out));
        (self.checkpoint_due, self.unpublished_head) = (None, Some(self.chain.head()));
    }

    fn add_line(&mut self, time: Timestamp, write_line: impl FnOnce(&mut Chain, &mut Vec<u8>)) {
        let before = self.unwritten.len();
        write_line(&mut self.chain, &mut self.unwritten);
        let (seq, length) = (self.chain.seq(), self.unwritten.len() - before);
        let follows_clock_rollback = self.latest.duration_since(time) >= MAX_TIME_SKEW;
        self.latest = if follows_clock_rollback { time } else { time.max(self.latest) };
        self.lines.push_back(PendingLine { seq, time, length, follows_clock_rollback });
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        while let Some(first) = self.lines.front() {
            let (segment, length) = match self.current.take() {
                Some((segment, _)) if segment.failed.load(SeqCst) => {
                    return Err(io::Error::other("a segment could not be synced"));
                }
                Some((segment, length))
                    if length + first.length as u64 <= self.segment_size
                        && first.time.duration_since(segment.start).unsigned_abs()
                            < self.segment_span
                        && !first.follows_clock_rollback
                        && !segment.is_deleted() =>
                {
                    (segment, length)
                }
                _ => {
                    let (start, instance) = (first.time, self.chain.instance().to_owned());
                    let name = SegmentName { start, instance, first_seq: first.seq };
                    (Arc::new(SegmentFile::create(&self.dir, &name)?), 0)
                }
            };
            let room = usize::try_from(self.segment_size.saturating_sub(length));
            let fitting = self.complete_lines_length(room.unwrap_or(usize::MAX).max(first.length));
            let result = segment.append(&self.unwritten[..fitting]);
            let written = result
                .as_ref()
                .map_or_else(|(_, torn)| self.complete_lines_length(*torn), |()| fitting);
            let length = length + written as u64;
            self.consume_written(written);
            if result.is_err() {
                segment.truncate(length);
            }
            match &self.syncer {
                Some(syncer) => syncer.schedule(&segment),
                None => segment.sync()?,
            }
            result.map_err(|(error, _)| error)?;
            self.current = Some((segment, length));
        }
        if self.unwritten.capacity() > MAX_RETAINED_BUFFER {
            (self.unwritten, self.lines) = Default::default();
            memory::release();
        }
        match (self.unpublished_head.take(), &self.syncer) {
            (Some(head), Some(syncer)) => syncer.publish_head(head),
            (Some(head), None) => *self.durable.lock() = head,
            (None, _) => {}
        }
        Ok(())
    }

    /// The total length of the leading unwritten lines that fit in `limit` bytes and may share a
    /// segment.
    fn complete_lines_length(&self, limit: usize) -> usize {
        let ends = self.lines.iter().scan(0, |end, line| {
            let fits = *end == 0 || !line.follows_clock_rollback;
            *end += line.length;
            fits.then_some(*end)
        });
        ends.take_while(|&end| end <= limit).last().unwrap_or(0)
    }

    /// Drops the first `length` buffered bytes, which are complete lines that are now in a file.
    fn consume_written(&mut self, length: usize) {
        if let Some(tap) = self.tap.as_ref().filter(|_| length > 0) {
            let _ = tap.try_send(self.unwritten[..length].to_vec());
        }
        self.unwritten.drain(..length);
        let mut left = length;
        while left > 0
            && let Some(line) = self.lines.pop_front()
        {
            left -= line.length;
            self.written.store(line.seq, Release);
        }
    }
}

impl Drop for ChainWriter {
    fn drop(&mut self) {
        if let Some(syncer) = self.syncer.take() {
            syncer.finish();
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::audit::PublicKey;
    use crate::audit::read::{LogFiles, LogReader};
    use crate::audit::verify::verify;

    #[test]
    fn a_clock_that_is_set_back_begins_a_segment_so_that_none_is_hidden() {
        let dir = tempfile::tempdir().unwrap();
        let paths = StatePaths::new(dir.path().to_owned(), None);
        let mut writer = ChainWriter::new(&paths, &AuditSettings::default()).unwrap();
        let now = Timestamp::now();
        for minutes in [0, 60, 1] {
            writer.push(now + SignedDuration::from_mins(minutes), br#"{"event":"stop"}"#);
        }
        writer.write_checkpoint(Checkpoint::Final);
        writer.flush().unwrap();

        let (log, keys) = (LogFiles::local(&paths.audit), PublicKey::read_all(&paths.public_keys));
        let report = verify(&log, &keys.unwrap(), Vec::new()).unwrap();
        assert_eq!((report.problem_count, report.files), (0, 3));
        let since = now + SignedDuration::from_mins(30);
        let query = crate::store::RecordQuery { since: Some(since), ..Default::default() };
        assert!(LogReader::open(&log.into(), query).unwrap().any(|record| record.ts > since));
    }
}
