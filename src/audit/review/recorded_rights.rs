//! The rights that the credential in a record has under the present policy.

use std::sync::Arc;

use foldhash::HashMap;

use super::recorded::{self, RecordedRequest};
use crate::audit::read::{Field, Record};
use crate::config::Policy;
use crate::policy::{Denial, DenyReason, Detail, EffectivePolicy, Facts, Layer, Protocol};
use crate::policy::{Rights, Target, Tool};
use crate::store::Token;

/// What sets one of an agent's credentials apart from the others.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CredentialScope<'a> {
    pub session: Option<String>,
    pub tool: Option<Tool>,
    /// The token's own `tools` block.
    pub tools: Option<&'a str>,
}

/// The rights of one agent's credentials.
pub(crate) struct RecordedRights<'a> {
    policy: &'a Policy,
    agent: &'a str,
    /// The agent's rights outside any session.
    pub(super) agent_rights: Rights,
    tools_by_token: HashMap<&'a str, &'a str>,
    cache: HashMap<CredentialScope<'a>, Option<Rights>>,
}

impl<'a> RecordedRights<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        tokens: &'a [Token],
        agent: &'a str,
    ) -> anyhow::Result<Self> {
        let tools_by_token =
            tokens.iter().filter_map(|t| Some((t.id.as_str(), t.tools.as_deref()?))).collect();
        let agent_rights = policy.rights(agent, None)?;
        Ok(Self { policy, agent, agent_rights, tools_by_token, cache: HashMap::default() })
    }

    pub(super) fn scope_of(&self, decision: &Record) -> CredentialScope<'a> {
        let token = recorded::root_credential(decision);
        CredentialScope {
            session: decision.get(Field::Session).map(str::to_owned),
            tool: decision.get(Field::Tool).and_then(|tool| tool.parse().ok()),
            tools: token.and_then(|id| self.tools_by_token.get(&*id).copied()),
        }
    }

    /// Returns `None` if the session no longer exists, or the token's `tools` no longer load.
    pub(super) fn get(&mut self, scope: &CredentialScope<'a>) -> Option<Rights> {
        if !self.cache.contains_key(scope) {
            let with_agent =
                |effective| Rights { effective, tool: scope.tool, ..self.agent_rights.clone() };
            let rights = self.effective(scope).map(with_agent);
            self.cache.insert(scope.clone(), rights);
        }
        self.cache[scope].clone()
    }

    fn effective(&self, scope: &CredentialScope<'_>) -> Option<Arc<EffectivePolicy>> {
        let (layers, session) = (&self.policy.layers, scope.session.as_deref());
        match scope.tools {
            Some(tools) => layers.effective_with(self.agent, session, tools).ok(),
            None => layers.effective(self.agent, session).ok().cloned(),
        }
    }

    /// How the present policy would refuse the request that the policy refused in `decision`.
    /// Returns `None` if it would not, or if the refusal had another cause.
    pub(crate) fn current_denial(
        &mut self,
        decision: &Record,
        target: &Target,
    ) -> Option<(Rights, Denial)> {
        use DenyReason::*;
        let rights = self.get(&self.scope_of(decision))?;
        let recorded = recorded::denial(decision)?;
        let protocol = match (recorded.reason, recorded.detail) {
            // A sub-agent's list is not recorded, so the refusal is taken to stand.
            _ if recorded.layer == Some(Layer::Delegated) => return Some((rights, recorded)),
            (ProtocolNotAllowed, None | Some(Detail::UnreadableRequests)) => Some(&Protocol::Other),
            (
                DomainDenied | ToolNotAllowed | DomainNotListed | IpLiteral | PortNotAllowed
                | RequestNotAllowed | OperationNotAllowed | MetadataAddress | PrivateAddress,
                _,
            ) => None,
            _ => return None,
        };
        let addresses = recorded::addresses(decision, target, self.policy);
        let request = recorded::request(decision, &rights);
        let (request, addresses) =
            (request.as_ref().map(RecordedRequest::facts), Some(&addresses[..]));
        let scheme = recorded::scheme(decision, target, &rights);
        let facts = Facts { scheme, request, addresses, protocol, ..Facts::new(target) };
        let denial = rights.authorize(&facts).err().filter(|denial| !denial.needs_inspection())?;
        Some((rights, denial))
    }
}
