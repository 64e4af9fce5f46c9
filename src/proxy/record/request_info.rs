//! What is known of a request, for its records and its error response.

use std::sync::Arc;

use http::Method;

use super::page_request::{FetchDestination, PageRequest};
use crate::audit::{ExchangeId, MAX_PATH, Via};
use crate::limits::LinkedAsset;
use crate::policy::{Facts, Inspected, Overrides, RequestFacts, RequestPath, Scheme, Target};
use crate::proxy::reject::{ErrorFormat, ErrorResponse, Explanation};
use crate::sys::text::truncate_str;

#[derive(Clone, Debug)]
pub(crate) struct RequestInfo {
    pub id: ExchangeId,
    pub via: Via,
    /// The id of the tunnel that carries this request, or of the exchange that this refusal ends.
    pub tunnel: Option<ExchangeId>,
    pub method: Option<Method>,
    pub scheme: Scheme,
    pub target: Option<Target>,
    pub path: Option<Arc<RequestPath>>,
    pub overrides: Option<Arc<Overrides>>,
    pub inspected: Option<Arc<Inspected>>,
    /// A page has linked this request, or for a tunnel some URL at its target.
    pub linked_asset: Option<Arc<LinkedAsset>>,
    /// Only a credential that has the browser tool has this.
    pub page: Option<Arc<PageRequest>>,
    pub error_format: ErrorFormat,
    /// The `Via` header of a CONNECT, which names the proxies that it has passed through.
    pub received_via: Option<Arc<str>>,
}

impl RequestInfo {
    /// A request of which nothing is known but the way that it came in.
    pub(crate) fn new(via: Via) -> Self {
        Self {
            id: ExchangeId::random(),
            via,
            tunnel: None,
            method: None,
            scheme: Scheme::Http,
            target: None,
            path: None,
            overrides: None,
            inspected: None,
            linked_asset: None,
            page: None,
            error_format: ErrorFormat::Text,
            received_via: None,
        }
    }

    /// A request in a tunnel to `target`, before the request is read.
    pub(crate) fn in_tunnel(target: &Target, scheme: Scheme) -> Self {
        let via = if scheme == Scheme::Https { Via::Intercepted } else { Via::HttpInTunnel };
        Self { scheme, target: Some(target.clone()), ..Self::new(via) }
    }

    /// The facts that the request itself gives to the policy.
    pub(crate) fn facts<'a>(&'a self, target: &'a Target) -> Facts<'a> {
        let request = self.method.as_ref().zip(self.path.as_deref()).map(|(method, path)| {
            let (overrides, inspected) = (self.overrides.as_deref(), self.inspected.as_deref());
            RequestFacts { method: method.as_str(), path, overrides, inspected }
        });
        let linked_from = self.linked_asset.as_ref().map(|asset| &*asset.source);
        Facts { scheme: self.scheme, request, linked_from, ..Facts::new(target) }
    }

    /// Whether a browser would show the response as a page.
    pub(crate) fn is_shown_as_page(&self) -> bool {
        self.page.as_ref().is_some_and(|page| page.destination != FetchDestination::Subresource)
    }

    pub(crate) fn error_response(&self, explanation: Explanation) -> Box<ErrorResponse> {
        Box::new(ErrorResponse {
            explanation,
            id: self.id,
            target: self.target.clone(),
            path: self
                .path
                .as_ref()
                .filter(|_| self.error_format == ErrorFormat::Html)
                .map(|path| truncate_str(path.as_str(), MAX_PATH).into()),
            format: self.error_format,
            is_head_only: self.method == Some(Method::HEAD),
            caller: None,
        })
    }
}
