//! Applies retention to the shared log, for every machine at once.
//!
//! As with files, only the verified start of a chain is removed, and a signed record says how much.
//! A pass writes those records and hides what they cover in one transaction, and deletes it afterwards.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::PruneMode;
use crate::audit::event::{Event, Prune, operator};
use crate::audit::index::Term;
use crate::audit::verify::{
    PruneBoundary, SharedChains, SharedPrefixVerifier, VerifyFinding, signers,
};
use crate::audit::writer::ChainWriter;
use crate::config::{AuditSettings, Retention, StatePaths};
use crate::store::{RecordQuery, Store};

/// Whether any process has pruned the shared log within `period`.
pub(super) fn was_pruned_within(store: &Store, period: Duration) -> anyhow::Result<bool> {
    let terms = vec![vec![Term::Event("prune_shared").hash()]];
    let (since, until) = (Timestamp::now().checked_sub(period).ok(), Some(Timestamp::now()));
    Ok(store.time_before_latest(&RecordQuery { since, until, terms }, 0)?.is_some())
}

/// Returns the number of records that are removed, and the problems that kept others.
pub(super) fn prune_shared(
    store: &Store,
    paths: &StatePaths,
    settings: &AuditSettings,
    retention: Retention,
    mode: PruneMode,
) -> anyhow::Result<(u64, Vec<VerifyFinding>)> {
    // One machine's wrong clock must not empty the log of all.
    let now = Timestamp::from_millisecond(store.now())?;
    let expired = retention.age.and_then(|age| now.checked_sub(age).ok());
    if mode == PruneMode::Apply {
        // A pass that was killed may have left rows, which would count against the size.
        store.delete_pruned_records()?;
    }
    let excess = store.shared_bytes()?.saturating_sub(retention.size.unwrap_or(u64::MAX));
    let too_large = (excess > 0).then(|| store.time_after_oldest(excess)).transpose()?.flatten();
    let Some(time) = expired.max(too_large) else { return Ok(Default::default()) };

    let (due, chains) = (store.chains_starting_before(time)?, SharedChains::read(store)?);
    let keys: Vec<_> = signers(store)?.into_iter().map(|(key, _)| key).collect();
    let verifier = SharedPrefixVerifier::new(store, &chains, &keys)?;
    let (mut cuts, mut until) = (BTreeMap::new(), Timestamp::MIN);
    let (mut removed, mut problems) = (0, Vec::new());
    for listed in due.iter().filter_map(|instance| chains.0.get(instance)) {
        match verifier.cut_before(listed, time)? {
            Ok(Some((boundary, latest))) => {
                removed += boundary.last.seq - listed.chain.pruned;
                until = until.max(latest);
                cuts.insert(listed.chain.instance.as_str(), boundary);
            }
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
    }
    if mode == PruneMode::DryRun {
        return Ok((removed, problems));
    }
    // These records expire too, so each pass repeats the earlier ones that are still needed.
    let boundaries = BTreeMap::from_iter(verifier.boundaries().chain(cuts.clone()));
    let by = &operator();
    let events = boundaries.iter().map(|(chain, PruneBoundary { last, next })| {
        let (through, head, next) = (last.seq, &last.hash, next.as_deref());
        Event::PruneShared(Prune { by, chain, through, head, next, segments: None, until })
    });
    let is_overtaken = store.atomically(|| {
        if chains.has_been_pruned(store)? {
            return Ok(true);
        }
        if !cuts.is_empty() {
            store.mark_shared_pruned(cuts.iter().map(|(chain, cut)| (*chain, cut.last.seq)))?;
            ChainWriter::new(paths, settings)?.write_chain(store, "audit prune", events)?;
        }
        Ok(false)
    })?;
    if is_overtaken {
        // Another pass was deleting what this one was reading.
        return Ok(Default::default());
    }
    store.delete_pruned_records()?;
    store.forget_pruned_chains(expired)?;
    Ok((removed, problems))
}
