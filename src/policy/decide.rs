//! The decision on a name, made before anything is looked up.

use std::net::IpAddr;
use std::sync::Arc;

use strum::VariantArray;

use super::access::Access;
use super::address;
use super::block::{Level, Mode, Tool};
use super::layered::{Layer, List};
use super::listeners::Listeners;
use super::request::Request;
use super::rule::{Pattern, Rule};
use super::rule_set::RuleSet;
use super::target::{Host, Target};
use super::verdict::{Denial, Ground, Pass, Reason, Verdict};

/// The name under which the proxy itself answers agents, on port 80.
pub(crate) const ENDPOINT: &str = "egret.internal";

/// Whether a person has approved a name for this one exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Consent {
    NotAsked,
    Given,
}

/// Everything that decides where one credential may go.
#[derive(Clone, Debug)]
pub struct Rights {
    pub(crate) access: Arc<Access>,
    pub(crate) listeners: Arc<Listeners>,
    /// The one tool that the credential is bound to.
    pub(crate) tool: Option<Tool>,
    pub(crate) suspended: bool,
    pub(crate) grants: Vec<Arc<RuleSet>>,
    /// For a sub-agent, the list of each delegation on the way down. A request must pass them all.
    pub(crate) delegated: Vec<Arc<RuleSet>>,
}

impl Rights {
    pub(crate) fn new(access: Arc<Access>, listeners: Arc<Listeners>) -> Self {
        let (grants, delegated) = Default::default();
        Self { access, listeners, tool: None, suspended: false, grants, delegated }
    }

    /// Judges `target` as the proxy would if its name resolved to `addresses`.
    /// With no addresses, a name is judged by the lists alone.
    pub fn decide(&self, target: &Target, addresses: &[IpAddr]) -> Verdict {
        self.decide_request(target, None, addresses)
    }

    pub(crate) fn decide_request(
        &self,
        target: &Target,
        request: Option<Request<'_>>,
        addresses: &[IpAddr],
    ) -> Verdict {
        Verdict(self.judge(target, request, Consent::NotAsked).and_then(|pass| {
            self.judge_addresses(&pass, target, addresses)?;
            Ok(pass)
        }))
    }

    pub(crate) fn judge_name(&self, target: &Target) -> Result<Pass, Denial> {
        if self.suspended {
            return Err(Reason::AgentSuspended.into());
        }
        if target.host().is_named(ENDPOINT) {
            return match target.port() {
                80 => Ok(Pass::new(Ground::Internal, Layer::Default)),
                _ => Err(Reason::PortNotAllowed.into()),
            };
        }
        self.check_denied(target)?;
        let own = self.judge_by_lists(target).or_else(|denial| self.relax(denial, target));
        self.narrow(own, target)
    }

    /// Judges the name, and the request if there is one to see. Nobody is asked about a name for
    /// a request that would be refused anyway.
    pub(crate) fn judge(
        &self,
        target: &Target,
        request: Option<Request<'_>>,
        consent: Consent,
    ) -> Result<Pass, Denial> {
        let by_name = match self.judge_name(target) {
            Err(denial) if !denial.askable => return Err(denial),
            Ok(pass) if pass.ground == Ground::Internal => return Ok(pass),
            Err(_) if consent == Consent::Given => Ok(Pass::new(Ground::Granted, Layer::Grant)),
            by_name => by_name,
        };
        request.map_or(Ok(()), |request| self.judge_request(target, request)).and(by_name)
    }

    pub(super) fn check_denied(&self, target: &Target) -> Result<(), Denial> {
        match self.access.denied.find(target) {
            Some((layer, rule)) => {
                Err(Denial { rule: Some(rule.clone()), ..Denial::by(Reason::DomainDenied, layer) })
            }
            None => Ok(()),
        }
    }

    /// The network tools that this credential may use.
    pub(crate) fn network_tools(&self) -> impl Iterator<Item = Tool> {
        let usable = |&tool: &Tool| {
            self.tool.is_none_or(|bound| bound == tool) && self.access.domains(tool).is_some()
        };
        Tool::VARIANTS.iter().copied().filter(usable)
    }

    /// A tool whose list was given `target` for this very agent, and that nobody enabled. One that a
    /// higher layer took away does not count.
    pub(crate) fn idle_tool_for(&self, target: &Target) -> Option<Tool> {
        let was_given = |(layer, set): &(Layer, Arc<RuleSet>)| {
            *layer >= self.access.tools.layer().max(Layer::Agent) && set.find(target).is_some()
        };
        Tool::VARIANTS.iter().copied().find(|&tool| {
            self.tool.is_none_or(|bound| bound == tool)
                && !self.access.has_tool(tool)
                && self.access.list_of(tool).is_some_and(|list| list.parts.iter().any(was_given))
        })
    }

    fn tool_lists(&self) -> impl Iterator<Item = &List<RuleSet>> {
        self.network_tools().filter_map(|tool| self.access.domains(tool))
    }

    /// Every list that applies. An unset one admits any name.
    pub(crate) fn lists(&self) -> impl Iterator<Item = &List<RuleSet>> {
        let services = Some(&self.access.services).filter(|l| l.is_set() && self.tool.is_none());
        self.tool_lists().chain(services)
    }

    pub(crate) fn reaches_any_name(&self) -> bool {
        self.lists().any(|list| !list.is_set() || list.matches_everything())
    }

    fn judge_by_lists(&self, target: &Target) -> Result<Pass, Denial> {
        let mut search = Search::new(&self.access, target);
        for list in self.lists() {
            if !list.is_set() {
                search.open_to_all(None, Layer::Default);
            }
            for (layer, set) in list.parts.iter().rev() {
                set.visit(target.host(), &mut |rule| search.consider(rule, *layer));
            }
        }
        if let Some(verdict) = search.finish() {
            return verdict;
        }
        Err(match (self.tool_lists().map(List::layer).max(), target.host()) {
            (None, _) => Denial::by(Reason::ToolNotAllowed, self.access.tools.layer()),
            (Some(layer), Host::Name(_)) => Denial::by(Reason::DomainNotListed, layer),
            (Some(layer), Host::Address(_)) => Denial::by(Reason::IpLiteral, layer),
        })
    }

    /// Applies grants and the mode, which lift `domain_not_listed` and nothing else.
    fn relax(&self, denial: Denial, target: &Target) -> Result<Pass, Denial> {
        if denial.reason != Reason::DomainNotListed {
            return Err(denial);
        }
        let mut search = Search::new(&self.access, target);
        for set in &self.grants {
            set.visit(target.host(), &mut |rule| search.consider(rule, Layer::Grant));
        }
        let mode = &self.access.mode;
        match (search.finish(), mode.value) {
            (Some(Ok(pass)), _) => Ok(Pass { ground: Ground::Granted, excused: false, ..pass }),
            (Some(wrong_port), Mode::Enforce) => wrong_port,
            (None, Mode::Enforce) => Err(denial),
            _ if !self.access.allows_port(target.port()) => {
                Err(Denial::by(Reason::PortNotAllowed, self.access.ports.layer()))
            }
            (_, Mode::Report) => Ok(Pass::new(Ground::Reported, mode.layer)),
            (_, Mode::Ask) => Err(Denial { askable: !self.access.is_quiet(target), ..denial }),
        }
    }

    /// Holds a sub-agent to its own lists. They never turn the parent's refusal into a pass.
    fn narrow(&self, parent: Result<Pass, Denial>, target: &Target) -> Result<Pass, Denial> {
        if parent.as_ref().is_err_and(|denial| !denial.askable) {
            return parent;
        }
        let mut own_rule = None;
        for set in &self.delegated {
            own_rule = Some(set.find(target).ok_or_else(|| {
                let mut host_listed = false;
                set.visit(target.host(), &mut |_| host_listed = true);
                let reason = match target.host() {
                    _ if host_listed => Reason::PortNotAllowed,
                    Host::Name(_) => Reason::DomainNotListed,
                    Host::Address(_) => Reason::IpLiteral,
                };
                Denial::by(reason, Layer::Delegated)
            })?);
        }
        let pass = parent?;
        Ok(match (own_rule.filter(|rule| *rule.pattern() != Pattern::Any), pass.ground) {
            (Some(rule), Ground::DomainListed | Ground::NoDomainList) => Pass {
                ground: Ground::DomainListed,
                rule: Some(rule.clone()),
                layer: Layer::Delegated,
                ..pass
            },
            _ => pass,
        })
    }
}

/// Sums up the allow rules that match a target's host.
struct Search<'a> {
    access: &'a Access,
    target: &'a Target,
    listed: Option<(&'a Rule, Layer)>,
    unlisted: Option<(Option<&'a Rule>, Layer)>,
    wrong_port: Option<(Option<&'a Rule>, Layer)>,
    port_named: bool,
    excused: bool,
}

impl<'a> Search<'a> {
    fn new(access: &'a Access, target: &'a Target) -> Self {
        let (listed, unlisted, wrong_port) = Default::default();
        Self { access, target, listed, unlisted, wrong_port, port_named: false, excused: false }
    }

    fn consider(&mut self, rule: &'a Rule, layer: Layer) {
        let port = self.target.port();
        match rule.port() {
            _ if *rule.pattern() == Pattern::Any => self.open_to_all(Some(rule), layer),
            Some(named) if named != port => {
                self.wrong_port.get_or_insert((Some(rule), layer));
            }
            None if !self.access.allows_port(port) => {
                self.wrong_port = Some((Some(rule), self.access.ports.layer()));
            }
            named => {
                self.listed.get_or_insert((rule, layer));
                self.port_named |= named.is_some();
                self.excused |= match rule.pattern() {
                    Pattern::Exact(name) => name.as_str() == "localhost",
                    Pattern::Range(range) => address::is_private_range(range),
                    Pattern::Any | Pattern::Subdomains(_) | Pattern::NameAndSubdomains(_) => false,
                };
            }
        }
    }

    /// Notes that no list applies, or that one holds `*`.
    fn open_to_all(&mut self, rule: Option<&'a Rule>, layer: Layer) {
        let is_address = matches!(self.target.host(), Host::Address(_));
        if is_address && self.access.sandbox.value == Level::Strict {
            return;
        }
        if self.access.allows_port(self.target.port()) {
            self.unlisted.get_or_insert((rule, layer));
        } else {
            self.wrong_port = Some((rule, self.access.ports.layer()));
        }
    }

    /// `None` if nothing matched the host.
    fn finish(self) -> Option<Result<Pass, Denial>> {
        let Self { port_named, excused, .. } = self;
        let pass = |ground, rule: Option<&Rule>, layer| {
            Some(Ok(Pass { ground, rule: rule.cloned(), layer, port_named, excused }))
        };
        match (self.listed, self.unlisted, self.wrong_port) {
            (Some((rule, layer)), ..) => pass(Ground::DomainListed, Some(rule), layer),
            (None, Some((rule, layer)), _) => pass(Ground::NoDomainList, rule, layer),
            (None, None, Some((rule, layer))) => {
                let denial = Denial::by(Reason::PortNotAllowed, layer);
                Some(Err(Denial { rule: rule.cloned(), ..denial }))
            }
            (None, None, None) => None,
        }
    }
}
