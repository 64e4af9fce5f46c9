//! Verifies the start of a chain that retention is about to remove from the shared log.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::chain::PruneRecord;
use super::shared::{ListedChain, RowVerifier, SharedChains};
use super::{PruneBoundary, VerifyFinding};
use crate::audit::index::Term;
use crate::audit::key::PublicKey;
use crate::audit::read::Field;
use crate::store::{Head, RecordCursor, RecordQuery, SharedChain, Store};

pub(in crate::audit) struct SharedPrefixVerifier<'a> {
    store: &'a Store,
    keys: &'a [PublicKey],
    /// For each chain whose start is gone, the signed record that says so.
    prunes: BTreeMap<String, PruneRecord>,
}

/// Where a chain can be cut, and the time of the latest record before the cut.
pub(in crate::audit) type Cut = (PruneBoundary, Timestamp);

impl<'a> SharedPrefixVerifier<'a> {
    pub(in crate::audit) fn new(
        store: &'a Store,
        chains: &SharedChains,
        keys: &'a [PublicKey],
    ) -> anyhow::Result<Self> {
        let mut verifier = Self { store, keys, prunes: BTreeMap::new() };
        // A chain may have been pruned on its disk before it was shared.
        for event in ["prune_shared", "prune"] {
            verifier.load_prunes(chains, event)?;
        }
        Ok(verifier)
    }

    /// Verifies only the latest chain that explains each gap.
    fn load_prunes(&mut self, chains: &SharedChains, event: &str) -> anyhow::Result<()> {
        let needs = |chain: &SharedChain| {
            chain.pruned > 0 && !chain.is_empty() && !self.prunes.contains_key(&chain.instance)
        };
        if !chains.0.values().any(|listed| needs(&listed.chain)) {
            return Ok(());
        }
        let explains = |prune: &PruneRecord| {
            chains.get(&prune.chain).is_some_and(|own| needs(own) && own.pruned == prune.through)
        };
        let query =
            RecordQuery { terms: vec![vec![Term::Event(event).hash()]], ..Default::default() };
        let mut latest = BTreeMap::new();
        self.store.visit_shared_records(&query, RecordCursor::BY_TIME, |row| {
            let prune = serde_json::from_slice(&row.line).ok().filter(explains);
            latest.extend(prune.map(|prune| (prune.chain, row.instance.clone())));
            true
        })?;
        let mut found = Vec::new();
        let instances = BTreeSet::from_iter(latest.into_values());
        for listed in instances.iter().filter_map(|instance| chains.0.get(instance)) {
            let mut verifier = RowVerifier::new(self.keys, Vec::new());
            self.store.visit_shared_records(
                &RecordQuery::default(),
                all_of(&listed.chain),
                |row| verifier.check_row(listed, row).is_some(),
            )?;
            let signed = verifier.log.chain_verifiers.values().flat_map(|own| own.signed_prunes());
            found.extend(signed.filter(|prune| explains(prune)).cloned());
        }
        self.prunes.extend(found.into_iter().map(|prune| (prune.chain.clone(), prune)));
        Ok(())
    }

    /// How far each chain that still has records has been pruned, according to signed records.
    pub(in crate::audit) fn boundaries(&self) -> impl Iterator<Item = (&str, PruneBoundary)> {
        self.prunes.iter().map(|(chain, prune)| (chain.as_str(), prune.into()))
    }

    /// Finds the last place before `time` at which the chain can be cut: after a valid checkpoint
    /// that has a successor, or at the end of a chain that has stopped growing.
    pub(in crate::audit) fn cut_before(
        &self,
        listed: &ListedChain,
        time: Timestamp,
    ) -> anyhow::Result<Result<Option<Cut>, VerifyFinding>> {
        let (chain, mut verifier) = (&listed.chain, RowVerifier::new(self.keys, Vec::new()));
        let prunes = Vec::from_iter(self.prunes.get(&chain.instance));
        let (mut cut, mut checkpoint, mut latest) = (None, None::<Head>, Timestamp::MIN);
        let mut is_all_old = true;
        self.store.visit_shared_records(&RecordQuery::default(), all_of(chain), |row| {
            let Some(record) = verifier.check_row(listed, row) else { return false };
            let (own, report) =
                (&verifier.log.chain_verifiers[&chain.instance], &mut verifier.log.report);
            if report.records == 1 {
                own.check_start(&prunes, report);
            }
            if let Some(last) = checkpoint.take() {
                let next = record.get(Field::Hash).map(str::to_owned);
                cut = Some((PruneBoundary { last, next }, latest));
            }
            (is_all_old, latest) = (record.ts < time, latest.max(record.ts));
            checkpoint = own.head().filter(|head| head.seq == own.signed_through());
            is_all_old && report.problems.is_empty()
        })?;
        let report = &mut verifier.log.report;
        if let Some(own) = verifier.log.chain_verifiers.get(&chain.instance)
            && is_all_old
            && report.problems.is_empty()
            && (chain.is_complete || !listed.is_running)
        {
            own.finish(&chain.instance, &prunes, Timestamp::MIN, self.keys, report);
            // If the last rows were deleted, the rest stays as evidence.
            let last = own.head().filter(|last| *last == chain.head);
            cut = last.map(|last| (PruneBoundary { last, next: None }, latest));
        }
        Ok(report.problems.first().cloned().map_or(Ok(cut), Err))
    }
}

fn all_of(chain: &SharedChain) -> RecordCursor {
    let instance = chain.instance.clone();
    RecordCursor::InChain { instance, seq: chain.pruned, through: chain.head.seq }
}
