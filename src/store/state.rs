//! Reading what authorization depends on, either whole or as far as it has changed.

use std::net::SocketAddr;

use foldhash::{HashMap, HashSet};

use super::changes::{ChangeKind, StoreChange};
use super::scope::StateScope;
use super::sql::Transaction;
use super::{ApprovalDecision, Grant, ReplicaStatus, Store, Token};

/// What authorization depends on, as of one revision.
#[derive(Debug, Default)]
pub(crate) struct StoredState {
    /// Live tokens, in any order.
    pub tokens: Vec<Token>,
    pub grants: Vec<Grant>,
    pub suspended: HashSet<String>,
    pub approval_decisions: HashMap<String, ApprovalDecision>,
    /// Where the running proxies listen.
    pub listeners: Vec<SocketAddr>,
    /// An operator has stopped the launch whose token is the root of the scope.
    pub is_run_stopped: bool,
}

#[derive(Debug)]
pub(crate) enum StoreUpdate {
    /// Replaces everything that was read before.
    Full(StoredState),
    /// Replaces what was read for `changed`. Whatever `current` lacks has ended.
    Partial { changed: ChangedKeys, current: StoredState },
}

impl StoreUpdate {
    pub(crate) fn has_suspension(&self) -> bool {
        !self.state().suspended.is_empty()
    }

    pub(crate) fn stops_run(&self) -> bool {
        self.state().is_run_stopped
    }

    fn state(&self) -> &StoredState {
        let (Self::Full(state) | Self::Partial { current: state, .. }) = self;
        state
    }
}

#[derive(Debug, Default)]
pub(crate) struct ChangedKeys {
    pub token_digests: HashSet<String>,
    /// The agents whose grants or suspension changed.
    pub agents: HashSet<String>,
    pub approvals: HashSet<String>,
    pub listeners: bool,
}

impl Store {
    /// One agent's state, without any token.
    pub(crate) fn read_agent(&self, agent: &str) -> anyhow::Result<StoredState> {
        self.read_all(&StateScope::Agent { agent: agent.to_owned(), root: None })
    }

    pub(super) fn read_all(&self, scope: &StateScope) -> anyhow::Result<StoredState> {
        self.transaction(Transaction::Snapshot, || {
            let mut state = StoredState::default();
            match scope {
                StateScope::All | StateScope::Actor { .. } => {
                    state.tokens = self.live_tokens_by_page()?;
                    state.tokens.retain(|token| scope.has_token(token));
                    (state.grants, state.suspended) = (self.live_grants()?, self.suspended()?);
                }
                StateScope::Agent { agent, root } => {
                    if let Some(root) = root {
                        state.tokens = self.live_sub_agents(agent, root)?;
                    }
                    self.read_agents_into(&mut state, [agent])?;
                }
            }
            if let Some(root) = scope.root() {
                state.is_run_stopped = self.is_run_stopped(root)?;
            }
            state.approval_decisions = self.approval_decisions(scope.agent())?;
            state.listeners = self.listeners()?;
            Ok(state)
        })
    }

    /// Reads the rows that `changes` refer to.
    pub(super) fn read_changed(
        &self,
        changes: &[StoreChange],
        scope: &StateScope,
    ) -> anyhow::Result<StoreUpdate> {
        let mut changed = ChangedKeys::default();
        for StoreChange { kind, agent, subject, .. } in changes {
            match kind {
                ChangeKind::Token => changed.token_digests.extend([subject.clone()]),
                ChangeKind::Grant | ChangeKind::Suspension => {
                    changed.agents.extend([agent.clone()])
                }
                ChangeKind::Approval => changed.approvals.extend([subject.clone()]),
                ChangeKind::Replica => changed.listeners = true,
                ChangeKind::Start | ChangeKind::Revocation | ChangeKind::Restore => {}
            }
        }
        let mut current = StoredState {
            tokens: self.live_tokens_by_digest(&changed.token_digests)?,
            approval_decisions: self.approval_decisions_by_id(&changed.approvals)?,
            ..StoredState::default()
        };
        current.tokens.retain(|token| scope.has_token(token));
        if let Some(root) = scope.root() {
            current.is_run_stopped =
                changed.token_digests.contains(root) && self.is_run_stopped(root)?;
        }
        self.read_agents_into(&mut current, &changed.agents)?;
        if changed.listeners {
            current.listeners = self.listeners()?;
        }
        Ok(StoreUpdate::Partial { changed, current })
    }

    fn read_agents_into<'a>(
        &self,
        state: &mut StoredState,
        agents: impl IntoIterator<Item = &'a String> + Copy,
    ) -> anyhow::Result<()> {
        state.grants = self.live_grants_of(agents)?;
        state.suspended = self.suspended_among(agents)?;
        Ok(())
    }

    fn listeners(&self) -> anyhow::Result<Vec<SocketAddr>> {
        Ok(self.replica_statuses()?.iter().flat_map(ReplicaStatus::sockets).collect())
    }
}
