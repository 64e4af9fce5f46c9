//! Replaces a request for a linked asset with one in which the client has chosen nothing.

use std::sync::{Arc, OnceLock};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{request, response};

use crate::identity::Caller;
use crate::limits::{AssetKey, LinkedAsset};
use crate::policy::Scheme;
use crate::protocol::assets::AssetKind;
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{Filter, HttpError, Message};
use crate::proxy::http::filter::decode::DecodeFilter;
use crate::proxy::http::headers::{self, list};

const USER_AGENT: &str = "Mozilla/5.0 (compatible; Egret)";

/// Each header of a response, with the header in which a request sends its value back.
const VALIDATORS: [(HeaderName, HeaderName); 2] =
    [(header::ETAG, header::IF_NONE_MATCH), (header::LAST_MODIFIED, header::IF_MODIFIED_SINCE)];

pub(crate) struct AnonymizeFilter {
    exchange: Arc<Exchange>,
    caller: Arc<Caller>,
    asset: Arc<LinkedAsset>,
    key: AssetKey,
    /// The origin is always offered gzip, so its response is decoded for a client that did not offer that.
    must_decode: OnceLock<bool>,
}

impl AnonymizeFilter {
    pub(crate) fn new(exchange: &Arc<Exchange>, asset: &Arc<LinkedAsset>) -> Self {
        let caller = exchange.caller();
        let key = AssetKey::new(
            &caller.id,
            exchange.request.scheme,
            exchange.target(),
            asset.path.as_str(),
        );
        Self {
            exchange: Arc::clone(exchange),
            caller,
            asset: Arc::clone(asset),
            key,
            must_decode: OnceLock::new(),
        }
    }

    /// A cached copy can be revalidated, but only with the latest value that the origin gave.
    fn condition(&self, sent: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
        VALIDATORS.into_iter().find_map(|(given, condition)| {
            let known = self.caller.counters.linked_assets.validator(&self.key, &given)?;
            (sent.get(&condition)? == known).then_some((condition, known))
        })
    }
}

impl Filter for AnonymizeFilter {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        let head = &mut *request.head;
        let sent = headers::take_all(head);
        self.must_decode
            .get_or_init(|| !list(&sent, header::ACCEPT_ENCODING).any(|coding| coding == "gzip"));
        let default_port = if self.exchange.request.scheme == Scheme::Https { 443 } else { 80 };
        let host = HeaderValue::try_from(self.exchange.target().authority(default_port));
        let accept = match self.asset.kind {
            AssetKind::Style => "text/css,*/*;q=0.1",
            AssetKind::Image => "image/avif,image/webp,image/*,*/*;q=0.8",
            AssetKind::Other => "*/*",
        };
        let fixed = [
            (header::USER_AGENT, USER_AGENT),
            (header::ACCEPT, accept),
            (header::ACCEPT_ENCODING, "gzip"),
        ];
        head.uri = self.asset.path.clone().into();
        head.headers.extend(host.ok().map(|host| (header::HOST, host)));
        head.headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        head.headers.extend(self.condition(&sent));
        head.headers.extend(headers::own_via(&sent));
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        if self.must_decode.get() == Some(&true) {
            DecodeFilter(Arc::clone(&self.exchange)).on_response(response)?;
        }
        let headers = &mut response.head.headers;
        // A range is two numbers of the client's choice, so none is passed on.
        headers.remove(header::ACCEPT_RANGES);
        for (name, _) in &VALIDATORS {
            if let Some(value) = headers.get(name) {
                self.caller.counters.linked_assets.set_validator(&self.key, name, value);
            }
        }
        Ok(())
    }
}
