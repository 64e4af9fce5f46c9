//! Compiling what credentials have in common under one policy.

use std::sync::Arc;

use foldhash::HashMap;

use super::caller::CredentialKey;
use super::inputs::SnapshotInputs;
use super::static_credentials::StaticCredential;
use crate::limits::{AgentCounters, Budget, CounterRegistry};
use crate::policy::{EffectivePolicy, ModelService, ServiceKind, Tool};
use crate::steps;
use crate::store::Token;

/// The fields of an operator's token that decide its effective policy. Any number of tokens share
/// one profile, which is compiled once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Profile {
    agent: String,
    session: Option<String>,
    session_declared: bool,
    tools: Option<String>,
}

impl Profile {
    pub(super) fn of_token(token: &Token) -> Self {
        Self {
            agent: token.agent.clone(),
            session: token.session.clone(),
            session_declared: token.session_declared,
            tools: token.tools.clone(),
        }
    }

    fn of_agent(agent: &str) -> Self {
        Self { agent: agent.to_owned(), session: None, session_declared: false, tools: None }
    }
}

#[derive(Debug)]
pub(super) struct CompiledProfile {
    pub agent: Arc<str>,
    pub session: Option<Arc<str>>,
    pub effective: Arc<EffectivePolicy>,
    pub counters: Arc<AgentCounters>,
    pub budget: Option<Arc<Budget>>,
}

impl CompiledProfile {
    /// Returns `None` if the profile no longer fits the policy. It never falls back to a wider
    /// layer. The agent's bytes and tokens count against the profile's budgets from this call on.
    pub(super) fn compile(
        profile: &Profile,
        inputs: &SnapshotInputs,
        agent_counters: &CounterRegistry,
    ) -> Option<Arc<Self>> {
        steps::count(1);
        let (layers, raised_floor) = (&inputs.policy.layers, inputs.raised_floor.as_ref());
        let (agent, _) = layers.agent(&profile.agent).ok()?;
        let session = profile.session.as_deref();
        let declared = || layers.effective(agent, session).ok().cloned();
        let mut effective = match profile.tools.as_deref() {
            None => declared()?,
            Some(_) if profile.session_declared && declared().is_none() => return None,
            Some(tools) => layers.effective_under(agent, session, tools, raised_floor).ok()?,
        };
        if let Some(floor) = raised_floor {
            effective = Arc::new(effective.over(floor));
        }
        let counters = agent_counters.of(agent);
        let budget = effective.limits.budget_window().map(|length| counters.bytes.budget(length));
        for service in effective.services.items() {
            if let ServiceKind::Model(ModelService { limits: Some(limits), .. }) = &service.kind {
                counters.service(&service.name).tokens.budget(limits.per);
            }
        }
        let (agent, session) = (Arc::clone(agent), session.map(Arc::from));
        Some(Arc::new(Self { agent, session, effective, counters, budget }))
    }
}

/// A credential that the policy defines: an agent's port, a static secret or a certificate's name.
pub(super) struct PolicyCredential {
    pub id: Arc<str>,
    pub profile: Arc<CompiledProfile>,
    pub tool: Option<Tool>,
}

pub(super) fn policy_credentials(
    inputs: &SnapshotInputs,
    agent_counters: &CounterRegistry,
) -> HashMap<CredentialKey, PolicyCredential> {
    let ports = inputs.policy.layers.agents.iter().filter_map(|(agent, entry)| {
        let port = entry.port.as_ref()?;
        let id = format!("port:{}", port.address).into();
        Some((CredentialKey::Port(Arc::clone(agent)), id, agent, port.tool))
    });
    let others = inputs
        .credentials
        .iter()
        .map(|StaticCredential { id, agent, key }| (key.clone(), Arc::from(&**id), agent, None));
    let compiled = ports.chain(others).filter_map(|(key, id, agent, tool)| {
        let profile = CompiledProfile::compile(&Profile::of_agent(agent), inputs, agent_counters)?;
        Some((key, PolicyCredential { id, profile, tool }))
    });
    compiled.collect()
}
