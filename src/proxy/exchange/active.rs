//! One allowed request or tunnel.

use std::sync::Arc;
use std::time::Instant;

use http::StatusCode;
use parking_lot::Mutex;

use super::admission::Admission;
use super::authorization::AuthzState;
use super::completion::Completion;
use crate::audit::{Event, ExchangeId, Outcome, Via, WriteReceipt};
use crate::identity::{Caller, Snapshot};
use crate::policy::{AGENT_API_HOST, Approval, Denial, Permit, Protocol, Scheme, Target};
use crate::protocol::model::Tokens;
use crate::proxy::conn::{ConnectionInfo, Interrupt, Lifecycle};
use crate::proxy::record::{DecisionContext, Recorder, RequestInfo};
use crate::proxy::reject::{
    ErrorFormat, ErrorResponse, Explanation, Refusal, explain_upstream_error, outcome_of,
};
use crate::upstream::{ResetHandle, UpstreamError};

/// Everything that moves the exchange's bytes holds a reference to it. The `close` record is
/// written when the last reference is dropped, so no code path can skip that record.
pub(crate) struct Exchange {
    pub request: RequestInfo,
    pub permit: Permit,
    pub connection: Arc<ConnectionInfo>,
    pub lifecycle: Arc<Lifecycle>,
    pub(super) authorization: Mutex<AuthzState>,
    pub(super) completion: Completion,
    /// The handle of the upstream socket, once there is one.
    pub(super) upstream: Mutex<Option<ResetHandle>>,
    pub(super) recorder: Arc<Recorder>,
    pub admission: Admission,
}

/// Authorization.
impl Exchange {
    pub(crate) fn target(&self) -> &Target {
        self.permit.target()
    }

    pub(crate) fn is_for_agent_api(&self) -> bool {
        self.target().host().is_named(AGENT_API_HOST)
    }

    pub(crate) fn caller(&self) -> Arc<Caller> {
        Arc::clone(&self.authorization.lock().caller)
    }

    pub(crate) fn approval(&self) -> Approval {
        self.authorization.lock().approval
    }

    pub(crate) fn must_parse_http(&self) -> bool {
        self.authorization.lock().obligations.parse_http
    }

    pub(crate) fn would_allow(&self, protocol: &Protocol) -> bool {
        self.authorization.lock().authorize(&self.request, &self.permit, Some(protocol)).is_ok()
    }

    /// Authorizes the protocol of a tunnel, and keeps it as a fact. TLS becomes intercepted TLS if
    /// that is an obligation.
    pub(crate) fn authorize_protocol(&self, protocol: Protocol) -> Result<(), Denial> {
        let mut authorization = self.authorization.lock();
        let protocol = authorization.obligations.apply_to(protocol);
        let result = authorization.authorize(&self.request, &self.permit, Some(&protocol));
        authorization.protocol = Some(protocol);
        result.map(drop)
    }

    pub(crate) fn reauthorize(&self, snapshot: &Snapshot) -> Result<(), Refusal> {
        self.authorization.lock().renew(
            snapshot,
            &self.connection.peer,
            &self.request,
            &self.permit,
        )
    }

    /// The scheme of the requests in this tunnel.
    pub(crate) fn inner_scheme(&self) -> Scheme {
        match self.authorization.lock().protocol {
            Some(Protocol::InterceptedTls(_)) => Scheme::Https,
            _ => Scheme::Http,
        }
    }

    /// What is known of a request in this tunnel before the request is read.
    pub(crate) fn inner_request(&self) -> RequestInfo {
        RequestInfo {
            tunnel: Some(self.request.id),
            ..RequestInfo::in_tunnel(self.target(), self.inner_scheme())
        }
    }
}

/// The ways to end.
impl Exchange {
    /// Notes the status that the client was given.
    pub(crate) fn set_status(&self, status: StatusCode) {
        self.completion.set_status(status);
    }

    pub(crate) fn set_tokens(&self, tokens: Tokens, is_estimate: bool) {
        self.completion.tokens.get_or_init(|| Box::new((tokens, is_estimate)));
    }

    /// Records the bytes so far if that is due, so that they are known if the process is killed.
    pub(crate) fn record_progress(&self, now: Instant) {
        if let Some(progress) = self.completion.take_progress(self.request.id, now) {
            self.recorder.record_event(&self.caller(), &Event::Progress(progress));
        }
    }

    /// Whether the request was given a connection, so that the origin may have received it.
    pub(crate) fn has_upstream(&self) -> bool {
        self.upstream.lock().is_some()
    }

    /// Sets the outcome unless one is set already, and returns the outcome that stands. After an
    /// interrupt, the outcome is the interrupt's, because any other failure only follows from it.
    pub(crate) fn set_outcome(&self, outcome: Outcome) -> Outcome {
        let by_interrupt = || self.lifecycle.interrupt.get().map(Interrupt::outcome);
        *self.completion.outcome.get_or_init(|| by_interrupt().unwrap_or(outcome))
    }

    /// Ends the exchange with an error response of the proxy's own.
    pub(crate) fn end_with_response(
        &self,
        outcome: Outcome,
        explanation: Explanation,
    ) -> Box<ErrorResponse> {
        self.set_status(explanation.status);
        self.set_outcome(outcome);
        self.request.error_response(explanation)
    }

    /// Ends the exchange because of an upstream error. Only the operator is told the error's cause.
    pub(crate) fn fail(&self, error: &UpstreamError) -> Box<ErrorResponse> {
        let (id, target) = (self.request.id, self.target());
        tracing::debug!(%id, %target, error = error.with_causes(), "an upstream request failed");
        self.end_with_response(outcome_of(error.kind), explain_upstream_error(error.kind))
    }

    /// Refuses the rest of the exchange from any task, and interrupts its connection or stream.
    pub(crate) fn abort(&self, refusal: &Refusal) {
        if !self.lifecycle.interrupt.initialized() {
            self.reset_upstream();
            let (response, receipt) = self.record_later_refusal(refusal);
            self.lifecycle.send(Interrupt::Refused(response.into(), receipt));
        }
    }

    /// Refuses the rest of the exchange from its own task, and waits for the record.
    pub(crate) async fn refuse(&self, refusal: &Refusal) {
        self.record_later_refusal(refusal).1.written().await;
    }

    /// Queues a second decision, whose `tunnel` field names this exchange.
    fn record_later_refusal(&self, refusal: &Refusal) -> (Box<ErrorResponse>, WriteReceipt) {
        self.set_outcome(Outcome::Refused);
        let (caller, protocol) = {
            let authorization = self.authorization.lock();
            (Arc::clone(&authorization.caller), authorization.protocol.clone())
        };
        let (id, tunnel) = (ExchangeId::random(), Some(self.request.id));
        let mut request = RequestInfo { id, tunnel, ..self.request.clone() };
        if request.via == Via::Socks5 && protocol.is_some() {
            // The SOCKS handshake is over, so the client would not understand a SOCKS reply.
            request.error_format = ErrorFormat::Text;
        }
        let context = DecisionContext {
            connection: &self.connection,
            request: &request,
            policy: &caller.policy,
            caller: Some(&caller),
            invalid_token: None,
            addresses: self.permit.addresses(),
            sni: protocol.as_ref().and_then(Protocol::sni),
        };
        let receipt = self.recorder.queue_refusal_unthrottled(&context, refusal);
        (context.error_response(refusal), receipt)
    }

    pub(crate) fn set_upstream(&self, handle: &ResetHandle) {
        *self.upstream.lock() = Some(handle.clone());
    }

    /// Ensures that no queued byte reaches the origin once the upstream socket is closed.
    pub(crate) fn reset_upstream(&self) {
        self.upstream.lock().iter().for_each(ResetHandle::reset_on_close);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let outcome = self.set_outcome(Outcome::ClientAborted);
        let AuthzState { caller, protocol, .. } = self.authorization.get_mut();
        let close = self.completion.to_record(self.request.id, outcome, protocol.as_ref());
        self.recorder.record_close(caller, close);
    }
}
