//! Follows the store's change log for one process, and notices when the store has been restored
//! from a backup.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::Store;
use super::changes::{ChangeKind, ChangePosition, RETAINED_REVISIONS, StoreChange};
use super::scope::StateScope;
use super::sql::Transaction;
use super::state::StoreUpdate;

/// A process remembers this many of the latest revocations.
const MAX_REVOCATIONS: usize = 100_000;

pub(crate) struct Follower {
    scope: StateScope,
    /// The latest entry at the last read.
    position: Option<ChangePosition>,
    /// The latest permanent entry in `scope`. A store that has this entry has lost no revocation
    /// and no suspension.
    last_permanent: Option<ChangePosition>,
    needs_full_read: bool,
    /// The ids of revoked tokens, grants and API keys, oldest first.
    revoked: VecDeque<String>,
    suspended: HashSet<String>,
}

#[expect(clippy::large_enum_variant, reason = "one value exists at a time, and it is never stored")]
pub(crate) enum Polled {
    Unchanged,
    Changed(StoreUpdate),
    /// The store had lost changes that this process had read. The next poll reads everything.
    Restored(RestoreReport),
}

/// What a process did about a restored store.
#[derive(Debug)]
pub(crate) struct RestoreReport {
    /// The revision that the process had read, and the revision at which it found the store.
    pub known_revision: i64,
    pub found_revision: i64,
    /// The ids of the tokens, grants and API keys that were revoked again.
    pub revoked: Vec<String>,
    /// The agents that were suspended again.
    pub suspended: Vec<String>,
}

/// One consistent read of the store.
struct StoreRead {
    latest: ChangePosition,
    changes: Vec<StoreChange>,
    update: StoreUpdate,
}

impl Follower {
    /// The first poll reads everything in `scope`.
    pub(crate) fn new(scope: StateScope) -> Self {
        Self {
            scope,
            position: None,
            last_permanent: None,
            needs_full_read: true,
            revoked: VecDeque::new(),
            suspended: HashSet::default(),
        }
    }

    pub(crate) fn scope(&self) -> &StateScope {
        &self.scope
    }

    /// Makes the next successful poll read everything.
    pub(crate) fn request_full_read(&mut self) {
        self.needs_full_read = true;
    }

    pub(crate) fn poll(&mut self, store: &Store) -> anyhow::Result<Polled> {
        // An error may come from a restore in progress, during which changes are not logged.
        self.try_poll(store).inspect_err(|_| self.request_full_read())
    }

    fn try_poll(&mut self, store: &Store) -> anyhow::Result<Polled> {
        if !self.needs_full_read && self.position == Some(store.latest_position()?) {
            return Ok(Polled::Unchanged);
        }
        Ok(match store.transaction(Transaction::Snapshot, || self.read(store))? {
            Some(reading) => Polled::Changed(self.advance(reading)),
            None => Polled::Restored(self.repair(store)?),
        })
    }

    /// Returns `None` if the store's history does not continue the history that was read before.
    fn read(&self, store: &Store) -> anyhow::Result<Option<StoreRead>> {
        let latest = store.latest_position()?;
        store.db.check_complete()?;
        let retained =
            self.position.filter(|known| latest.revision - known.revision < RETAINED_REVISIONS);
        if let Some(known) = retained.or(self.last_permanent)
            && !store.has_position(known)?
        {
            return Ok(None);
        }
        let after = self.position.map_or(0, |known| known.revision);
        Ok(Some(if retained.is_some() && !self.needs_full_read {
            let changes = store.changes_after(after, &self.scope)?;
            StoreRead { latest, update: store.read_changed(&changes, &self.scope)?, changes }
        } else {
            let changes = store.permanent_changes_after(after, &self.scope, MAX_REVOCATIONS)?;
            StoreRead { latest, update: StoreUpdate::Full(store.read_all(&self.scope)?), changes }
        }))
    }

    fn advance(&mut self, StoreRead { latest, changes, update }: StoreRead) -> StoreUpdate {
        (self.position, self.needs_full_read) = (Some(latest), false);
        for change in changes.into_iter().filter(|change| change.kind.is_permanent()) {
            self.last_permanent = Some(change.position);
            if change.kind == ChangeKind::Revocation {
                self.revoked.push_back(change.subject);
            }
        }
        self.revoked.drain(..self.revoked.len().saturating_sub(MAX_REVOCATIONS));
        match &update {
            StoreUpdate::Full(state) => self.suspended.clone_from(&state.suspended),
            StoreUpdate::Partial { changed, current } => {
                for agent in &changed.agents {
                    self.suspended.remove(agent);
                }
                self.suspended.extend(current.suspended.iter().cloned());
            }
        }
        update
    }

    /// Repeats in the store every revocation and suspension that this process knows of, so that
    /// they also bind processes that start later. Until this succeeds, nothing is read from the
    /// restored store.
    fn repair(&mut self, store: &Store) -> anyhow::Result<RestoreReport> {
        let (restore, latest, logged) = store.atomically(|| {
            let found_revision = store.latest_position()?.revision;
            let mut revoked = store.revoke_tokens_by_id(&self.revoked)?;
            revoked.extend(store.revoke_grants_by_id(&self.revoked)?.into_iter().map(|g| g.id));
            revoked.extend(store.revoke_api_keys(&self.revoked)?.into_iter().map(|key| key.id));
            let mut suspended = Vec::new();
            for agent in &self.suspended {
                if store.suspend(agent)? {
                    suspended.push(agent.clone());
                }
            }
            suspended.sort();
            // With this entry, a later backup of the old history is also seen to differ.
            store.log_change(ChangeKind::Restore, "", "")?;
            let known_revision = self.position.map_or(0, |known| known.revision);
            let restore = RestoreReport { known_revision, found_revision, revoked, suspended };
            let logged = store.permanent_changes_after(0, &self.scope, MAX_REVOCATIONS)?;
            Ok((restore, store.latest_position()?, logged))
        })?;
        // The new history may hold revocations that this process has not read.
        let known: HashSet<_> = self.revoked.iter().cloned().collect();
        let revoked = logged.into_iter().filter(|change| change.kind == ChangeKind::Revocation);
        self.revoked.extend(revoked.map(|change| change.subject).filter(|id| !known.contains(id)));
        (self.position, self.last_permanent) = (Some(latest), Some(latest));
        self.request_full_read();
        Ok(restore)
    }
}

#[cfg(test)]
mod tests;
