//! The authorization call. No other code knows the order of the checks.
//!
//! The proxy learns the facts of a request one after another. It calls [`Rights::authorize`] before
//! it looks the name up, again with the addresses, and for a tunnel once more with the protocol.
//! If a rule reads the query or the body, the first call is denied until the request is inspected.
//! Re-authorization, `egret check`, policy tests and `audit replay` make the same call with the
//! facts that they have.

use std::net::IpAddr;
use std::sync::Arc;

use super::check::address::Permit;
use super::check::host::{AllowedName, Approval};
use super::check::service::dispatch::ServiceUse;
use super::model::inspection::Inspection;
use super::model::protocol::Protocol;
use super::model::request::RequestFacts;
use super::model::rights::Rights;
use super::model::scheme::Scheme;
use super::model::secret::{Placement, SecretRule};
use super::model::service::definition::Account;
use super::model::target::Target;
use super::model::verdict::{AllowReason, Denial, DenyReason, HostMatch, Verdict};

/// What is known of a request or a tunnel so far. A check whose fact is `None` does not run.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub target: &'a Target,
    /// The scheme with which the proxy itself would send the request to the origin.
    pub scheme: Scheme,
    /// A tunnel has no request.
    pub request: Option<RequestFacts<'a>>,
    pub approval: Approval,
    /// The host of a page that links this very request, or for a tunnel some URL at its target.
    pub linked_from: Option<&'a Target>,
    /// The secrets that the proxy has already injected into an open request.
    pub injected: &'a [Arc<SecretRule>],
    /// What the name resolved to. An empty list means that the look-up gave no address.
    pub addresses: Option<&'a [IpAddr]>,
    /// What the client speaks in a tunnel.
    pub protocol: Option<&'a Protocol>,
}

impl<'a> Facts<'a> {
    /// The facts when only the target is known.
    pub(crate) fn new(target: &'a Target) -> Self {
        Self {
            target,
            scheme: Scheme::Http,
            request: None,
            approval: Approval::NotAsked,
            linked_from: None,
            injected: &[],
            addresses: None,
            protocol: None,
        }
    }
}

/// The result of a successful authorization.
#[derive(Debug)]
pub(crate) struct Allow {
    pub matched: HostMatch,
    pub obligations: Obligations,
    /// The resolver requires this.
    pub name: AllowedName,
    /// The connector requires this. It is present if the facts included addresses.
    pub permit: Option<Permit>,
}

impl Allow {
    pub(crate) fn is_for_agent_api(&self) -> bool {
        self.matched.reason == AllowReason::Internal
    }
}

/// What the proxy must do as a condition of an [`Allow`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Obligations {
    /// Intercept TLS in a tunnel, and authorize each request in it.
    pub intercept: bool,
    /// Parse plain HTTP in a tunnel, and authorize each request in it.
    pub parse_http: bool,
    /// Remove what the client put in the place of these secrets, so that it cannot send its own key.
    pub strip: Vec<Arc<SecretRule>>,
    /// Remove every other credential too.
    pub pin_account: bool,
    /// Inject these secrets into the request. One that replaces only its placeholder gives way to the
    /// next, if the request does not have that placeholder.
    pub inject: Vec<Arc<SecretRule>>,
    /// Mask these secrets in the response.
    pub redact: Vec<Arc<SecretRule>>,
    /// Charge the bytes to the agent's budgets.
    pub charges_budget: bool,
    /// Run the filters of this service, and count the request against its limits.
    pub service: Option<ServiceUse>,
    pub assets: Option<AssetHandling>,
}

/// What `browser.linkedAssets` requires of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AssetHandling {
    /// Learn what the response of this listed host links.
    Learn,
    /// Send nothing that the client chose, and count the request. A style sheet or a redirect links further.
    Anonymize,
}

/// The obligations that still apply once a request or a tunnel is open.
pub(crate) struct OngoingObligations {
    intercept: bool,
    pub parse_http: bool,
    pub charges_budget: bool,
}

impl From<&Obligations> for OngoingObligations {
    fn from(&Obligations { intercept, parse_http, charges_budget, .. }: &Obligations) -> Self {
        Self { intercept, parse_http, charges_budget }
    }
}

impl OngoingObligations {
    /// The protocol that a tunnel will have, given what its client began to speak.
    pub(crate) fn apply_to(&self, sniffed: Protocol) -> Protocol {
        match sniffed {
            Protocol::Tls(sni) if self.intercept => Protocol::InterceptedTls(sni),
            sniffed => sniffed,
        }
    }
}

impl Rights {
    /// Runs every check for which `facts` holds enough, and returns the first denial.
    pub(crate) fn authorize(&self, facts: &Facts<'_>) -> Result<Allow, Denial> {
        let target = facts.target;
        self.check_not_suspended()?;
        let mut service = None;
        let (name, mut matched) = match self.check_host(target, facts.approval, facts.linked_from) {
            Ok((name, matched)) if matched.reason == AllowReason::Internal => (name, matched),
            Err(denial) if denial.reason == DenyReason::DomainDenied => return Err(denial),
            // No change to a domain list would lift a denial on the host of a service.
            Err(denial) if !denial.askable => {
                return self.check_service_host(target).and(Err(denial));
            }
            // The request is checked before an askable denial is returned, so that nobody is asked
            // to approve a request that would be refused anyway.
            by_host => {
                self.check_service_host(target)?;
                self.check_exclusive_secret_kept(target)?;
                if let Some(request) = facts.request {
                    first_denial([
                        self.check_request(target, request),
                        self.check_service(target, facts.scheme, request)
                            .map(|used| service = used),
                        self.check_pinned_account(target, facts.scheme, request),
                    ])?;
                }
                by_host?
            }
        };
        if matched.reason != AllowReason::Internal && self.services_at(target).next().is_some() {
            matched.reason = AllowReason::ServiceAllowed;
        }
        self.check_injected_secrets(target, facts.injected)?;
        let permit = match facts.addresses {
            Some(addresses) => Some(self.check_addresses(&matched, target, addresses)?),
            None => None,
        };
        if let Some(protocol) = facts.protocol {
            self.check_protocol(&matched, target, protocol)?;
        }
        Ok(Allow { obligations: self.obligations(&matched, facts, service), matched, name, permit })
    }

    /// What must be read from the request, after a denial that [needs it](Denial::needs_inspection).
    pub(crate) fn inspection(&self, facts: &Facts<'_>) -> Inspection {
        let Some(request) = facts.request else { return Inspection::default() };
        let parameters =
            self.stripped_secrets(facts.target).filter_map(|secret| match &secret.placement {
                Placement::Query(name) => Some(name.clone()),
                _ => None,
            });
        Inspection {
            conditions: self.conditions_for(facts.target, request),
            secret_parameters: parameters.collect(),
            signer: self.signer(facts.target, request),
            services: self.services_at(facts.target).cloned().collect(),
        }
    }

    /// The denial for a request that is too malformed to have [`Facts`]. Only a suspension comes
    /// before its `fault`.
    pub(crate) fn deny_malformed(&self, fault: Denial) -> Denial {
        self.check_not_suspended().err().unwrap_or(fault)
    }

    /// Authorizes `target` as the proxy would if its name resolved to `addresses`.
    /// With no addresses, a name is checked against the lists alone.
    pub fn decide(&self, target: &Target, addresses: &[IpAddr]) -> Verdict {
        self.authorize(&Facts { addresses: Some(addresses), ..Facts::new(target) }).into()
    }

    fn check_not_suspended(&self) -> Result<(), Denial> {
        if self.suspended { Err(DenyReason::AgentSuspended.into()) } else { Ok(()) }
    }

    fn obligations(
        &self,
        matched: &HostMatch,
        facts: &Facts<'_>,
        service: Option<ServiceUse>,
    ) -> Obligations {
        // A secret is sent only over TLS that the proxy itself verifies.
        let (target, is_secure) = (facts.target, facts.scheme == Scheme::Https);
        let is_linked = matched.reason == AllowReason::Linked;
        let uses_account = !is_linked && service.as_ref().is_none_or(ServiceUse::uses_account);
        let key = service.as_ref().filter(|used| uses_account && self.has_key_of(&used.service));
        let mut inject = Vec::from_iter(key.and_then(ServiceUse::key).cloned());
        if is_secure && uses_account && self.delegated.is_empty() {
            inject.extend(self.secrets_for_request(target, facts.request));
        }
        let service_keys =
            self.services_at(target).filter(|service| service.account == Account::Key);
        let redact = self
            .secrets_for(target)
            .filter(|_| is_secure)
            .chain(service_keys.map(|service| &service.key));
        let pins_service =
            |used: &ServiceUse| used.service.account != Account::Agent || !uses_account;
        Obligations {
            intercept: is_linked || self.should_intercept(target),
            parse_http: self.should_parse_http(matched, target),
            strip: self.stripped_secrets(target).cloned().collect(),
            pin_account: self.is_pinned(target) || service.as_ref().is_some_and(pins_service),
            inject,
            redact: redact.cloned().collect(),
            charges_budget: matched.reason != AllowReason::Internal,
            service,
            assets: match is_linked {
                true => Some(AssetHandling::Anonymize),
                false => self.pages_link_assets(target).then_some(AssetHandling::Learn),
            },
        }
    }

    fn stripped_secrets(&self, target: &Target) -> impl Iterator<Item = &Arc<SecretRule>> {
        let inherited = self.effective.inherited_exclusive.iter();
        let inherited = inherited.filter(|secret| secret.domains.find(target).is_some());
        self.secrets_for(target).filter(|secret| !secret.only_placeholder).chain(inherited)
    }
}

/// A denial that stands comes before one that awaits inspection, so that no body is read in vain.
fn first_denial<const N: usize>(results: [Result<(), Denial>; N]) -> Result<(), Denial> {
    results
        .into_iter()
        .filter_map(Result::err)
        .min_by_key(Denial::needs_inspection)
        .map_or(Ok(()), Err)
}

impl From<Result<Allow, Denial>> for Verdict {
    fn from(result: Result<Allow, Denial>) -> Self {
        Self(result.map(|allow| allow.matched))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::config::Policy;
    use crate::policy::RequestPath;

    fn rights(mode: &str) -> Rights {
        let policy = format!(
            "{{ secrets: {{ LOW: {{ from: {{ env: 'L' }}, domains: ['api.test'] }},
                            HIGH: {{ from: {{ env: 'H' }}, domains: ['api.test'] }} }},
               tools: {{ network: {{ secrets: ['LOW'] }} }},
               agents: {{ a: {{ tools: {{
                 allowed: ['web'], web: {{ allowedDomains: ['api.test', 'plain.test'] }},
                 network: {{ extend: true, mode: '{mode}', secrets: ['HIGH'], requestRules: [
                   {{ domains: ['api.test', 'new.test'], allow: ['GET /**'] }}] }} }} }} }} }}"
        );
        Policy::parse(&policy).unwrap().rights("a", None).unwrap()
    }

    fn request(method: &str) -> Option<RequestFacts<'_>> {
        static ROOT: LazyLock<RequestPath> = LazyLock::new(|| RequestPath::new("/"));
        Some(RequestFacts::new(method, &ROOT))
    }

    #[test]
    fn the_checks_run_in_order() {
        let mut rights = rights("enforce");
        let (listed, unlisted) = ("api.test".parse().unwrap(), "new.test".parse().unwrap());
        let (private, public) = (["10.0.0.1".parse().unwrap()], ["8.8.8.8".parse().unwrap()]);
        let reason = |rights: &Rights, facts| Verdict::from(rights.authorize(&facts)).reason();

        // Every fact is wrong at first, and each step corrects the one that was refused.
        let mut facts = Facts {
            request: request("POST"),
            addresses: Some(&private),
            protocol: Some(&Protocol::Other),
            ..Facts::new(&unlisted)
        };
        rights.suspended = true;
        assert_eq!(reason(&rights, facts), "agent_suspended");
        rights.suspended = false;
        assert_eq!(reason(&rights, facts), "domain_not_listed");
        facts.target = &listed;
        assert_eq!(reason(&rights, facts), "request_not_allowed");
        facts.request = request("GET");
        assert_eq!(reason(&rights, facts), "private_address");
        facts.addresses = Some(&public);
        assert_eq!(reason(&rights, facts), "protocol_not_allowed");
        facts.protocol = Some(&Protocol::Http);
        assert_eq!(reason(&rights, facts), "domain_listed");
    }

    #[test]
    fn a_request_that_breaks_a_rule_is_not_held_for_approval() {
        let (rights, target) = (rights("ask"), "new.test".parse().unwrap());
        let authorize = |method, approval| {
            rights.authorize(&Facts { request: request(method), approval, ..Facts::new(&target) })
        };
        assert!(authorize("GET", Approval::NotAsked).unwrap_err().askable);
        assert!(!authorize("POST", Approval::NotAsked).unwrap_err().askable);
        assert!(authorize("GET", Approval::Given).is_ok());
        assert!(authorize("POST", Approval::Given).is_err());
    }

    #[test]
    fn there_is_no_permit_until_the_addresses_are_checked() {
        let (rights, target) = (rights("enforce"), "plain.test".parse().unwrap());
        assert!(rights.authorize(&Facts::new(&target)).unwrap().permit.is_none());
        let addresses = ["8.8.8.8".parse().unwrap()];
        let allow = rights.authorize(&Facts { addresses: Some(&addresses), ..Facts::new(&target) });
        assert_eq!(allow.unwrap().permit.unwrap().addresses(), addresses);
    }

    #[test]
    fn an_allow_carries_its_obligations() {
        let rights = rights("enforce");
        for (url, scheme, intercept, inject, meter) in [
            ("https://api.test", Scheme::Https, true, "HIGH", true),
            ("http://api.test", Scheme::Http, true, "", true),
            ("https://plain.test", Scheme::Https, false, "", true),
            ("http://egret.internal", Scheme::Http, false, "", false),
        ] {
            let target = url.parse().unwrap();
            let allow = rights.authorize(&Facts { scheme, ..Facts::new(&target) }).unwrap();
            let obligations = allow.obligations;
            let names: String = obligations.inject.iter().map(|secret| &*secret.name).collect();
            assert_eq!(
                (obligations.intercept, &*names, obligations.charges_budget),
                (intercept, inject, meter),
                "{url}"
            );
        }
    }
}
