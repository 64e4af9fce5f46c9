//! Verifies the chains in the shared log, and the index by which readers find their records.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Anchor, FileLine, FindingKind, LogVerifier, VerifyReport};
use crate::audit::index::Indexer;
use crate::audit::key::PublicKey;
use crate::audit::read::{Field, Record};
use crate::audit::ship::OpenDecisions;
use crate::store::{RecordCursor, RecordQuery, SharedChain, SharedRecord, Store};

/// The chains of the shared log at one moment, by instance.
pub(in crate::audit) struct SharedChains(pub BTreeMap<String, ListedChain>);

pub(in crate::audit) struct ListedChain {
    pub chain: SharedChain,
    pub is_running: bool,
    /// What a finding has in place of a file.
    name: PathBuf,
}

impl SharedChains {
    pub(in crate::audit) fn read(store: &Store) -> anyhow::Result<Self> {
        let running = store.replicas()?;
        let list = |chain: SharedChain| {
            let is_running = running.iter().any(|replica| replica.instance == chain.instance);
            let name = format!("store:{}", chain.instance).into();
            (chain.instance.clone(), ListedChain { chain, is_running, name })
        };
        Ok(Self(store.shared_chains()?.into_iter().map(list).collect()))
    }

    pub(in crate::audit) fn get(&self, instance: &str) -> Option<&SharedChain> {
        self.0.get(instance).map(|listed| &listed.chain)
    }

    /// Whether retention has removed any of these chains' records since they were read.
    pub(in crate::audit) fn has_been_pruned(&self, store: &Store) -> anyhow::Result<bool> {
        let now = Self::read(store)?;
        let mut chains = self.0.values().map(|listed| &listed.chain).filter(|own| !own.is_empty());
        Ok(chains.any(|own| now.get(&own.instance).is_none_or(|now| now.pruned != own.pruned)))
    }
}

pub(super) fn verify_shared(
    store: &Store,
    chains: &SharedChains,
    keys: &[PublicKey],
    mut anchors: Vec<Anchor>,
) -> anyhow::Result<VerifyReport> {
    let held = chains.0.values().map(|listed| &listed.chain).filter(|chain| !chain.is_empty());
    anchors.extend(held.map(|SharedChain { instance, head, machine, .. }| Anchor {
        instance: instance.clone(),
        head: head.clone(),
        ts: None,
        source: format!("the shared log's entry for {machine}"),
    }));
    let mut verifier = RowVerifier::new(keys, anchors);
    store.visit_shared_records(&RecordQuery::default(), RecordCursor::BY_CHAIN, |row| {
        if let Some(listed) = chains.0.get(&row.instance).filter(|own| own.chain.holds(row.seq)) {
            verifier.check_row(listed, row);
        }
        true
    })?;
    Ok(verifier.log.finish())
}

pub(super) struct RowVerifier<'a> {
    pub log: LogVerifier<'a>,
    indexer: Indexer,
    open: OpenDecisions,
}

impl<'a> RowVerifier<'a> {
    pub(super) fn new(keys: &'a [PublicKey], anchors: Vec<Anchor>) -> Self {
        let (indexer, open) = Default::default();
        Self { log: LogVerifier::new(keys, Arc::default(), anchors), indexer, open }
    }

    /// Returns the row's record, if it has one.
    pub(super) fn check_row(
        &mut self,
        listed: &'a ListedChain,
        row: &SharedRecord,
    ) -> Option<Arc<Record>> {
        let (location, report) = (FileLine(&listed.name, row.seq), &mut self.log.report);
        let chain_verifier = self.log.chain_verifiers.entry(row.instance.clone()).or_default();
        (chain_verifier.is_shared, chain_verifier.is_running) = (true, listed.is_running);
        let Some(record) = Record::parse(&row.line).map(Arc::new) else {
            chain_verifier.count_damaged_line();
            report.add(FindingKind::Damaged, Some(location), "the line is not a record");
            return None;
        };
        let problems = report.problem_count;
        report.records += 1;
        chain_verifier.check_record(&record, &row.line, location, self.log.keys, report);
        // If the decision had left its disk, an update was indexed by itself.
        let decision = self.open.follow(&record);
        let mut is_indexed_as = |own: &Record| {
            let (time, terms) = self.indexer.index(own);
            time == row.time && terms == row.terms
        };
        let has_pruned_decision =
            record.is_update() && decision.is_none() && listed.chain.pruned > 0;
        let is_indexed = record.seq == row.seq
            && record.is(Field::Instance, &row.instance)
            && (has_pruned_decision
                || decision.as_deref().is_some_and(&mut is_indexed_as)
                || is_indexed_as(&record));
        // An earlier problem may have spoiled the decision from which this row's terms follow.
        if !is_indexed && report.problem_count == problems && (problems == 0 || !record.is_update())
        {
            let message = "the row's other columns do not match its line, so searches may miss it";
            report.add(FindingKind::Misindexed, Some(location), message);
        }
        Some(record)
    }
}
