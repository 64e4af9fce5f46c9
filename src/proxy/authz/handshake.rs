//! Authenticating a client in a handshake, before it has named a target.

use std::sync::Arc;

use http::HeaderValue;

use super::authenticate::authenticate;
use super::authorizer::{Authorizer, AuthzContext};
use super::request::Credentials;
use crate::audit::Via;
use crate::identity::{Caller, Peer};
use crate::proxy::exchange::Downstream;
use crate::proxy::record::RequestInfo;
use crate::proxy::reject::ErrorResponse;

impl Authorizer {
    /// Whether `header` identifies a caller. Nothing is recorded.
    pub(crate) async fn accepts_login(&self, peer: &Peer, header: Option<&HeaderValue>) -> bool {
        let found = authenticate(&self.control, &self.issuer_keys, peer, header).await;
        found.is_ok_and(|found| found.caller.is_ok())
    }

    /// Finds the caller of a handshake that asks for no target. Only a refusal is recorded.
    pub(crate) async fn authenticate_connection(
        &self,
        downstream: &Downstream,
        header: HeaderValue,
    ) -> Result<Arc<Caller>, Box<ErrorResponse>> {
        let mut context = AuthzContext::new(self, downstream, RequestInfo::new(Via::Http));
        let caller = context.authenticate(&Credentials::Header(Some(header))).await;
        context.is_decided = true;
        match caller {
            Ok(caller) => Ok(caller),
            Err(refusal) => Err(context.refuse(&refusal).await),
        }
    }
}
