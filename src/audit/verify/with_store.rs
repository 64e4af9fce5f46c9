//! Verifies this machine's files and the shared log, each against what the store knows of them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use foldhash::HashSet;

use super::shared::{SharedChains, verify_shared};
use super::{Anchor, VerifyReport, verify};
use crate::audit::key::PublicKey;
use crate::audit::read::{LogFile, LogFiles};
use crate::store::Store;

/// Retention cannot be paused on other machines, so a failure that it may have caused is checked
/// again.
const ATTEMPTS: usize = 3;

pub(crate) struct TrustedKeys {
    /// A chain that one of these signs is expected in the files, unless it is in the shared log.
    pub files: Vec<PublicKey>,
    pub shared: Vec<PublicKey>,
}

/// The public keys of the chains in the store, each with a machine that has used it.
pub(crate) fn signers(store: &Store) -> anyhow::Result<Vec<(PublicKey, String)>> {
    let known = store.chains()?.into_iter().map(|chain| (chain.signer, chain.machine));
    let shared = store.shared_chains()?.into_iter().map(|chain| (chain.signer, chain.machine));
    let signers = BTreeMap::from_iter(shared.chain(known)).into_iter();
    Ok(signers.filter_map(|(key, machine)| Some((key.parse().ok()?, machine))).collect())
}

/// Also returns the number of chains that are in neither place, and that other keys sign.
pub(crate) fn verify_with_store(
    log_files: &LogFiles,
    store: &Store,
    keys: &TrustedKeys,
    saved_heads: &[Anchor],
) -> anyhow::Result<(VerifyReport, usize)> {
    let mut attempt = 1;
    loop {
        let (known, shared) = (store.chains()?, SharedChains::read(store)?);
        let files = log_files.list()?;
        let in_files: HashSet<_> = files.iter().filter_map(LogFile::instance).collect();
        let is_shared = |anchor: &Anchor| {
            shared.get(&anchor.instance).is_some_and(|chain| chain.holds(anchor.head.seq))
        };
        let (mut for_files, mut for_shared, mut elsewhere) = (Vec::new(), Vec::new(), 0);
        for chain in known {
            let is_own = !store.has_shared_log()
                || chain.signer.parse().is_ok_and(|signer| keys.files.contains(&signer));
            let is_unshared = shared.get(&chain.instance).is_none();
            let anchor = Anchor::from(chain);
            for_shared.extend(is_shared(&anchor).then(|| anchor.clone()));
            if in_files.contains(&anchor.instance) || is_own && is_unshared {
                for_files.push(anchor);
            } else {
                elsewhere += usize::from(is_unshared);
            }
        }
        for anchor in saved_heads {
            let is_for_files = in_files.contains(&anchor.instance) || shared.0.is_empty();
            for_files.extend(is_for_files.then(|| anchor.clone()));
            for_shared.extend((is_shared(anchor) || !is_for_files).then(|| anchor.clone()));
        }
        let mut report = verify(log_files, &keys.files, for_files)?;
        if !shared.0.is_empty() {
            let more = verify_shared(store, &shared, &keys.shared, for_shared)?;
            if !more.ok && attempt < ATTEMPTS && shared.has_been_pruned(store)? {
                attempt += 1;
                continue;
            }
            report.add_shared(more);
        }
        return Ok((report, elsewhere));
    }
}

impl VerifyReport {
    /// A record that is both in a file and in the shared log counts once.
    fn add_shared(&mut self, shared: Self) {
        let by_instance = self.heads.drain(..).map(|head| (head.instance.clone(), head));
        let mut heads = BTreeMap::from_iter(by_instance);
        self.records += shared.records;
        for head in shared.heads {
            match heads.entry(head.instance.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(head)),
                Entry::Occupied(mut entry) => {
                    let own = entry.get_mut();
                    let [start, other_start] =
                        [&*own, &head].map(|h| h.seq.saturating_sub(h.records));
                    self.records -= own.seq.min(head.seq).saturating_sub(start.max(other_start));
                    if head.seq > own.seq {
                        *own = head;
                    }
                }
            }
        }
        self.heads = heads.into_values().collect();
        self.heads.sort_by_key(|head| head.ts);
        self.unsigned = self.heads.iter().map(|head| head.unsigned).sum();
        (self.chains, self.shared) = (self.heads.len(), Some(shared.records));
        self.ok &= shared.ok;
        self.problem_count += shared.problem_count;
        self.problems.extend(shared.problems);
        self.notes.extend(shared.notes);
    }
}
