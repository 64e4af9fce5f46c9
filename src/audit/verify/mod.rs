//! Verifies that a log is complete and unmodified.
//!
//! Hashes reveal a change to a record or to the order of records. Signatures reveal a chain whose
//! hashes were recomputed. Neither reveals records removed from the end, so the end is compared
//! with anchors: the heads in the store, and the heads that an earlier run printed.

mod anchor;
mod chain;
mod prefix;
mod segment;
mod shared;
mod shared_prefix;
mod with_store;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::key::PublicKey;
use super::read::{Field, Line, Lines, LogFile, LogFiles, Partial, Record, ScanProgress};
use super::segment::is_being_written;
pub(crate) use anchor::{Anchor, ChainHead};
use chain::ChainVerifier;
pub(super) use prefix::{PrefixVerifier, PruneBoundary};
use segment::{SegmentContents, check_copies};
pub(super) use shared::SharedChains;
pub(super) use shared_prefix::SharedPrefixVerifier;
pub(crate) use with_store::{TrustedKeys, signers, verify_with_store};

/// Findings beyond this limit are counted but not listed.
const MAX_FINDINGS: usize = 1000;

#[derive(Debug, Default, Serialize)]
pub(crate) struct VerifyReport {
    pub ok: bool,
    pub records: u64,
    pub chains: usize,
    pub files: usize,
    /// How many of the records are in the shared log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<u64>,
    #[serde(skip_serializing_if = "Partial::is_whole")]
    pub partial: Partial,
    /// The number of records after their chain's last checkpoint.
    pub unsigned: u64,
    pub problems: Vec<VerifyFinding>,
    #[serde(rename = "problemCount")]
    pub problem_count: u64,
    /// Informational findings, which do not indicate tampering.
    pub notes: Vec<VerifyFinding>,
    pub heads: Vec<ChainHead>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct VerifyFinding {
    kind: FindingKind,
    file: Option<String>,
    line: Option<u64>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum FindingKind {
    Damaged,
    Edited,
    Removed,
    Misplaced,
    Forged,
    Misnamed,
    Misdated,
    Misindexed,
    EmptySegment,
    ConflictingCopy,
    MissingSegment,
    MissingLog,
    Truncated,
    TornTail,
    Unfinished,
    Pruned,
}

/// A file path and a line number. In the shared log, `store:INSTANCE` and a sequence number.
#[derive(Clone, Copy)]
struct FileLine<'a>(&'a Path, u64);

/// Verifies every chain in `log_files`. `anchors` must have been read before this call.
pub(crate) fn verify(
    log_files: &LogFiles,
    keys: &[PublicKey],
    anchors: Vec<Anchor>,
) -> anyhow::Result<VerifyReport> {
    let files = log_files.list()?;
    log_files.progress.total.fetch_add(files.iter().map(LogFile::size).sum(), Relaxed);
    let mut log_verifier = LogVerifier::new(keys, Arc::clone(&log_files.progress), anchors);
    for file in &files {
        log_verifier.check_file(file);
    }
    Ok(log_verifier.finish())
}

struct LogVerifier<'a> {
    keys: &'a [PublicKey],
    progress: Arc<ScanProgress>,
    chain_verifiers: BTreeMap<String, ChainVerifier<'a>>,
    report: VerifyReport,
}

impl<'a> LogVerifier<'a> {
    fn new(
        keys: &'a [PublicKey],
        progress: Arc<ScanProgress>,
        anchors: impl IntoIterator<Item = Anchor>,
    ) -> Self {
        let mut chain_verifiers = BTreeMap::<_, ChainVerifier<'_>>::new();
        for anchor in anchors {
            chain_verifiers.entry(anchor.instance.clone()).or_default().anchors.push(anchor);
        }
        Self { keys, progress, chain_verifiers, report: VerifyReport::default() }
    }

    /// A file's name and timestamps are not reported if the file already has another problem.
    fn check_file(&mut self, file: &'a LogFile) -> SegmentContents {
        let (mut read, mut contents, problems) =
            (0, SegmentContents::default(), self.report.problem_count);
        let checked = Lines::open(file, &self.progress).and_then(|mut lines| {
            while let Some(line) = lines.read()? {
                read = line.number;
                if let Some(record) = self.check_line(file, &line)
                    && let Some((kind, message)) = contents.add(file, &record, line.text)
                    && self.report.problem_count == problems
                {
                    self.report.add(kind, Some(FileLine(&file.path, read)), message);
                }
                if !line.has_newline {
                    break;
                }
            }
            Ok(())
        });
        if let Err(error) = checked {
            let message = format_args!("the file cannot be read from here on: {error}");
            self.report.add(FindingKind::Damaged, Some(FileLine(&file.path, read + 1)), message);
        }
        if let Some(name) = file.name.as_ref().filter(|_| self.report.problem_count == problems) {
            let chain_verifier = self.chain_verifiers.entry(name.instance.clone()).or_default();
            let location = FileLine(&file.path, read.max(1));
            contents.last = contents.latest.and(chain_verifier.head());
            match contents.latest {
                Some(latest) if file.ends_before(latest) => {
                    let message =
                        "the file's end time is earlier than its records, so readers may skip it";
                    self.report.add(FindingKind::Misdated, Some(location), message);
                }
                Some(_) => {}
                None if file.has_successor => self.report.add_empty_segment(location),
                None => chain_verifier.empty_last_segment = Some((location, name.first_seq)),
            }
        }
        check_copies(file, &mut self.report);
        self.report.files += 1;
        contents
    }

    /// Returns the record on `line`, if the line is a record that belongs to this file's chain.
    fn check_line(&mut self, file: &'a LogFile, line: &Line<'_>) -> Option<Record> {
        let (location, report) = (FileLine(&file.path, line.number), &mut self.report);
        let parsed = Record::parse(line.text);
        let instance = parsed.as_ref().and_then(|record| record.get(Field::Instance));
        let (Some(record), Some(instance)) = (&parsed, instance) else {
            let chain_verifier =
                file.instance().and_then(|instance| self.chain_verifiers.get_mut(instance));
            if line.has_newline
                || chain_verifier.as_ref().is_some_and(|chain_verifier| chain_verifier.has_ended())
            {
                chain_verifier.into_iter().for_each(ChainVerifier::count_damaged_line);
                report.add(FindingKind::Damaged, Some(location), "the line is not a record");
            } else if !is_being_written(&file.path) {
                let message = "a torn last line, as left by a killed process";
                report.add(FindingKind::TornTail, Some(location), message);
            }
            return None;
        };
        if file.instance().is_some_and(|own| own != instance) {
            let message = format_args!("a record of chain {instance} was inserted here");
            report.add(FindingKind::Misplaced, Some(location), message);
            return None;
        }
        report.records += 1;
        match self.chain_verifiers.get_mut(instance) {
            Some(chain_verifier) => chain_verifier,
            None => self.chain_verifiers.entry(instance.to_owned()).or_default(),
        }
        .check_record(record, line.text, location, self.keys, report);
        parsed
    }

    fn finish(self) -> VerifyReport {
        let Self { keys, chain_verifiers, mut report, .. } = self;
        let prunes = chain_verifiers.values().flat_map(ChainVerifier::signed_prunes);
        let pruned_until = prunes.clone().map(|prune| prune.until).max().unwrap_or(Timestamp::MIN);
        let mut by_chain = BTreeMap::<_, Vec<_>>::new();
        prunes.for_each(|prune| by_chain.entry(&prune.chain).or_default().push(prune));
        for (instance, chain_verifier) in &chain_verifiers {
            let prunes = by_chain.get(instance).map_or(&[][..], Vec::as_slice);
            chain_verifier.finish(instance, prunes, pruned_until, keys, &mut report);
        }
        report.heads.sort_by_key(|head| head.ts);
        report.chains = report.heads.len();
        report.ok = report.problem_count == 0;
        report
    }
}

impl VerifyReport {
    fn add_empty_segment(&mut self, location: FileLine<'_>) {
        let message = "the segment holds no record: it was emptied or inserted";
        self.add(FindingKind::EmptySegment, Some(location), message);
    }

    fn add(
        &mut self,
        kind: FindingKind,
        location: Option<FileLine<'_>>,
        message: impl fmt::Display,
    ) {
        let is_note =
            matches!(kind, FindingKind::TornTail | FindingKind::Unfinished | FindingKind::Pruned);
        self.problem_count += u64::from(!is_note);
        let findings = if is_note { &mut self.notes } else { &mut self.problems };
        if findings.len() < MAX_FINDINGS {
            let (file, line) = location.map(|at| (at.0.display().to_string(), at.1)).unzip();
            findings.push(VerifyFinding { kind, file, line, message: message.to_string() });
        }
    }
}

impl fmt::Display for VerifyFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((file, line)) = self.file.as_ref().zip(self.line) {
            write!(f, "{file}:{line}: ")?;
        }
        f.write_str(&self.message)
    }
}

impl fmt::Display for FileLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0.display(), self.1)
    }
}
