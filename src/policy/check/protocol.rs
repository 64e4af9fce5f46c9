//! The check of the protocol that a client speaks in a tunnel.

use crate::policy::model::detail::Detail;
use crate::policy::model::layer_config::SandboxLevel;
use crate::policy::model::protocol::Protocol;
use crate::policy::model::rights::Rights;
use crate::policy::model::target::{Host, Target};
use crate::policy::model::verdict::{AllowReason, Denial, DenyReason, HostMatch};

impl Rights {
    /// Whether plain HTTP in a tunnel to `target` is authorized request by request.
    pub(in crate::policy) fn should_parse_http(
        &self,
        matched: &HostMatch,
        target: &Target,
    ) -> bool {
        let by_level = match self.effective.sandbox.value {
            SandboxLevel::Strict => true,
            SandboxLevel::Normal => target.port() == 80,
            SandboxLevel::None => matched.reason == AllowReason::Internal,
        };
        by_level || matched.reason == AllowReason::Linked || self.should_intercept(target)
    }

    pub(in crate::policy) fn check_protocol(
        &self,
        matched: &HostMatch,
        target: &Target,
        protocol: &Protocol,
    ) -> Result<(), Denial> {
        let level = self.effective.sandbox.value;
        let allows_any_protocol = level < SandboxLevel::Strict || matched.names_port;
        let request_rule = self.request_rules(target).next();
        let is_allowed = match protocol {
            Protocol::Http => true,
            _ if matched.reason == AllowReason::Internal => false,
            _ if matched.reason == AllowReason::Linked
                && !matches!(protocol, Protocol::InterceptedTls(_)) =>
            {
                return Err(Denial::with_detail(
                    DenyReason::ProtocolNotAllowed,
                    Detail::LinkedHostProtocol,
                ));
            }
            Protocol::Tls(_) if self.should_intercept(target) => {
                let detail = Detail::InterceptionRequired;
                return Err(Denial::with_detail(DenyReason::RequestNotAllowed, detail));
            }
            Protocol::Tls(_) | Protocol::InterceptedTls(_) => {
                return self.check_sni(target, protocol);
            }
            // It is allowed only if no server name that it could hide would be treated differently.
            Protocol::UnreadableTls => {
                let is_allowed = level == SandboxLevel::None
                    && !self.effective.denied.is_set()
                    && !self.intercepts_any();
                return self.require_protocol(is_allowed, Detail::UnreadableClientHello);
            }
            _ if request_rule.is_some() && self.restricting_service(target).is_none() => {
                let detail = Detail::UnreadableRequests;
                return Err(Denial {
                    layer: request_rule.map(|(layer, _)| layer),
                    rule: request_rule.and_then(|(_, rule)| rule.domains.find(target).cloned()),
                    ..Denial::with_detail(DenyReason::ProtocolNotAllowed, detail)
                });
            }
            _ if self.restricting_service(target).is_some() => {
                return Err(Denial::with_detail(
                    DenyReason::OperationNotAllowed,
                    Detail::ServiceProtocol,
                ));
            }
            _ if self.is_pinned(target) => {
                return Err(Denial::with_detail(
                    DenyReason::ProtocolNotAllowed,
                    Detail::PinnedHost,
                ));
            }
            Protocol::Http2 => {
                let must_be_read = target.port() == 80 || self.should_intercept(target);
                self.require_protocol(!must_be_read, Detail::CleartextHttp2)?;
                allows_any_protocol
            }
            Protocol::Other => allows_any_protocol,
            Protocol::UnparsedCleartext => {
                !self.should_parse_http(matched, target) || matched.names_port
            }
        };
        self.require(is_allowed, DenyReason::ProtocolNotAllowed)
    }

    fn check_sni(&self, target: &Target, protocol: &Protocol) -> Result<(), Denial> {
        let level = self.effective.sandbox.value;
        let is_address = matches!(target.host(), Host::Address(_));
        let Some(sni) = protocol.sni() else {
            let is_allowed = is_address || level < SandboxLevel::Strict;
            return self.require(is_allowed, DenyReason::SniMismatch);
        };
        let named = Target::new(sni.clone(), target.port());
        self.check_deny_lists(&named)?;
        // Otherwise a tunnel to an intercepted host's address, or to another name at that address,
        // would bypass the host's rules.
        let must_match =
            matches!(protocol, Protocol::InterceptedTls(_)) || self.should_intercept(&named);
        let may_differ = !must_match && (is_address || level == SandboxLevel::None);
        self.require(sni == target.host() || may_differ, DenyReason::SniMismatch)
    }

    /// Unlike a bare `protocol_not_allowed`, this denial stands even if a rule names the port.
    fn require_protocol(&self, is_allowed: bool, detail: Detail) -> Result<(), Denial> {
        self.require(is_allowed, DenyReason::ProtocolNotAllowed)
            .map_err(|denial| Denial { detail: Some(detail), ..denial })
    }

    fn require(&self, is_allowed: bool, reason: DenyReason) -> Result<(), Denial> {
        if is_allowed { Ok(()) } else { Err(Denial::by(reason, self.effective.sandbox.layer)) }
    }
}
