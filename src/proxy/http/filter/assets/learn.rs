//! Learns what a response links, before the client sees it.

use std::sync::{Arc, OnceLock};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{StatusCode, request, response};
use url::Url;

use super::references::References;
use super::scan::BodyScan;
use crate::identity::Caller;
use crate::limits::AssetKey;
use crate::policy::Scheme;
use crate::protocol::assets::{AssetKind, AssetScanner, Reference, Syntax, preloads};
use crate::protocol::response_coding::ResponseCoding;
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{Filter, HttpError, Message};
use crate::proxy::http::headers::list;

const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];

/// Web frameworks build the URLs of assets from headers whose names begin like these. No browser sends one.
const FORWARDING_HEADERS: [&str; 6] =
    ["forwarded", "x-forwarded", "x-host", "x-http-host", "x-original", "x-rewrite"];

pub(crate) struct LearnFilter {
    exchange: Arc<Exchange>,
    caller: Arc<Caller>,
    /// The host is listed. Otherwise the request passed as a linked asset.
    is_listed: bool,
    requested: OnceLock<(Url, AssetKey)>,
}

impl LearnFilter {
    pub(crate) fn for_listed_host(exchange: &Arc<Exchange>) -> Self {
        Self { is_listed: true, ..Self::for_linked_asset(exchange) }
    }

    pub(crate) fn for_linked_asset(exchange: &Arc<Exchange>) -> Self {
        Self {
            exchange: Arc::clone(exchange),
            caller: exchange.caller(),
            is_listed: false,
            requested: OnceLock::new(),
        }
    }

    fn references(&self) -> References {
        let request = &self.exchange.request;
        let source = match &request.linked_asset {
            Some(asset) if !self.is_listed => Arc::clone(&asset.source),
            _ => Arc::new(self.exchange.target().clone()),
        };
        References::new(Arc::clone(&self.caller), source, request.scheme)
    }

    fn kind(&self) -> Option<AssetKind> {
        self.exchange.request.linked_asset.as_ref().map(|asset| asset.kind)
    }

    /// Starts reading the body, if it is HTML or CSS that can link assets.
    fn scan(&self, head: &mut response::Parts, url: &Url, key: &AssetKey) -> Option<BodyScan> {
        let text = |name| text(&head.headers, name);
        let (syntax, encoding) = Syntax::of(text(header::CONTENT_TYPE)?)?;
        let is_saved = text(header::CONTENT_DISPOSITION)
            .is_some_and(|own| own.to_ascii_lowercase().starts_with("attachment"));
        let may_link = match syntax {
            Syntax::Html => self.is_listed && !is_saved,
            Syntax::Css => self.is_listed || self.kind() == Some(AssetKind::Style),
        };
        if !may_link || head.status == StatusCode::PARTIAL_CONTENT {
            return None;
        }
        let codings = list(&head.headers, header::CONTENT_ENCODING)
            .filter(|own| !own.eq_ignore_ascii_case("identity"));
        let coding = match codings.collect::<Vec<_>>()[..] {
            [] => None,
            [coding] => Some(coding.parse().ok()?),
            _ => return None,
        };
        let pending = self.caller.counters.linked_assets.begin_read(key);
        let mut references = self.references();
        if syntax == Syntax::Css {
            // Even on a reload, a browser would use its copy without asking, after the sheet's assets are forgotten.
            head.headers.append(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        } else {
            let links = head.headers.get_all(header::LINK).iter().flat_map(HeaderValue::to_str);
            links.flat_map(|links| preloads(links, url)).for_each(|found| references.add(found));
        }
        let scanner = AssetScanner::new(syntax, encoding, url.clone());
        Some(BodyScan::new(
            scanner,
            coding,
            references,
            pending,
            self.exchange.admission.budget.clone(),
        ))
    }
}

impl Filter for LearnFilter {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        let (head, scheme, target) =
            (&mut *request.head, self.exchange.request.scheme, self.exchange.target());
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        let key = AssetKey::new(&self.caller.id, scheme, target, path);
        let url =
            format!("{}://{target}{path}", if scheme == Scheme::Https { "https" } else { "http" });
        let headers = &mut head.headers;
        let accepts = |media_type| {
            text(headers, header::ACCEPT).is_some_and(|own| own.starts_with(media_type))
        };
        let may_link =
            accepts("text/html") || accepts("text/css") || self.kind() == Some(AssetKind::Style);
        // A 304 has no body, so it would leave the assets unknown.
        if may_link
            && head.method.is_safe()
            && !self.caller.counters.linked_assets.was_read_lately(&key)
        {
            headers.remove(header::IF_NONE_MATCH);
            headers.remove(header::IF_MODIFIED_SINCE);
        }
        offer_only_readable_codings(headers);
        let is_forwarding = |name: &HeaderName| {
            let name = name.as_str().replace('_', "-");
            FORWARDING_HEADERS.iter().any(|start| name.starts_with(start))
        };
        if !(self.is_listed && headers.keys().any(is_forwarding))
            && let Ok(url) = url.parse()
        {
            self.requested.get_or_init(|| (url, key));
        }
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        let (head, Some((url, key))) = (&mut *response.head, self.requested.get()) else {
            return Ok(());
        };
        if REDIRECTS.contains(&head.status.as_u16()) {
            // Only an asset's redirect counts. Otherwise an open redirect would lead wherever the client likes.
            let location = text(&head.headers, header::LOCATION).zip(self.kind());
            if let Some(found) =
                location.and_then(|(location, kind)| Reference::resolve(url, location, kind))
            {
                self.references().add(found);
            }
        } else if response.has_body
            && let Some(scan) = self.scan(head, url, key)
        {
            response.body_filters.push(scan);
        }
        Ok(())
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

/// A browser also offers codings that need a dictionary from its cache.
fn offer_only_readable_codings(headers: &mut HeaderMap) {
    let is_readable = |offer: &&str| {
        let name = offer.split(';').next().unwrap_or_default().trim();
        name.parse::<ResponseCoding>().is_ok() || name.eq_ignore_ascii_case("identity")
    };
    let (readable, other): (Vec<_>, Vec<_>) =
        list(headers, header::ACCEPT_ENCODING).partition(is_readable);
    if !other.is_empty()
        && let Ok(value) = readable.join(", ").try_into()
    {
        headers.insert(header::ACCEPT_ENCODING, value);
    }
}
