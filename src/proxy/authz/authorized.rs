//! An allowed request, before and after its record has reached the log.

use std::sync::Arc;

use super::secrets::SecretObligations;
use crate::audit::{Outcome, WriteReceipt};
use crate::config::Policy;
use crate::policy::{AssetHandling, DenyReason, ServiceUse};
use crate::proxy::exchange::Exchange;
use crate::proxy::reject::{ErrorResponse, Refusal};
use crate::secrets::ParentProxy;
use crate::upstream::{Destination, UpstreamError};

/// A request that is allowed and recorded, with everything needed to carry it out.
pub(crate) struct Authorized {
    pub exchange: Arc<Exchange>,
    pub destination: Destination,
    pub secrets: SecretObligations,
    pub service: Option<ServiceUse>,
    pub assets: Option<AssetHandling>,
}

/// An allowed request whose record is in the log's queue.
pub(super) struct QueuedAllow {
    pub receipt: WriteReceipt,
    pub exchange: Arc<Exchange>,
    pub policy: Arc<Policy>,
    /// An error here fails the request after it is recorded as allowed.
    pub parent_proxy: Result<Option<Arc<ParentProxy>>, UpstreamError>,
    pub secrets: SecretObligations,
    pub service: Option<ServiceUse>,
    pub assets: Option<AssetHandling>,
}

impl QueuedAllow {
    pub(super) async fn written(self) -> Result<Authorized, Box<ErrorResponse>> {
        let permit = self.receipt.await_recorded(self.exchange.permit.clone()).await;
        let Self { exchange, policy, parent_proxy, secrets, service, assets, .. } = self;
        let Some(permit) = permit else {
            let explanation = Refusal::from(DenyReason::AuditUnavailable).explain(None);
            return Err(exchange.end_with_response(Outcome::AuditUnavailable, explanation));
        };
        let parent_proxy = parent_proxy.map_err(|error| exchange.fail(&error))?;
        let destination = Destination { permit, parent_proxy, policy };
        Ok(Authorized { exchange, destination, secrets, service, assets })
    }
}
