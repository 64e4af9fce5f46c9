//! Verifies the prefix of a chain that retention is about to remove, because removal destroys the
//! evidence of tampering.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::chain::PruneRecord;
use super::segment::SegmentContents;
use super::{LogVerifier, VerifyFinding};
use crate::audit::key::PublicKey;
use crate::audit::read::{Lines, LogFile, Record};
use crate::store::{Head, KnownChain};

pub(in crate::audit) struct PrefixVerifier<'a> {
    chains: &'a [&'a [LogFile]],
    keys: &'a [PublicKey],
    known: HashMap<&'a str, &'a KnownChain>,
    /// Loaded lazily, because most passes remove nothing.
    prunes: OnceCell<PruneRecords>,
    in_progress: HashMap<&'a str, (LogVerifier<'a>, Vec<SegmentContents>)>,
}

/// The signed `prune` records, keyed by the chain that they describe.
type PruneRecords = BTreeMap<String, Vec<PruneRecord>>;

/// A segment that passed verification, as did all earlier segments of its chain.
pub(in crate::audit) struct VerifiedSegment {
    /// `None` for an empty segment, left by a process that was killed before its first write.
    pub boundary: Option<PruneBoundary>,
    pub latest: Option<Timestamp>,
}

/// The point up to which a chain is pruned.
#[derive(Clone)]
pub(in crate::audit) struct PruneBoundary {
    /// The last record removed.
    pub last: Head,
    /// The hash of the next record, if there is one.
    pub next: Option<String>,
}

impl From<&PruneRecord> for PruneBoundary {
    fn from(prune: &PruneRecord) -> Self {
        Self {
            last: Head { seq: prune.through, hash: prune.head.clone() },
            next: prune.next.clone(),
        }
    }
}

impl<'a> PrefixVerifier<'a> {
    /// `known` must have been read before `chains` were listed.
    pub(in crate::audit) fn new(
        chains: &'a [&'a [LogFile]],
        keys: &'a [PublicKey],
        known: &'a [KnownChain],
    ) -> Self {
        let known = known.iter().map(|chain| (chain.instance.as_str(), chain)).collect();
        Self { chains, keys, known, prunes: OnceCell::new(), in_progress: HashMap::default() }
    }

    /// How far each chain has been pruned, according to signed records only.
    pub(in crate::audit) fn boundaries(&self) -> impl Iterator<Item = (&str, PruneBoundary)> {
        let prunes = self.prunes.get_or_init(|| signed_prunes(self.chains, self.keys));
        prunes.iter().filter_map(|(chain, prunes)| {
            Some((chain.as_str(), prunes.iter().max_by_key(|prune| prune.through)?.into()))
        })
    }

    /// Verifies `chain` through the segment at `index`. Reading continues until a signature covers
    /// that segment, or to the end of the chain.
    pub(in crate::audit) fn verify_through(
        &mut self,
        instance: &'a str,
        chain: &'a [LogFile],
        index: usize,
    ) -> Result<VerifiedSegment, VerifyFinding> {
        let (log_verifier, read) = self.in_progress.entry(instance).or_insert_with(|| {
            let anchor = self.known.get(instance).map(|&chain| chain.clone().into());
            (LogVerifier::new(self.keys, Arc::default(), anchor), Vec::new())
        });
        let prunes = self.prunes.get_or_init(|| signed_prunes(self.chains, self.keys));
        let prunes: Vec<_> = prunes.get(instance).into_iter().flatten().collect();
        while let Some(file) =
            chain.get(read.len()).filter(|_| log_verifier.report.problems.is_empty())
        {
            let signed = log_verifier
                .chain_verifiers
                .get(instance)
                .map_or(0, |chain_verifier| chain_verifier.signed_through());
            let last = read.get(index).and_then(|contents| contents.last.as_ref());
            if read.len() > index + 1 && last.is_some_and(|last| last.seq <= signed) {
                break;
            }
            read.push(log_verifier.check_file(file));
            let (Some(chain_verifier), report) =
                (log_verifier.chain_verifiers.get(instance), &mut log_verifier.report)
            else {
                continue;
            };
            if read.len() == chain.len() {
                chain_verifier.finish(instance, &prunes, Timestamp::MIN, self.keys, report);
            } else if read.len() == 1 {
                chain_verifier.check_start(&prunes, report);
            }
        }
        if let Some(problem) = log_verifier.report.problems.first() {
            return Err(problem.clone());
        }
        let (own, next) = (read.get(index), read.get(index + 1).and_then(|c| c.first_hash.clone()));
        Ok(VerifiedSegment {
            boundary: own.and_then(|own| own.last.clone()).map(|last| PruneBoundary { last, next }),
            latest: own.and_then(|own| own.latest),
        })
    }
}

fn signed_prunes(chains: &[&[LogFile]], keys: &[PublicKey]) -> PruneRecords {
    let mut log_verifier = LogVerifier::new(keys, Arc::default(), []);
    for chain in chains.iter().filter(|chain| chain.first().is_some_and(begins_with_prune)) {
        chain.iter().for_each(|file| drop(log_verifier.check_file(file)));
    }
    let mut prunes = PruneRecords::new();
    for prune in log_verifier
        .chain_verifiers
        .values()
        .flat_map(|chain_verifier| chain_verifier.signed_prunes())
    {
        prunes.entry(prune.chain.clone()).or_default().push(prune.clone());
    }
    prunes
}

fn begins_with_prune(file: &LogFile) -> bool {
    let first = || Record::parse(Lines::open(file, &Arc::default()).ok()?.read().ok()??.text);
    first().is_some_and(|record| record.event() == "prune")
}
