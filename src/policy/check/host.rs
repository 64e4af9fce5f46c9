//! The check of a host and port against the domain lists. It runs before any look-up.

use crate::policy::model::address;
use crate::policy::model::detail::Detail;
use crate::policy::model::effective::EffectivePolicy;
use crate::policy::model::layer_config::{Mode, SandboxLevel};
use crate::policy::model::layered::{Layer, LayeredList};
use crate::policy::model::rights::Rights;
use crate::policy::model::rule::{Pattern, Rule};
use crate::policy::model::rule_set::RuleSet;
use crate::policy::model::target::{Host, Target};
use crate::policy::model::verdict::{AllowReason, Denial, DenyReason, HostMatch};

/// The host name of the agent API, which the proxy itself serves on port 80.
pub(crate) const AGENT_API_HOST: &str = "egret.internal";

/// Whether a person has approved the host for this one request or tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Approval {
    NotAsked,
    Given,
}

/// Proof that a host passed this check, and may be looked up. Only this file can create one.
#[derive(Debug)]
pub(crate) struct AllowedName(Host);

impl AllowedName {
    pub(crate) fn host(&self) -> &Host {
        &self.0
    }
}

impl Rights {
    pub(in crate::policy) fn check_host(
        &self,
        target: &Target,
        approval: Approval,
        linked_from: Option<&Target>,
    ) -> Result<(AllowedName, HostMatch), Denial> {
        let matched = match self.match_host(target, linked_from) {
            Err(denial) if denial.askable && approval == Approval::Given => {
                HostMatch::new(AllowReason::Granted, Layer::Grant)
            }
            matched => matched?,
        };
        Ok((AllowedName(target.host().clone()), matched))
    }

    fn match_host(
        &self,
        target: &Target,
        linked_from: Option<&Target>,
    ) -> Result<HostMatch, Denial> {
        if target.host().is_named(AGENT_API_HOST) {
            return match target.port() {
                80 => Ok(HostMatch::new(AllowReason::Internal, Layer::Default)),
                _ => Err(DenyReason::PortNotAllowed.into()),
            };
        }
        self.check_deny_lists(target)?;
        // This comes before the agent's lists, so that a record never blames a list whose change
        // would not help.
        if let Some(list) = &self.job_domains {
            let detail = Some(Detail::NotInJobList);
            find_in_own_list(list, target).map_err(|denial| Denial { detail, ..denial })?;
        }
        let agent_result =
            self.check_allow_lists(target).or_else(|denial| self.lift(denial, target, linked_from));
        self.check_delegated_lists(agent_result, target)
    }

    pub(super) fn check_deny_lists(&self, target: &Target) -> Result<(), Denial> {
        match self.effective.denied.find(target) {
            Some((layer, rule)) => Err(Denial {
                rule: Some(rule.clone()),
                ..Denial::by(DenyReason::DomainDenied, layer)
            }),
            None => Ok(()),
        }
    }

    fn check_allow_lists(&self, target: &Target) -> Result<HostMatch, Denial> {
        let mut search = RuleSearch::new(&self.effective, target);
        for list in self.lists() {
            if !list.is_set() {
                search.allow_any_name(None, Layer::Default);
            }
            for (layer, set) in list.parts.iter().rev() {
                set.visit(target.host(), &mut |rule| search.consider(rule, *layer));
            }
        }
        if let Some(verdict) = search.finish() {
            return verdict;
        }
        Err(match (self.tool_lists().map(LayeredList::layer).max(), target.host()) {
            (None, _) => Denial::by(DenyReason::ToolNotAllowed, self.effective.tools.layer()),
            (Some(layer), Host::Name(_)) => Denial::by(DenyReason::DomainNotListed, layer),
            (Some(layer), Host::Address(_)) => Denial::by(DenyReason::IpLiteral, layer),
        })
    }

    /// Grants, a link and the mode can lift `domain_not_listed`, and no other denial.
    fn lift(
        &self,
        denial: Denial,
        target: &Target,
        linked_from: Option<&Target>,
    ) -> Result<HostMatch, Denial> {
        if denial.reason != DenyReason::DomainNotListed {
            return Err(denial);
        }
        let mut search = RuleSearch::new(&self.effective, target);
        for set in &self.grants {
            set.visit(target.host(), &mut |rule| search.consider(rule, Layer::Grant));
        }
        let mode = &self.effective.mode;
        let granted = search.finish();
        if let Some(linked) = linked_from.and_then(|source| self.match_linked(target, source))
            && !matches!(granted, Some(Ok(_)))
        {
            return Ok(linked);
        }
        match (granted, mode.value) {
            (Some(Ok(matched)), _) => {
                Ok(HostMatch { reason: AllowReason::Granted, allows_private: false, ..matched })
            }
            (Some(wrong_port), Mode::Enforce) => wrong_port,
            (None, Mode::Enforce) => Err(denial),
            _ if !self.effective.allows_port(target.port()) => {
                Err(Denial::by(DenyReason::PortNotAllowed, self.effective.ports.layer()))
            }
            (_, Mode::Report) => Ok(HostMatch::new(AllowReason::Reported, mode.layer)),
            (_, Mode::Ask) => Err(Denial { askable: !self.effective.is_quiet(target), ..denial }),
        }
    }

    /// Restricts a sub-agent to its own lists, which never turn the parent's denial into an allow.
    fn check_delegated_lists(
        &self,
        parent: Result<HostMatch, Denial>,
        target: &Target,
    ) -> Result<HostMatch, Denial> {
        if parent.as_ref().is_err_and(|denial| !denial.askable) {
            return parent;
        }
        if self.services().any(|service| self.was_given(service) && service.serves(target)) {
            return parent;
        }
        let mut delegated_rule = None;
        for set in &self.delegated {
            delegated_rule = Some(find_in_own_list(set, target)?);
        }
        let matched = parent?;
        Ok(match (delegated_rule.filter(|rule| *rule.pattern() != Pattern::Any), matched.reason) {
            (Some(rule), AllowReason::DomainListed | AllowReason::NoDomainList) => HostMatch {
                reason: AllowReason::DomainListed,
                rule: Some(rule.clone()),
                layer: Layer::Delegated,
                ..matched
            },
            _ => matched,
        })
    }
}

/// Collects the allow rules that match a target's host.
struct RuleSearch<'a> {
    effective: &'a EffectivePolicy,
    target: &'a Target,
    listed: Option<(&'a Rule, Layer)>,
    unlisted: Option<(Option<&'a Rule>, Layer)>,
    wrong_port: Option<(Option<&'a Rule>, Layer)>,
    names_port: bool,
    allows_private: bool,
}

impl<'a> RuleSearch<'a> {
    fn new(effective: &'a EffectivePolicy, target: &'a Target) -> Self {
        let (listed, unlisted, wrong_port) = Default::default();
        Self {
            effective,
            target,
            listed,
            unlisted,
            wrong_port,
            names_port: false,
            allows_private: false,
        }
    }

    fn consider(&mut self, rule: &'a Rule, layer: Layer) {
        let port = self.target.port();
        match rule.port() {
            _ if *rule.pattern() == Pattern::Any => self.allow_any_name(Some(rule), layer),
            Some(named) if named != port => {
                self.wrong_port.get_or_insert((Some(rule), layer));
            }
            None if !self.effective.allows_port(port) => {
                self.wrong_port = Some((Some(rule), self.effective.ports.layer()));
            }
            named => {
                self.listed.get_or_insert((rule, layer));
                self.names_port |= named.is_some();
                self.allows_private |= match rule.pattern() {
                    Pattern::Exact(name) => name.as_str() == "localhost",
                    Pattern::Range(range) => address::is_private_range(range),
                    Pattern::Any | Pattern::Subdomains(_) | Pattern::NameAndSubdomains(_) => false,
                };
            }
        }
    }

    /// Notes that a list is unset or holds `*`.
    fn allow_any_name(&mut self, rule: Option<&'a Rule>, layer: Layer) {
        let is_address = matches!(self.target.host(), Host::Address(_));
        if is_address && self.effective.sandbox.value == SandboxLevel::Strict {
            return;
        }
        if self.effective.allows_port(self.target.port()) {
            self.unlisted.get_or_insert((rule, layer));
        } else {
            self.wrong_port = Some((rule, self.effective.ports.layer()));
        }
    }

    /// Returns `None` if no rule matched the host.
    fn finish(self) -> Option<Result<HostMatch, Denial>> {
        let Self { names_port, allows_private, .. } = self;
        let matched = |reason, rule: Option<&Rule>, layer| {
            Some(Ok(HostMatch { reason, rule: rule.cloned(), layer, names_port, allows_private }))
        };
        match (self.listed, self.unlisted, self.wrong_port) {
            (Some((rule, layer)), ..) => matched(AllowReason::DomainListed, Some(rule), layer),
            (None, Some((rule, layer)), _) => matched(AllowReason::NoDomainList, rule, layer),
            (None, None, Some((rule, layer))) => {
                let denial = Denial::by(DenyReason::PortNotAllowed, layer);
                Some(Err(Denial { rule: rule.cloned(), ..denial }))
            }
            (None, None, None) => None,
        }
    }
}

/// The rule for `target` in the list of a job or a sub-agent.
fn find_in_own_list<'a>(list: &'a RuleSet, target: &Target) -> Result<&'a Rule, Denial> {
    list.find(target).ok_or_else(|| {
        let mut host_listed = false;
        list.visit(target.host(), &mut |_| host_listed = true);
        let reason = match target.host() {
            _ if host_listed => DenyReason::PortNotAllowed,
            Host::Name(_) => DenyReason::DomainNotListed,
            Host::Address(_) => DenyReason::IpLiteral,
        };
        Denial::by(reason, Layer::Delegated)
    })
}
