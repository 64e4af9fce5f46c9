//! The policy as it applies to one credential.

use std::sync::Arc;

use strum::VariantArray;

use super::effective::EffectivePolicy;
use super::layer_config::{Mode, Tool};
use super::layered::{Layer, LayeredList};
use super::proxy_addresses::ProxyAddresses;
use super::request_rule::RequestRule;
use super::rule_set::RuleSet;
use super::run::Home;
use super::secret::SecretRule;
use super::service::definition::{Account, Service};
use super::target::Target;

/// Everything that decides where one credential may go.
#[derive(Clone, Debug)]
pub struct Rights {
    pub(crate) effective: Arc<EffectivePolicy>,
    pub(crate) proxy_addresses: Arc<ProxyAddresses>,
    /// The one tool that the credential is bound to.
    pub(crate) tool: Option<Tool>,
    pub(crate) suspended: bool,
    pub(crate) grants: Vec<Arc<RuleSet>>,
    /// The `allowedDomains` of a minted token, which also binds its sub-agents. Unlike a sub-agent,
    /// such a token keeps its agent's secrets and keys.
    pub(crate) job_domains: Option<Arc<RuleSet>>,
    /// For a sub-agent, the domain list of each delegation above it. A request must match them all.
    pub(crate) delegated: Vec<Arc<RuleSet>>,
    /// For a sub-agent, the services whose hosts and keys it was given.
    pub(crate) delegated_services: Vec<String>,
}

impl Rights {
    pub(crate) fn new(
        effective: Arc<EffectivePolicy>,
        proxy_addresses: Arc<ProxyAddresses>,
    ) -> Self {
        let (grants, delegated, delegated_services) = Default::default();
        Self {
            effective,
            proxy_addresses,
            tool: None,
            suspended: false,
            grants,
            job_domains: None,
            delegated,
            delegated_services,
        }
    }

    /// Whether both are made of the very same parts, and therefore decide every request alike.
    pub(crate) fn is_identical_to(&self, other: &Self) -> bool {
        let Self {
            effective,
            proxy_addresses,
            tool,
            suspended,
            grants,
            job_domains,
            delegated,
            delegated_services,
        } = self;
        let are_identical = |own: &[Arc<RuleSet>], other: &[Arc<RuleSet>]| {
            own.iter().map(Arc::as_ptr).eq(other.iter().map(Arc::as_ptr))
        };
        Arc::ptr_eq(effective, &other.effective)
            && Arc::ptr_eq(proxy_addresses, &other.proxy_addresses)
            && (*tool, *suspended) == (other.tool, other.suspended)
            && are_identical(grants, &other.grants)
            && are_identical(job_domains.as_slice(), other.job_domains.as_slice())
            && are_identical(delegated, &other.delegated)
            && *delegated_services == other.delegated_services
    }

    /// The network tools that this credential may use.
    pub(crate) fn network_tools(&self) -> impl Iterator<Item = Tool> {
        let is_usable = |&tool: &Tool| {
            self.tool.is_none_or(|bound| bound == tool) && self.effective.domains(tool).is_some()
        };
        Tool::VARIANTS.iter().copied().filter(is_usable)
    }

    /// A tool that is not enabled, although this agent's own list for the tool holds `target`.
    /// A tool that a higher layer disabled does not count.
    pub(crate) fn idle_tool_for(&self, target: &Target) -> Option<Tool> {
        let effective = &self.effective;
        let lists_target = |(layer, set): &(Layer, Arc<RuleSet>)| {
            *layer >= effective.tools.layer().max(Layer::Agent) && set.find(target).is_some()
        };
        Tool::VARIANTS.iter().copied().find(|&tool| {
            self.tool.is_none_or(|bound| bound == tool)
                && !effective.has_tool(tool)
                && effective.list_of(tool).is_some_and(|list| list.parts.iter().any(lists_target))
        })
    }

    pub(in crate::policy) fn tool_lists(&self) -> impl Iterator<Item = &LayeredList<RuleSet>> {
        self.network_tools().filter_map(|tool| self.effective.domains(tool))
    }

    /// Every allow list that applies. An unset list allows any name.
    pub(crate) fn lists(&self) -> impl Iterator<Item = &LayeredList<RuleSet>> {
        let of_runtime = [&self.effective.service_domains, &self.effective.service_hosts];
        self.tool_lists()
            .chain(of_runtime.into_iter().filter(|list| list.is_set() && self.tool.is_none()))
    }

    /// The services that this credential may use. One that is bound to a tool has none.
    pub(crate) fn services(&self) -> impl Iterator<Item = &Arc<Service>> {
        self.effective.services.items().filter(|_| self.tool.is_none())
    }

    /// The service for which only operations may reach `target`, even if this credential has lost it.
    pub(crate) fn restricting_service(&self, target: &Target) -> Option<&Arc<Service>> {
        let mut services =
            self.effective.services.items().chain(&self.effective.inherited_services);
        services.find(|service| service.restricts(target))
    }

    /// Whether this credential may use the account of `service`, which is one of its services.
    pub(crate) fn has_key_of(&self, service: &Service) -> bool {
        self.delegated.is_empty() || self.was_given(service)
    }

    pub(in crate::policy) fn was_given(&self, service: &Service) -> bool {
        self.delegated_services.iter().any(|name| *name == *service.name)
    }

    /// The secrets whose values this credential's requests may need.
    pub(crate) fn needed_secrets(&self) -> impl Iterator<Item = &Arc<SecretRule>> {
        let with_key = self
            .services()
            .filter(|service| service.account == Account::Key && self.has_key_of(service));
        self.secrets().chain(with_key.map(|service| &service.key))
    }

    /// The variables that `egret run` sets for the services, each with its placeholder.
    pub(crate) fn service_placeholders(&self) -> impl Iterator<Item = (String, String)> {
        let pinned = self.services().filter(|service| service.account != Account::Agent);
        pinned.flat_map(|service| service.key.placeholders())
    }

    /// A sub-agent, and a token with its own `tools`, must not write what a later run with more rights reads.
    pub(crate) fn has_persistent_home(&self) -> bool {
        self.effective.run.home.value == Home::Persistent && !self.is_narrowed()
    }

    /// Whether this is a sub-agent, or a token with its own `tools` or list. None of them shares anything with the host.
    pub(crate) fn is_narrowed(&self) -> bool {
        self.own_lists().next().is_some() || self.effective.token_tools.is_some()
    }

    /// The lists of this credential and of those above it, topmost first. A request must match them all.
    pub(crate) fn own_lists(&self) -> impl DoubleEndedIterator<Item = &Arc<RuleSet>> {
        self.job_domains.iter().chain(&self.delegated)
    }

    pub(crate) fn reaches_any_name(&self) -> bool {
        self.lists().any(|list| !list.is_set() || list.matches_everything())
    }

    /// Whether the proxy must see the requests to `target`: for a rule, a secret or the log.
    pub(crate) fn should_intercept(&self, target: &Target) -> bool {
        self.request_rules(target).next().is_some()
            || self.effective.intercepted.find(target).is_some()
            || self.secrets_for(target).next().is_some()
            || self.is_pinned(target)
            || self.restricting_service(target).is_some()
            || self.intercepts_for_assets(target)
    }

    /// Whether [`Self::should_intercept`] is true for any target, or a block page may be shown.
    pub(crate) fn intercepts_any(&self) -> bool {
        self.effective.request_rules.items().next().is_some()
            || self.effective.intercepted.parts.iter().any(|(_, set)| set.rules().next().is_some())
            || self.agent_secrets().next().is_some()
            || !self.effective.inherited_exclusive.is_empty()
            || self.loads_linked_assets()
            || self.shows_block_page()
            || self
                .effective
                .services
                .items()
                .chain(&self.effective.inherited_services)
                .next()
                .is_some()
    }

    /// Whether requests to `target` may carry no credential but the policy's own.
    pub(crate) fn is_pinned(&self, target: &Target) -> bool {
        let mut secrets = self.agent_secrets().chain(&self.effective.inherited_exclusive);
        secrets.any(|secret| secret.exclusive && secret.domains.find(target).is_some())
    }

    /// The request rules that cover `target`, lowest layer first.
    pub(crate) fn request_rules(
        &self,
        target: &Target,
    ) -> impl Iterator<Item = (Layer, &RequestRule)> {
        let parts = self.effective.request_rules.parts.iter();
        let rules = parts.flat_map(|(layer, rules)| rules.iter().map(|rule| (*layer, rule)));
        rules.filter(|(_, rule)| rule.domains.find(target).is_some())
    }

    /// The secrets that are injected for this credential, highest layer first. A sub-agent has none.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Arc<SecretRule>> {
        self.agent_secrets().filter(|_| self.delegated.is_empty())
    }

    /// The agent's secrets, highest layer first. The restrictions that come with a secret bind a
    /// sub-agent too, although the sub-agent is not given the secret.
    fn agent_secrets(&self) -> impl Iterator<Item = &Arc<SecretRule>> {
        self.effective.secrets.parts.iter().rev().flat_map(|(_, secrets)| secrets.iter())
    }

    /// Those of the agent's secrets whose domains match `target`.
    pub(crate) fn secrets_for(&self, target: &Target) -> impl Iterator<Item = &Arc<SecretRule>> {
        self.agent_secrets().filter(|secret| secret.domains.find(target).is_some())
    }
}

/// The settings of the browser tool.
impl Rights {
    pub(crate) fn loads_linked_assets(&self) -> bool {
        self.effective.browsing.linked_assets.value && self.has_browser()
    }

    pub(crate) fn shows_block_page(&self) -> bool {
        self.effective.browsing.block_page.value && self.has_browser()
    }

    pub(crate) fn has_browser(&self) -> bool {
        self.tool.is_none_or(|bound| bound == Tool::Browser)
            && self.effective.has_tool(Tool::Browser)
    }

    /// Whether the pages of `target` are read for their assets. An agent can write to a service, so a
    /// service's pages are not.
    pub(in crate::policy) fn pages_link_assets(&self, target: &Target) -> bool {
        let is_granted = || self.grants.iter().any(|rules| rules.find(target).is_some());
        self.loads_linked_assets()
            && (self.effective.browser.find(target).is_some() || is_granted())
            && self.restricting_service(target).is_none()
    }

    /// In the mode `report` every host is intercepted, so that the log shows what each page asks of it.
    fn intercepts_for_assets(&self, target: &Target) -> bool {
        self.pages_link_assets(target)
            || self.loads_linked_assets() && self.effective.mode.value == Mode::Report
    }
}
