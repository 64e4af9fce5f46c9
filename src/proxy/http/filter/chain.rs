//! Choosing the filters of a request, and running them.

use std::sync::Arc;

use http::{request, response};
use hyper::body::Body;
use smallvec::SmallVec;

use super::api::{BodyFilters, Filter, HttpError, Message};
use super::assets::{AnonymizeFilter, LearnFilter};
use super::cors::CorsFilter;
use super::decode::DecodeFilter;
use super::inject::InjectFilter;
use super::meter::MeterFilter;
use super::range::RangeFilter;
use super::redact::RedactFilter;
use super::service::ServiceFilters;
use super::sign::SignFilter;
use super::strip::StripFilter;
use crate::policy::{Account, AssetHandling, ServiceKind};
use crate::proxy::authz::{Authorized, SecretObligations};
use crate::proxy::exchange::Meter;
use crate::secrets::Mask;

pub(crate) struct FilterChain(SmallVec<[Box<dyn Filter>; 4]>);

impl FilterChain {
    pub(crate) fn new(authorized: &Authorized) -> Self {
        let exchange = &authorized.exchange;
        let mut filters = SmallVec::<[Box<dyn Filter>; 4]>::new();
        // Metering comes before injection, or the byte counts would reveal a secret's length.
        filters.push(Box::new(MeterFilter(Meter::new(exchange))));
        let is_public_download = authorized.service.as_ref().is_some_and(|used| {
            matches!(used.service.kind, ServiceKind::Download(_))
                && used.service.account == Account::Anonymous
        });
        let is_for_page = exchange.request.page.is_some() && authorized.secrets.inject.is_empty();
        if authorized.assets == Some(AssetHandling::Anonymize) || is_public_download && is_for_page
        {
            filters.push(Box::new(CorsFilter::default()));
        }
        // Assets are learned from the body as the client gets it, and so after any masking.
        match (authorized.assets, &exchange.request.linked_asset) {
            (Some(AssetHandling::Learn), _) => {
                filters.push(Box::new(LearnFilter::for_listed_host(exchange)))
            }
            (Some(AssetHandling::Anonymize), Some(asset)) => {
                filters.push(Box::new(LearnFilter::for_linked_asset(exchange)));
                filters.push(Box::new(AnonymizeFilter::new(exchange, asset)));
            }
            // The service allows the host, and so has taken the place of the link.
            (None, Some(_)) if is_public_download => {
                filters.push(Box::new(LearnFilter::for_linked_asset(exchange)));
            }
            _ => {}
        }
        let SecretObligations { strip, pin_account, inject, redact } = &authorized.secrets;
        if *pin_account || !strip.is_empty() {
            filters
                .push(Box::new(StripFilter { secrets: strip.clone(), pin_account: *pin_account }));
        }
        let service = authorized.service.as_ref().map(|used| ServiceFilters::new(used, exchange));
        let ServiceFilters { on_masked, on_unmasked, reads_response } = service.unwrap_or_default();
        filters.extend(on_masked);
        if !redact.is_empty() {
            filters.push(Box::new(RangeFilter::new(Mask(redact).max_length())));
            filters.push(Box::new(RedactFilter(redact.clone())));
        }
        filters.extend(on_unmasked);
        if reads_response || !redact.is_empty() {
            filters.push(Box::new(DecodeFilter(Arc::clone(exchange))));
        }
        if !inject.is_empty() {
            let agent = Arc::clone(&exchange.caller().agent);
            filters.push(Box::new(InjectFilter { secrets: inject.clone(), agent }));
        }
        let credentials = inject.iter().find_map(|injection| injection.secret.aws.clone());
        if let Some(credentials) = credentials
            && let Some(Ok(signature)) =
                exchange.request.inspected.as_ref().and_then(|facts| facts.signature.clone())
        {
            filters.push(Box::new(SignFilter { credentials, signature }));
        }
        Self(filters)
    }

    /// Filters a request head, and returns the filters for its body.
    pub(crate) fn on_request(
        &self,
        head: &mut request::Parts,
        body: &impl Body,
    ) -> Result<BodyFilters, HttpError> {
        let mut request = message(head, body);
        self.0.iter().try_for_each(|filter| filter.on_request(&mut request))?;
        Ok(request.body_filters)
    }

    /// Filters a response head, and returns the filters for its body.
    pub(crate) fn on_response(
        &self,
        head: &mut response::Parts,
        body: &impl Body,
    ) -> Result<BodyFilters, HttpError> {
        let mut response = message(head, body);
        self.0.iter().rev().try_for_each(|filter| filter.on_response(&mut response))?;
        Ok(response.body_filters)
    }
}

fn message<'a, Head>(head: &'a mut Head, body: &impl Body) -> Message<'a, Head> {
    Message { head, has_body: !body.is_end_stream(), body_filters: BodyFilters::default() }
}

#[cfg(test)]
mod tests;
