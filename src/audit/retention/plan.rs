//! Chooses the segments to remove: oldest first, and only segments that pass verification.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;

use crate::audit::read::{Lines, LogFile, Record};
use crate::audit::segment::MAX_TIME_SKEW;
use crate::audit::ship::Cursor;
use crate::audit::verify::{PrefixVerifier, PruneBoundary, VerifyFinding};

#[derive(Default)]
pub(super) struct PrunePlan<'a> {
    /// The segments that will not be appended to again, sorted by the time of their last record.
    pub closed: Vec<ClosedSegment<'a>>,
    pub open_bytes: u64,
    /// The bytes that count against the size limit.
    pub counted_bytes: u64,
    pub unshipped: usize,
    /// The first problem in each chain that is kept as evidence.
    pub problems: Vec<VerifyFinding>,
}

pub(super) struct ClosedSegment<'a> {
    pub instance: &'a str,
    chain: &'a [LogFile],
    index: usize,
    /// The segment's current path, which changes when the segment is compressed.
    pub path: PathBuf,
    pub end: Timestamp,
    pub size: u64,
    pub disposition: Disposition,
}

pub(super) enum Disposition {
    Keep,
    /// Kept because verification failed. The segment does not count against the size limit, so that
    /// valid segments are not removed in its place.
    KeepAsEvidence,
    /// Kept until the shared log and the collector have it. It does not count either.
    KeepUnshipped,
    Remove(Option<PruneBoundary>),
}

impl<'a> PrunePlan<'a> {
    /// An open segment counts as at most `max_segment_size`, because its writer may use other
    /// settings.
    pub(super) fn new(
        chains: &[&'a [LogFile]],
        running: &HashSet<String>,
        max_segment_size: u64,
    ) -> Self {
        let mut plan = Self::default();
        for &chain in chains {
            let (mut end, mut is_open) = (Timestamp::MIN, false);
            for (index, file) in chain.iter().enumerate() {
                let Some(instance) = file.instance() else { continue };
                let size = file.size();
                let is_last = chain.get(index + 1).is_none_or(|next| next.size() == 0);
                is_open = is_open || is_last && running.contains(instance) || file.is_open();
                if is_open {
                    plan.open_bytes += size;
                    plan.counted_bytes += size.min(max_segment_size);
                    continue;
                }
                // Even if the clock moved backwards, a segment must not be removed before an
                // earlier segment of its chain.
                let own_end = file.end().or_else(|| latest_record_time(file));
                end = end.max(file.start()).max(own_end.unwrap_or(end));
                let (path, disposition) = (file.path.clone(), Disposition::Keep);
                plan.closed.push(ClosedSegment {
                    instance,
                    chain,
                    index,
                    path,
                    end,
                    size,
                    disposition,
                });
                plan.counted_bytes += size;
            }
        }
        plan.closed.sort_by_key(|segment| segment.end);
        plan
    }

    /// Keeps the segments that have records after a destination's `cursor` for their chain.
    pub(super) fn keep_unshipped(&mut self, cursor: impl Fn(&str) -> Cursor) {
        for segment in self.closed.iter_mut().filter(|s| matches!(s.disposition, Disposition::Keep))
        {
            let Cursor { seq, is_complete } = cursor(segment.instance);
            let next = segment.chain.get(segment.index + 1).and_then(|next| next.name.as_ref());
            if !is_complete && next.is_none_or(|next| next.first_seq > seq + 1) {
                segment.disposition = Disposition::KeepUnshipped;
                self.counted_bytes -= segment.size;
                self.unshipped += 1;
            }
        }
    }

    /// Marks segments for removal, oldest first, while `is_due` returns true for the oldest
    /// segment's end time and the counted bytes.
    pub(super) fn mark_for_removal_while(
        &mut self,
        verifier: &mut PrefixVerifier<'a>,
        is_due: impl Fn(Timestamp, u64) -> bool,
    ) {
        for position in 0..self.closed.len() {
            let ClosedSegment { instance, chain, index, end, size, ref disposition, .. } =
                self.closed[position];
            if !matches!(disposition, Disposition::Keep) {
                continue;
            }
            if !is_due(end, self.counted_bytes) {
                break;
            }
            match verifier.verify_through(instance, chain, index) {
                // The file may have been modified since its end time was read.
                Ok(verified)
                    if verified.latest.is_none_or(|t| t.duration_since(end) <= MAX_TIME_SKEW) =>
                {
                    self.closed[position].disposition = Disposition::Remove(verified.boundary);
                    self.counted_bytes -= size;
                }
                unverified => {
                    self.problems.extend(unverified.err());
                    let kept =
                        self.closed[position..].iter_mut().filter(|s| s.instance == instance);
                    for rest in kept.filter(|s| matches!(s.disposition, Disposition::Keep)) {
                        rest.disposition = Disposition::KeepAsEvidence;
                        self.counted_bytes -= rest.size;
                    }
                }
            }
        }
    }
}

impl<'a> ClosedSegment<'a> {
    pub(super) fn file(&self) -> &'a LogFile {
        &self.chain[self.index]
    }

    pub(super) fn is_marked_for_removal(&self) -> bool {
        matches!(self.disposition, Disposition::Remove(_))
    }
}

fn latest_record_time(file: &LogFile) -> Option<Timestamp> {
    let (mut lines, mut latest) = (Lines::open(file, &Arc::default()).ok()?, None);
    while let Ok(Some(line)) = lines.read() {
        latest = latest.max(Record::parse(line.text).map(|record| record.ts));
    }
    latest
}
