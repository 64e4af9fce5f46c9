//! Writing `decision` and `close` records.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use super::counters::{DecisionCounters, count_operations};
use super::notifications::notify_of_refusal;
use super::page_request::FetchDestination;
use super::recent_denials::RecentDenials;
use super::request_info::RequestInfo;
use super::throttle::{LogThrottle, RefusalSource};
use crate::audit::{
    AuditLog, CallerFields, Close, Decision, Event, MAX_ADDRESSES, MAX_PATH, ServiceFields,
    WriteReceipt,
};
use crate::config::Policy;
use crate::control::ControlPlane;
use crate::identity::{Caller, InvalidToken};
use crate::policy::{Allow, AllowReason, DenyReason, Detail, Host};
use crate::proxy::conn::ConnectionInfo;
use crate::proxy::reject::{ErrorResponse, Refusal};
use crate::sys::text::truncate_str;

const MAX_METHOD: usize = 32;

/// Receives one line of text for each request that is refused or held. `egret run` prints them.
pub(crate) type DenialObserver = Box<dyn Fn(String) + Send + Sync>;

pub(crate) struct Recorder {
    pub log: Arc<AuditLog>,
    pub counters: DecisionCounters,
    pub recent_denials: RecentDenials,
    control: Arc<ControlPlane>,
    throttle: LogThrottle,
    observer: Option<DenialObserver>,
}

/// Everything in a decision record except the verdict.
pub(crate) struct DecisionContext<'a> {
    pub connection: &'a ConnectionInfo,
    pub request: &'a RequestInfo,
    pub policy: &'a Policy,
    pub caller: Option<&'a Caller>,
    pub invalid_token: Option<&'a InvalidToken>,
    pub addresses: &'a [IpAddr],
    pub sni: Option<&'a Host>,
}

impl Recorder {
    pub(crate) fn new(
        log: Arc<AuditLog>,
        control: Arc<ControlPlane>,
        observer: Option<DenialObserver>,
    ) -> Self {
        let (counters, recent_denials) = Default::default();
        Self { log, counters, recent_denials, control, throttle: LogThrottle::new(), observer }
    }

    pub(crate) fn record_allow(
        &self,
        context: &DecisionContext<'_>,
        allow: &Allow,
    ) -> WriteReceipt {
        let secrets: Vec<_> = allow.obligations.inject.iter().map(|secret| &*secret.name).collect();
        let secrets = secrets.join(",");
        self.counters.count_allowed(allow.matched.reason, context.caller);
        let asset = context
            .request
            .linked_asset
            .as_ref()
            .filter(|_| allow.matched.reason == AllowReason::Linked);
        let linked_from = asset.map(|asset| asset.source.to_string());
        let decision = Decision {
            linked_from: linked_from.as_deref(),
            parameters: context.parameters().filter(|_| {
                matches!(allow.matched.reason, AllowReason::Reported | AllowReason::Linked)
            }),
            secret: (!secrets.is_empty()).then_some(&secrets),
            decision: "allow",
            reason: allow.matched.reason.into(),
            rule: allow.matched.rule.as_ref(),
            layer: Some(allow.matched.layer),
            ..context.fields()
        };
        if let Some(used) = &allow.obligations.service {
            count_operations(context.caller, &used.service.name, &used.request.operations, "allow");
        }
        let service = ServiceFields::of(Ok(allow), context.policy.settings.record_paths);
        self.append(context, &decision.with_service(service.as_ref()))
    }

    /// Records `refusal`, waits for the record, and returns the response for the client. If the
    /// record cannot be written, the response says that instead.
    pub(crate) async fn refuse(
        &self,
        context: &DecisionContext<'_>,
        refusal: &Refusal,
    ) -> Box<ErrorResponse> {
        let is_recorded = match self.queue_refusal(context, refusal) {
            Some(receipt) => receipt.written().await,
            None => !self.log.is_down(),
        };
        if is_recorded {
            context.error_response(refusal)
        } else {
            context.error_response(&DenyReason::AuditUnavailable.into())
        }
    }

    /// Queues the record of `refusal`. If refusals are throttled or the log is down, this only
    /// counts the refusal for a later summary, and returns `None`.
    pub(crate) fn queue_refusal(
        &self,
        context: &DecisionContext<'_>,
        refusal: &Refusal,
    ) -> Option<WriteReceipt> {
        if let Some(denial) = &refusal.denial.service {
            count_operations(context.caller, &denial.service, denial.refused.as_slice(), "deny");
        }
        let is_down = self.log.is_down();
        let client = context.connection.peer.client.ip();
        let source = self.throttle.source(context.caller.map(|caller| &*caller.id), client);
        let limits = &context.policy.settings.proxy_limits;
        if !is_down && self.throttle.allows(&source, context.caller, limits) {
            return Some(self.queue_refusal_unthrottled(context, refusal));
        }
        let reason = if is_down { DenyReason::AuditUnavailable } else { refusal.denial.reason };
        self.counters.count_refused(reason, context.caller);
        let mut fields = context.caller_fields();
        // Summaries go on when the allowance is spent, and an agent can give its own tokens long labels.
        let is_delegated = fields.parent.or(fields.actor).is_some();
        fields
            .labels
            .take_if(|_| is_delegated && !self.throttle.has_allowance(context.caller, limits));
        // An invalid token shares the limit of its address, but is counted under its own name.
        let source = fields.credential.map_or(source, |id| RefusalSource::Credential(id.into()));
        self.throttle.suppress(source, &fields, reason);
        context.tell_launcher(refusal);
        notify_of_refusal(&self.control, context.caller, context.request, &refusal.denial);
        None
    }

    /// A refusal that ends an open exchange needs no throttle, since each exchange has at most one.
    pub(crate) fn queue_refusal_unthrottled(
        &self,
        context: &DecisionContext<'_>,
        refusal: &Refusal,
    ) -> WriteReceipt {
        let denial = &refusal.denial;
        self.counters.count_refused(denial.reason, context.caller);
        context.tell_launcher(refusal);
        notify_of_refusal(&self.control, context.caller, context.request, denial);
        let mut is_quiet = false;
        if let Some(caller) = context.caller {
            let response = context.error_response(refusal);
            is_quiet = response.explanation.quiet;
            if !is_quiet {
                self.notify(|| context.terminal_line(refusal, &response));
                self.recent_denials.add(caller, *response);
            }
        }
        let decision = Decision {
            decision: "deny",
            reason: denial.reason.into(),
            detail: denial.detail.map(Detail::message),
            code: denial.detail.map(Detail::code),
            request_rule: denial.request_rule.as_deref(),
            rule: denial.rule.as_ref(),
            layer: denial.layer,
            address: denial.address,
            quiet: is_quiet.then_some(true),
            parameters: context
                .parameters()
                .filter(|_| denial.reason == DenyReason::DomainNotListed),
            ..context.fields()
        };
        let service = ServiceFields::of(Err(denial), context.policy.settings.record_paths);
        self.append(context, &decision.with_service(service.as_ref()))
    }

    pub(crate) fn record_close(&self, caller: &Caller, close: Close<'_>) {
        self.counters.count_closed(close.outcome);
        caller.counters.logged.add(self.log.append_deferred(&Event::Close(close)));
    }

    /// Queues any other record, and charges its size to the caller's share of the log.
    pub(crate) fn record_event(&self, caller: &Caller, event: &Event<'_>) -> WriteReceipt {
        let receipt = self.log.append(event);
        caller.counters.logged.add(receipt.length);
        receipt
    }

    /// Writes one summary record for each source and reason whose refusals were throttled.
    pub(crate) fn record_suppressed(&self) {
        self.throttle.flush(&self.log);
    }

    /// Sends a line to the [`DenialObserver`], if there is one.
    pub(crate) fn notify(&self, line: impl FnOnce() -> String) {
        if let Some(observer) = &self.observer {
            observer(line());
        }
    }

    fn append(&self, context: &DecisionContext<'_>, decision: &Decision<'_>) -> WriteReceipt {
        let receipt = self.log.append(&Event::Decision(decision));
        self.throttle.log_share(context.caller).add(receipt.length);
        receipt
    }
}

impl<'a> DecisionContext<'a> {
    pub(crate) fn error_response(&self, refusal: &Refusal) -> Box<ErrorResponse> {
        let rights = self.caller.map(|caller| &caller.rights);
        let facts = self.request.target.as_ref().map(|target| self.request.facts(target));
        self.request.error_response(refusal.explain(rights.zip(facts.as_ref())))
    }

    /// The line that `egret run` prints. Its output often ends up in a log, so the line has no path
    /// if records have none.
    fn terminal_line(&self, refusal: &Refusal, response: &ErrorResponse) -> String {
        if self.policy.settings.record_paths || response.explanation.request.is_none() {
            return response.terminal_line();
        }
        self.request.error_response(refusal.explain(None)).terminal_line()
    }

    /// Reports `refusal` to the `egret run --proxy` that attached this connection, if there is one.
    fn tell_launcher(&self, refusal: &Refusal) {
        let Some(denials) = &self.connection.denials else { return };
        let response = self.error_response(refusal);
        if !response.explanation.quiet {
            let _ = denials.try_send(self.terminal_line(refusal, &response));
        }
    }

    /// The names in a browser's query, from which `audit suggest` proposes a `download` service.
    fn parameters(&self) -> Option<&'a BTreeSet<String>> {
        let page = self.request.page.as_deref().filter(|_| self.policy.settings.record_paths)?;
        Some(&page.parameters).filter(|names| !names.is_empty())
    }

    fn caller_fields(&self) -> CallerFields<'a> {
        let of_invalid_token = || self.invalid_token.map(InvalidToken::record_fields);
        self.caller.map(Caller::record_fields).or_else(of_invalid_token).unwrap_or_default()
    }

    fn fields(&self) -> Decision<'a> {
        let RequestInfo { id, via, tunnel, method, target, path, page, .. } = self.request;
        let path = path.as_deref().filter(|_| self.policy.settings.record_paths);
        let addresses = self.addresses.get(..MAX_ADDRESSES).unwrap_or(self.addresses);
        Decision {
            id: Some(*id),
            caller: self.caller_fields(),
            client: Some(&self.connection.client),
            via: Some(*via),
            tunnel: *tunnel,
            sni: self.sni,
            method: method.as_ref().map(|method| truncate_str(method.as_str(), MAX_METHOD)),
            host: target.as_ref().map(|target| target.host()),
            port: target.as_ref().map(|target| target.port()),
            path: path.map(|path| truncate_str(path.as_str(), MAX_PATH)),
            navigation: page
                .as_ref()
                .and_then(|page| (page.destination == FetchDestination::Document).then_some(true)),
            referrer: page.as_ref().and_then(|page| Some(page.referrer.as_ref()?.host())),
            addresses: Some(addresses).filter(|addresses| !addresses.is_empty()),
            policy: &self.policy.digest,
            sandbox: self.caller.map(|caller| caller.rights.effective.sandbox.value),
            ..Decision::default()
        }
    }
}
