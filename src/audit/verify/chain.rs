//! Verifies one chain, record by record.

use jiff::Timestamp;
use serde::Deserialize;

use super::anchor::{Anchor, ChainHead};
use super::{FileLine, FindingKind, VerifyReport};
use crate::audit::chain::{HASH_FIELD, SIGNATURE_FIELD, record_hash};
use crate::audit::key::PublicKey;
use crate::audit::read::{Field, Record};
use crate::audit::segment::is_being_written;
use crate::store::Head;
use crate::sys::text::plural;

#[derive(Default)]
pub(super) struct ChainVerifier<'a> {
    pub anchors: Vec<Anchor>,
    /// The records come from the shared log, whose own removals do not explain a gap in a file.
    pub is_shared: bool,
    /// The chain's process is known to be running, perhaps on another machine.
    pub is_running: bool,
    records: u64,
    /// The last segment, if it has no records, and the sequence number in its file name.
    pub empty_last_segment: Option<(FileLine<'a>, u64)>,
    /// The first record, if its sequence number is not 1. Only a `prune` record can authenticate
    /// it.
    first_after_gap: Option<(RecordSummary<'a>, Record, Vec<u8>)>,
    /// The last record that was in order.
    head: Option<RecordSummary<'a>>,
    /// The most recent record, if it was out of order. The chain may turn out to continue from it.
    misplaced: Option<RecordSummary<'a>>,
    /// The number of lines since the head that were reported as unparsable.
    damaged: u64,
    /// The location of the first record since the last checkpoint, and the number of records since.
    unsigned: Option<(FileLine<'a>, u64)>,
    has_checkpoint: bool,
    /// The sequence number of the last checkpoint with a valid signature.
    signed_through: u64,
    has_ended: bool,
    untrusted_key: Option<String>,
    prunes: Vec<PruneRecord>,
    /// How many of `prunes` are covered by a valid checkpoint.
    signed_prune_count: usize,
}

#[derive(Clone)]
struct RecordSummary<'a> {
    seq: u64,
    ts: Timestamp,
    hash: String,
    location: FileLine<'a>,
}

/// A `prune` record.
#[derive(Clone, Deserialize)]
pub(super) struct PruneRecord {
    pub chain: String,
    pub through: u64,
    pub head: String,
    pub next: Option<String>,
    pub until: Timestamp,
}

impl<'a> ChainVerifier<'a> {
    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub(super) fn head(&self) -> Option<Head> {
        self.head.as_ref().map(|summary| Head { seq: summary.seq, hash: summary.hash.clone() })
    }

    pub(super) fn signed_through(&self) -> u64 {
        self.signed_through
    }

    pub(super) fn count_damaged_line(&mut self) {
        self.damaged += 1;
    }

    pub(super) fn signed_prunes(&self) -> &[PruneRecord] {
        &self.prunes[..self.signed_prune_count]
    }

    pub(super) fn check_record(
        &mut self,
        record: &Record,
        line: &[u8],
        location: FileLine<'a>,
        keys: &[PublicKey],
        report: &mut VerifyReport,
    ) {
        self.records += 1;
        let (body, hash) = split_hash(line).unwrap_or((line, ""));
        let this =
            RecordSummary { seq: record.seq, ts: record.ts, hash: hash.to_owned(), location };
        let follows = |before: &RecordSummary<'_>| record_hash(&before.hash, body).as_str() == hash;
        let mut previous = self.head.take();
        if let Some(misplaced) = self.misplaced.take().filter(follows) {
            previous = Some(misplaced);
        }
        let (seq, problems) = (record.seq, report.problem_count);
        let (last, last_hash) =
            previous.as_ref().map_or((0, ""), |summary| (summary.seq, &summary.hash));
        let damaged = std::mem::take(&mut self.damaged);
        let is_linked = record_hash(last_hash, body).as_str() == hash;
        if seq <= last || self.has_ended {
            let after = if self.has_ended { "the chain's end" } else { &format!("record {last}") };
            let message =
                format_args!("record {seq} comes after {after}: it was inserted or moved");
            report.add(FindingKind::Misplaced, Some(location), message);
            (self.head, self.misplaced) = (previous, Some(this));
            return;
        } else if seq == last + 1 && !is_linked {
            let message = "the hash does not match: this record was edited or inserted, or the one \
                           before it was replaced";
            report.add(FindingKind::Edited, Some(location), message);
        } else if previous.is_none() && seq > 1 + damaged {
            self.first_after_gap = Some((this.clone(), record.clone(), body.to_vec()));
        } else if seq - last - 1 > damaged {
            report_gap(last + 1, seq - 1, location, report);
        }
        // A `prune` record counts only if an unbroken hash chain leads from it to a signature.
        if !is_linked || report.problem_count > problems {
            self.prunes.truncate(self.signed_prune_count);
        }
        self.unsigned.get_or_insert((location, 0)).1 += 1;
        match record.event() {
            "checkpoint" if is_linked => {
                self.check_signature(record, body, last_hash, keys, report)
            }
            "prune" if is_linked => self.prunes.extend(serde_json::from_slice(line)),
            "prune_shared" if is_linked && self.is_shared => {
                self.prunes.extend(serde_json::from_slice(line));
            }
            _ => {}
        }
        for anchor in self.anchors.iter().filter(|w| w.head.seq == seq && w.head.hash != hash) {
            let message = format_args!(
                "record {seq} differs from the one known to {}: the chain was rewritten",
                anchor.source
            );
            report.add(FindingKind::Forged, Some(location), message);
        }
        self.head = Some(this);
    }

    fn check_signature(
        &mut self,
        record: &Record,
        body: &[u8],
        previous: &str,
        keys: &[PublicKey],
        report: &mut VerifyReport,
    ) {
        let Some((from, count)) = self.unsigned.take() else { return };
        self.has_checkpoint = true;
        match verify_checkpoint(record, body, previous, keys) {
            SignatureCheck::Valid => {
                (self.signed_prune_count, self.signed_through) = (self.prunes.len(), record.seq);
                self.has_ended = record.is(Field::Final, "true");
            }
            SignatureCheck::Invalid => {
                let message = format_args!(
                    "the signature of record {} does not match: a record among the {count} from \
                     here to there was changed, and the hashes were recomputed",
                    record.seq
                );
                report.add(FindingKind::Forged, Some(from), message);
            }
            SignatureCheck::UntrustedKey(key) if self.untrusted_key.as_ref() == Some(&key) => {}
            SignatureCheck::UntrustedKey(key) => {
                let message = format_args!("signed from here by a key that is not trusted: {key}");
                report.add(FindingKind::Forged, Some(from), message);
                self.untrusted_key = Some(key);
            }
        }
        self.prunes.truncate(self.signed_prune_count);
    }

    /// Checks the start and the end of the chain. `pruned_until` is the latest time up to which any
    /// chain was pruned.
    pub(super) fn finish(
        &self,
        instance: &str,
        prunes: &[&PruneRecord],
        pruned_until: Timestamp,
        keys: &[PublicKey],
        report: &mut VerifyReport,
    ) {
        let pruned = prunes.iter().map(|prune| prune.through).max();
        self.check_empty_last_segment(pruned, report);
        let Some(head) = &self.head else {
            return self.finish_missing_chain(instance, pruned, pruned_until, report);
        };
        let opening_checkpoint = self.check_start(prunes, report).and_then(|previous| {
            let (_, record, body) = self.first_after_gap.as_ref()?;
            matches!(verify_checkpoint(record, body, previous, keys), SignatureCheck::Valid)
                .then_some(record)
        });
        let has_ended =
            self.has_ended || opening_checkpoint.is_some_and(|r| r.is(Field::Final, "true"));
        // The remainder of a killed process's chain may have no checkpoint. A `prune` record then
        // authenticates its first record by hash.
        let is_named = self.first_after_gap.as_ref().is_some_and(|(first, ..)| {
            prunes.iter().any(|prune| prune.next.as_ref() == Some(&first.hash))
        });
        let is_authenticated = self.has_checkpoint || opening_checkpoint.is_some() || is_named;
        let end = FileLine(head.location.0, head.location.1 + 1);
        let furthest = self.anchors.iter().max_by_key(|anchor| anchor.head.seq);
        if let Some(anchor) = furthest.filter(|w| w.head.seq > head.seq + self.damaged) {
            let message = format_args!(
                "the chain ends at record {}, but {} knows of record {}: the end was removed",
                head.seq, anchor.source, anchor.head.seq
            );
            report.add(FindingKind::Truncated, Some(end), message);
        } else if !is_authenticated {
            let message = format_args!("nothing in chain {instance} is signed");
            report.add(FindingKind::Forged, self.unsigned.map(|(from, _)| from), message);
        } else if !has_ended && !self.is_running && !is_being_written(head.location.0) {
            let message = format_args!(
                "chain {instance} has no final checkpoint: its process was killed, runs \
                 elsewhere, or lost its last records"
            );
            report.add(FindingKind::Unfinished, Some(head.location), message);
        }
        let signed = u64::from(!self.has_checkpoint && opening_checkpoint.is_some());
        let unsigned = self.unsigned.map_or(0, |(_, count)| count - signed);
        report.unsigned += unsigned;
        let RecordSummary { seq, ts, hash, .. } = head.clone();
        let (instance, records) = (instance.to_owned(), self.records);
        report.heads.push(ChainHead { instance, seq, ts, hash, records, unsigned });
    }

    /// A process may be killed after creating its next segment and before writing to it.
    fn check_empty_last_segment(&self, pruned: Option<u64>, report: &mut VerifyReport) {
        let Some((location, first_seq)) = self.empty_last_segment else { return };
        let last = self.head.as_ref().map(|head| head.seq).or(pruned).unwrap_or(0);
        if self.has_ended || first_seq.checked_sub(1) != Some(last) {
            report.add_empty_segment(location);
        } else if !is_being_written(location.0) {
            let message = "a last segment with no record, as left by a killed process";
            report.add(FindingKind::TornTail, Some(location), message);
        }
    }

    /// If the chain does not start at record 1, checks its first record against the `prune`
    /// records. Returns the previous record's hash, if a `prune` record gives it.
    pub(super) fn check_start<'m>(
        &self,
        prunes: &[&'m PruneRecord],
        report: &mut VerifyReport,
    ) -> Option<&'m str> {
        let (first, _, body) = self.first_after_gap.as_ref()?;
        let pruned = prunes.iter().map(|prune| prune.through).max().unwrap_or(0);
        let before = prunes.iter().find(|prune| prune.through == first.seq - 1);
        if pruned < first.seq - 1 {
            report_gap(pruned + 1, first.seq - 1, first.location, report);
        } else if before.is_none() {
            let message =
                format_args!("record {} was inserted after it had been pruned", first.seq);
            report.add(FindingKind::Misplaced, Some(first.location), message);
        } else if before.is_some_and(|prune| record_hash(&prune.head, body).as_str() != first.hash)
        {
            let message = "the hash does not match: this record was edited";
            report.add(FindingKind::Edited, Some(first.location), message);
        } else {
            let message =
                format!("pruning removed {} before this line", plural(first.seq - 1, "record"));
            report.add(FindingKind::Pruned, Some(first.location), message);
        }
        before.map(|prune| prune.head.as_str())
    }

    fn finish_missing_chain(
        &self,
        instance: &str,
        pruned: Option<u64>,
        pruned_until: Timestamp,
        report: &mut VerifyReport,
    ) {
        let unexplained = self.anchors.iter().filter(|w| pruned.is_none_or(|n| n < w.head.seq));
        let is_old = |anchor: &&Anchor| anchor.ts.is_some_and(|ts| ts <= pruned_until);
        if let Some(Anchor { source, .. }) = unexplained.clone().find(|anchor| !is_old(anchor)) {
            let message = format_args!(
                "the log of chain {instance} (*-{instance}-*.jsonl) is missing, though {source} \
                 knows of it"
            );
            report.add(FindingKind::MissingLog, None, message);
        } else if unexplained.count() > 0 {
            let message =
                format_args!("the head of chain {instance} is older than the retained log");
            report.add(FindingKind::Pruned, None, message);
        }
    }
}

enum SignatureCheck {
    Valid,
    Invalid,
    /// Signed by this key, which is not trusted.
    UntrustedKey(String),
}

fn verify_checkpoint(
    record: &Record,
    body: &[u8],
    previous: &str,
    keys: &[PublicKey],
) -> SignatureCheck {
    #[derive(Default, Deserialize)]
    struct SignatureFields {
        key: String,
        signature: String,
    }
    let SignatureFields { key, signature } =
        serde_json::from_str(record.json()).unwrap_or_default();
    let covered = body.strip_suffix(format!("{SIGNATURE_FIELD}{signature}\"").as_bytes());
    match key.parse().ok().filter(|key| keys.contains(key)) {
        Some(key)
            if covered.is_some_and(|line| key.verify_signature(previous, line, &signature)) =>
        {
            SignatureCheck::Valid
        }
        Some(_) => SignatureCheck::Invalid,
        None => SignatureCheck::UntrustedKey(key),
    }
}

fn report_gap(first: u64, last: u64, location: FileLine<'_>, report: &mut VerifyReport) {
    let which = if first == last {
        format!("record {first} is")
    } else {
        format!("records {first} to {last} are")
    };
    let (kind, cause) = match location.1 {
        1 => (
            FindingKind::MissingSegment,
            "a segment, or lines at the start or end of one, were removed",
        ),
        _ => (FindingKind::Removed, "removed or moved"),
    };
    report.add(kind, Some(location), format_args!("{which} missing before this line: {cause}"));
}

/// Splits a line into the part that is hashed and the hash that the line claims.
pub(super) fn split_hash(line: &[u8]) -> Option<(&[u8], &str)> {
    let (rest, hash) = line.strip_suffix(b"\"}")?.split_last_chunk::<64>()?;
    Some((rest.strip_suffix(HASH_FIELD.as_bytes())?, str::from_utf8(hash).ok()?))
}
