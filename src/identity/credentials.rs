//! Every valid credential, and the [`Caller`] that each one stands for.
//!
//! The maps are persistent, so a new snapshot shares with the old one all that has not changed. A
//! caller is assembled when its credential is first used, so no change has to visit every token.

use std::sync::Arc;

use dashmap::DashMap;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use rpds::HashTrieMapSync;

use super::caller::{Actor, Caller, CredentialKey, Workload};
use super::compiled::{CompiledProfile, PolicyCredential, Profile};
use super::rights::CompiledAgent;
use crate::config::Policy;
use crate::limits::JobCounters;
use crate::policy::{ProxyAddresses, Rights, Tool};
use crate::store::{Delegation, Labels, Token};
use crate::sys::digest::Digest;

#[derive(Clone)]
pub(super) struct CredentialTable {
    /// Increases with every change that may affect an existing caller.
    pub generation: u64,
    pub policy: Arc<Policy>,
    pub from_policy: Arc<HashMap<CredentialKey, PolicyCredential>>,
    pub tokens: HashTrieMapSync<Digest, Token>,
    /// The counters of those `tokens` that have limits of their own.
    pub jobs: HashTrieMapSync<Digest, Arc<JobCounters>>,
    /// The profiles of `tokens` that fit the policy.
    pub profiles: HashTrieMapSync<Profile, Arc<CompiledProfile>>,
    /// Only the agents that are suspended or have grants.
    pub agents: HashTrieMapSync<String, CompiledAgent>,
    pub proxy_addresses: Arc<ProxyAddresses>,
    /// The callers that have been assembled under `policy`, in this generation or in others.
    pub callers: Arc<DashMap<CredentialKey, Arc<Caller>, RandomState>>,
}

impl CredentialTable {
    pub(super) fn contains(&self, key: &CredentialKey) -> bool {
        self.from_policy.contains_key(key) || self.token(key).is_some()
    }

    /// The caller that `key` stands for, without any grant that has expired. The credential itself
    /// may have expired.
    pub(super) fn caller(&self, key: &CredentialKey) -> Option<Arc<Caller>> {
        if let CredentialKey::Workload(workload) = key {
            return self.workload_caller(key, workload);
        }
        // Climb to the nearest credential that needs no parent, and then descend again.
        let (mut key, mut descendants) = (key.clone(), Vec::new());
        let mut caller = loop {
            if let Some(caller) = self.cached(&key) {
                break caller;
            }
            let Some(token) = self.token(&key) else {
                let PolicyCredential { id, profile, tool } = self.from_policy.get(&key)?;
                break self.cache(self.root_caller(key, Arc::clone(id), profile, *tool));
            };
            let Some(delegation) = &token.delegation else {
                break self.cache(self.token_caller(key, token)?);
            };
            // Only in a damaged store could a token be its own ancestor.
            if descendants.len() > self.tokens.size() {
                return None;
            }
            let parent_agent = delegation.actor.as_ref().unwrap_or(&token.agent);
            let parent_key = CredentialKey::from_stored(&delegation.parent_key, parent_agent)?;
            descendants.push((std::mem::replace(&mut key, parent_key), token, delegation));
        };
        for (key, token, delegation) in descendants.into_iter().rev() {
            caller = self.cache(match &delegation.actor {
                Some(actor) => self.acted_for(&caller, key, token, actor)?,
                None => self.sub_agent(&caller, key, token, delegation)?,
            });
        }
        Some(caller)
    }

    fn token(&self, key: &CredentialKey) -> Option<&Token> {
        match key {
            CredentialKey::Secret(digest) => self.tokens.get(digest),
            _ => None,
        }
    }

    fn cached(&self, key: &CredentialKey) -> Option<Arc<Caller>> {
        let caller = self.callers.get(key)?;
        let is_current = caller.generation == self.generation && !caller.has_expired_grant();
        is_current.then(|| Arc::clone(&caller))
    }

    fn cache(&self, caller: Caller) -> Arc<Caller> {
        let caller = Arc::new(caller);
        self.callers.insert(caller.key.clone(), Arc::clone(&caller));
        caller
    }

    /// This caller is not cached, because a workload can obtain any number of identity tokens.
    fn workload_caller(&self, key: &CredentialKey, workload: &Workload) -> Option<Arc<Caller>> {
        let Workload { id, agent, fingerprint, labels, expires, .. } = workload;
        let credential = self.from_policy.get(&CredentialKey::oidc(agent, fingerprint))?;
        let caller = self.root_caller(key.clone(), Arc::clone(id), &credential.profile, None);
        Some(Arc::new(Caller { labels: labels.clone(), expires: Some(*expires), ..caller }))
    }

    fn token_caller(&self, key: CredentialKey, token: &Token) -> Option<Caller> {
        if let Some(fingerprint) = &token.job.oidc {
            self.from_policy.get(&CredentialKey::oidc(&token.agent, fingerprint))?;
        }
        let profile = self.profiles.get(&Profile::of_token(token))?;
        let tool = token.tool.as_deref().map(str::parse).transpose().ok()?;
        let mut caller = self.root_caller(key, token.id.as_str().into(), profile, tool);
        if let Some(domains) = &token.job.domains {
            let list = self.policy.layers.definitions.read_delegated(domains).ok()?;
            caller.rights.job_domains = Some(Arc::new(list));
        }
        if token.job.limits.is_some() {
            caller.job = Some(Arc::clone(self.jobs.get(&token.digest.parse::<Digest>().ok()?)?));
        }
        Some(Caller { labels: token.labels.clone(), expires: token.expires, ..caller })
    }

    fn root_caller(
        &self,
        key: CredentialKey,
        id: Arc<str>,
        profile: &CompiledProfile,
        tool: Option<Tool>,
    ) -> Caller {
        let CompiledProfile { agent, session, effective, counters, budget } = profile;
        let state = self.agents.get(&**agent);
        let grants = state.into_iter().flat_map(|state| state.grants(session.as_deref()));
        let grants: Vec<_> = grants.cloned().collect();
        let rights = Rights {
            tool,
            suspended: state.is_some_and(|state| state.suspended),
            grants: grants.iter().map(|grant| Arc::clone(&grant.rules)).collect(),
            ..Rights::new(Arc::clone(effective), Arc::clone(&self.proxy_addresses))
        };
        Caller {
            root: key.clone(),
            key,
            id,
            agent: Arc::clone(agent),
            session: session.clone(),
            lineage: Vec::new(),
            actor: None,
            name: None,
            labels: Labels::default(),
            expires: None,
            rights,
            grants,
            counters: Arc::clone(counters),
            budget: budget.clone(),
            job: None,
            policy: Arc::clone(&self.policy),
            generation: self.generation,
        }
    }

    /// The token has its own agent's rights, for as long as `parent` may act for that agent.
    fn acted_for(
        &self,
        parent: &Caller,
        key: CredentialKey,
        token: &Token,
        actor: &str,
    ) -> Option<Caller> {
        if *parent.agent != *actor || !parent.acts_for().iter().any(|name| **name == *token.agent) {
            return None;
        }
        let mut caller = Caller {
            actor: Some(Actor {
                agent: Arc::clone(&parent.agent),
                credential: Arc::clone(&parent.id),
            }),
            root: parent.root.clone(),
            job: parent.job.clone(),
            expires: token.expires.into_iter().chain(parent.expires).min(),
            ..self.token_caller(key, token)?
        };
        caller.rights.suspended |= parent.rights.suspended;
        Some(caller)
    }

    /// A sub-agent is its parent with one more list to match.
    fn sub_agent(
        &self,
        parent: &Caller,
        key: CredentialKey,
        token: &Token,
        delegation: &Delegation,
    ) -> Option<Caller> {
        if *parent.agent != *token.agent {
            return None;
        }
        let compiled = self.callers.get(&key).and_then(|old| old.rights.delegated.last().cloned());
        let list = compiled.or_else(|| {
            self.policy.layers.definitions.read_delegated(&delegation.domains).ok().map(Arc::new)
        })?;
        let mut child = Caller {
            key,
            id: token.id.as_str().into(),
            name: delegation.name.as_deref().map(Arc::from),
            labels: token.labels.clone(),
            expires: token.expires.into_iter().chain(parent.expires).min(),
            ..parent.clone()
        };
        child.lineage.push(Arc::clone(&parent.id));
        child.rights.delegated.push(list);
        let is_parents = |name: &&String| {
            parent.lineage.is_empty() || parent.rights.delegated_services.contains(name)
        };
        child.rights.delegated_services =
            delegation.services.iter().filter(is_parents).cloned().collect();
        Some(child)
    }
}
