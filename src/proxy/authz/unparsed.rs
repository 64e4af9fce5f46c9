//! Refusing a request whose head could not be read, and which so has no target to authorize.

use super::authorizer::{Authorizer, AuthzContext};
use crate::audit::Via;
use crate::proxy::exchange::{Downstream, Exchange};
use crate::proxy::record::RequestInfo;
use crate::proxy::reject::{ErrorResponse, Refusal};

impl Authorizer {
    /// Refuses and records a request whose head could not be read. `tunnel` carried the request.
    pub(crate) async fn refuse_unparsed(
        &self,
        downstream: &Downstream,
        tunnel: Option<&Exchange>,
        refusal: &Refusal,
    ) -> Box<ErrorResponse> {
        self.unparsed(downstream, tunnel).refuse(refusal).await
    }

    /// Records a request whose head could not be read, and whose client is sent no response.
    pub(crate) fn record_unparsed(
        &self,
        downstream: &Downstream,
        tunnel: Option<&Exchange>,
        refusal: &Refusal,
    ) {
        let context = self.unparsed(downstream, tunnel);
        self.recorder.queue_refusal(&context.record_context(&context.policy()), refusal);
    }

    fn unparsed<'a>(
        &'a self,
        downstream: &'a Downstream,
        tunnel: Option<&Exchange>,
    ) -> AuthzContext<'a> {
        let info = tunnel.map_or_else(|| RequestInfo::new(Via::Http), Exchange::inner_request);
        let mut context = AuthzContext::new(self, downstream, info);
        context.is_decided = true;
        // On an agent's own port, the caller is known even without a request.
        let by_listener = || self.control.snapshot().authenticate(context.peer(), None).ok();
        context.caller = tunnel.map(Exchange::caller).or_else(by_listener);
        context
    }
}
