//! Building each [`Snapshot`] from the previous one. A change in the store costs its own size. A
//! change of policy compiles each profile and each grant again, and visits no token.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use rpds::HashTrieMapSync;

use super::caller::CredentialKey;
use super::compiled::{CompiledProfile, Profile, policy_credentials};
use super::credentials::CredentialTable;
use super::inputs::SnapshotInputs;
use super::rights::{CompiledAgent, proxy_addresses};
use super::snapshot::Snapshot;
use crate::limits::CounterRegistry;
use crate::steps;
use crate::store::{ApprovalDecision, ChangedKeys, Grant, StoreUpdate, StoredState, Token};
use crate::sys::digest::Digest;

/// What an update from the store means for requests that are in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Applied {
    /// At most, tokens were added, or were removed after they had expired.
    AffectsNoRequest,
    /// Open exchanges and held requests must look at the new snapshot.
    MayAffectRequests,
}

pub(crate) struct SnapshotBuilder {
    inputs: SnapshotInputs,
    agent_counters: Arc<CounterRegistry>,
    credentials: CredentialTable,
    approval_decisions: HashTrieMapSync<String, ApprovalDecision>,
    /// The tokens that have a lifetime, in order of expiry.
    expiries: BTreeSet<(Timestamp, Digest)>,
    /// The number of tokens that have each profile.
    profile_counts: HashMap<Profile, usize>,
    agents: HashMap<String, StoredAgent>,
    listeners: Vec<SocketAddr>,
}

#[derive(Default)]
struct StoredAgent {
    suspended: bool,
    grants: Vec<Grant>,
}

impl SnapshotBuilder {
    /// Starts with nothing from the store.
    pub(crate) fn new(inputs: SnapshotInputs, agent_counters: Arc<CounterRegistry>) -> Self {
        let credentials = CredentialTable {
            generation: 0,
            policy: Arc::clone(&inputs.policy),
            from_policy: Arc::default(),
            tokens: HashTrieMapSync::default(),
            jobs: HashTrieMapSync::default(),
            profiles: HashTrieMapSync::default(),
            agents: HashTrieMapSync::default(),
            proxy_addresses: Arc::default(),
            callers: Arc::default(),
        };
        let mut builder = Self {
            inputs,
            agent_counters,
            credentials,
            approval_decisions: HashTrieMapSync::default(),
            expiries: BTreeSet::new(),
            profile_counts: HashMap::default(),
            agents: HashMap::default(),
            listeners: Vec::new(),
        };
        builder.change_inputs(|_| {});
        builder
    }

    pub(crate) fn inputs(&self) -> &SnapshotInputs {
        &self.inputs
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            generation: self.credentials.generation,
            policy: Arc::clone(&self.inputs.policy),
            vault: Arc::clone(&self.inputs.vault),
            approval_decisions: self.approval_decisions.clone(),
            credentials: self.credentials.clone(),
        }
    }

    pub(crate) fn change_inputs(&mut self, change: impl FnOnce(&mut SnapshotInputs)) {
        change(&mut self.inputs);
        let Self { inputs, agent_counters, credentials, .. } = self;
        credentials.generation += 1;
        credentials.policy = Arc::clone(&inputs.policy);
        credentials.callers = Arc::default();
        credentials.from_policy = Arc::new(policy_credentials(inputs, agent_counters));
        let profiles = self.profile_counts.keys().filter_map(|profile| {
            Some((profile.clone(), CompiledProfile::compile(profile, inputs, agent_counters)?))
        });
        credentials.profiles = profiles.collect();
        let agents = self.agents.iter().map(|(name, agent)| (name.clone(), agent.compile(inputs)));
        credentials.agents = agents.collect();
        self.compile_proxy_addresses();
    }

    pub(crate) fn apply(&mut self, update: StoreUpdate) -> Applied {
        if update.stops_run() {
            self.inputs.local_tokens.clear();
        }
        match update {
            StoreUpdate::Full(state) => {
                self.replace_all(state);
                Applied::MayAffectRequests
            }
            StoreUpdate::Partial { changed, current } => self.replace_changed(&changed, current),
        }
    }

    fn replace_all(&mut self, mut state: StoredState) {
        let credentials = &mut self.credentials;
        credentials.generation += 1;
        (credentials.tokens, credentials.profiles, credentials.agents) = Default::default();
        credentials.jobs = HashTrieMapSync::default();
        credentials.callers = Arc::default();
        (self.expiries, self.profile_counts, self.agents) = Default::default();
        self.approval_decisions = HashTrieMapSync::default();
        state.tokens.extend(self.inputs.local_tokens.iter().cloned());
        self.listeners = std::mem::take(&mut state.listeners);
        self.compile_proxy_addresses();
        self.insert(state);
    }

    fn replace_changed(&mut self, changed: &ChangedKeys, mut current: StoredState) -> Applied {
        let now = Timestamp::now();
        // Every decision compares the expiry itself, so this only frees memory.
        while let Some(&(expires, digest)) = self.expiries.first()
            && expires <= now
        {
            self.remove_token(digest);
        }
        let mut affects_callers = !changed.agents.is_empty();
        for digest in changed.token_digests.iter().filter_map(|digest| digest.parse().ok()) {
            affects_callers |= self.remove_token(digest);
        }
        for agent in &changed.agents {
            self.agents.remove(agent);
            self.credentials.agents.remove_mut(agent);
        }
        for id in &changed.approvals {
            self.approval_decisions.remove_mut(id);
        }
        if changed.listeners && current.listeners != self.listeners {
            self.listeners = std::mem::take(&mut current.listeners);
            self.compile_proxy_addresses();
            affects_callers = true;
        }
        let has_decisions = !current.approval_decisions.is_empty();
        self.insert(current);
        self.credentials.generation += u64::from(affects_callers);
        if affects_callers || has_decisions {
            Applied::MayAffectRequests
        } else {
            Applied::AffectsNoRequest
        }
    }

    /// Adds tokens, agents and decisions that the builder does not have.
    fn insert(&mut self, state: StoredState) {
        state.tokens.into_iter().for_each(|token| self.insert_token(token));
        let mut agents = HashMap::<_, StoredAgent>::default();
        for agent in state.suspended {
            agents.entry(agent).or_default().suspended = true;
        }
        for grant in state.grants {
            agents.entry(grant.agent.clone()).or_default().grants.push(grant);
        }
        for (name, agent) in agents {
            self.credentials.agents.insert_mut(name.clone(), agent.compile(&self.inputs));
            self.agents.insert(name, agent);
        }
        for (id, decision) in state.approval_decisions {
            self.approval_decisions.insert_mut(id, decision);
        }
    }

    fn insert_token(&mut self, token: Token) {
        steps::count(1);
        let Ok(digest) = token.digest.parse() else { return };
        self.remove_token(digest);
        self.expiries.extend(token.expires.map(|expires| (expires, digest)));
        if !token.is_sub_agent() {
            let profile = Profile::of_token(&token);
            if !self.profile_counts.contains_key(&profile)
                && let Some(compiled) =
                    CompiledProfile::compile(&profile, &self.inputs, &self.agent_counters)
            {
                self.credentials.profiles.insert_mut(profile.clone(), compiled);
            }
            *self.profile_counts.entry(profile).or_default() += 1;
        }
        // The budget is followed from now on, so that its total is known by the job's first request here.
        if let Some(limits) = &token.job.limits {
            self.credentials
                .jobs
                .insert_mut(digest, self.agent_counters.of_job(&token.id, **limits));
        }
        self.credentials.tokens.insert_mut(digest, token);
    }

    /// Returns whether there was such a token.
    fn remove_token(&mut self, digest: Digest) -> bool {
        let credentials = &mut self.credentials;
        let Some(token) = credentials.tokens.get(&digest) else { return false };
        if let Some(expires) = token.expires {
            self.expiries.remove(&(expires, digest));
        }
        if !token.is_sub_agent()
            && let Entry::Occupied(mut count) = self.profile_counts.entry(Profile::of_token(token))
        {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                credentials.profiles.remove_mut(&count.remove_entry().0);
            }
        }
        credentials.callers.remove(&CredentialKey::Secret(digest));
        credentials.jobs.remove_mut(&digest);
        credentials.tokens.remove_mut(&digest)
    }

    fn compile_proxy_addresses(&mut self) {
        let SnapshotInputs { policy, bound, local_addresses, .. } = &self.inputs;
        self.credentials.proxy_addresses =
            proxy_addresses(policy, bound, &self.listeners, local_addresses);
    }
}

impl StoredAgent {
    fn compile(&self, inputs: &SnapshotInputs) -> CompiledAgent {
        let raised_floor = inputs.raised_floor.as_ref();
        CompiledAgent::compile(&inputs.policy, raised_floor, self.suspended, &self.grants)
    }
}

#[cfg(test)]
mod tests;
