//! Remembers the URLs that a service gives out, and sends a request to one just as it was given.

use std::sync::{Arc, OnceLock};

use ::url::{Position, Url};
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, request, response};

use super::messages::{MessageEdit, edit_messages};
use crate::policy::{Access, Link, Operation, Scheme, ServiceKind, ServiceUse, Target};
use crate::protocol::json::Json;
use crate::proxy::authz::links;
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{Filter, HttpError, Message};
use crate::proxy::http::filter::url;
use crate::proxy::http::headers::list;

const LFS_ACTIONS: [(&str, Method); 3] =
    [("download", Method::GET), ("upload", Method::PUT), ("verify", Method::POST)];

/// The proxy frames and routes the request itself.
const RESERVED: [HeaderName; 4] =
    [header::CONNECTION, header::CONTENT_LENGTH, header::HOST, header::TRANSFER_ENCODING];

pub(super) struct FollowLink(pub Arc<Link>);

impl Filter for FollowLink {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        request.head.headers.extend(self.0.headers.clone());
        Ok(url::set(&mut request.head.uri, self.0.url.clone().into())?)
    }
}

pub(super) struct CollectLinks {
    collector: Arc<LinkCollector>,
    is_lfs_batch: bool,
}

struct LinkCollector {
    used: ServiceUse,
    exchange: Arc<Exchange>,
    /// The URL of the request, against which a link is resolved.
    base: OnceLock<Url>,
}

/// Whether a link gets the service's key. It never does on another host than the one that gave it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Key {
    OnSameHost,
    Never,
}

impl CollectLinks {
    pub(super) fn new(used: &ServiceUse, exchange: &Arc<Exchange>, is_lfs_batch: bool) -> Self {
        let collector = LinkCollector {
            used: used.clone(),
            exchange: Arc::clone(exchange),
            base: OnceLock::new(),
        };
        Self { collector: Arc::new(collector), is_lfs_batch }
    }
}

impl Filter for CollectLinks {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        let LinkCollector { exchange, base, .. } = &*self.collector;
        let scheme = if exchange.request.scheme == Scheme::Https { "https" } else { "http" };
        if let Ok(url) =
            Url::parse(&format!("{scheme}://{}{}", exchange.target(), request.head.uri))
        {
            base.get_or_init(|| url);
        }
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        let (head, collector) = (&*response.head, Arc::clone(&self.collector));
        let is_download = matches!(collector.used.service.kind, ServiceKind::Download(_));
        let location =
            head.headers.get(header::LOCATION).and_then(|location| location.to_str().ok());
        if let Some(location) = location.filter(|_| head.status.is_redirection()) {
            collector.add(
                location,
                &Method::GET,
                HeaderMap::new(),
                if is_download { Key::OnSameHost } else { Key::Never },
            );
        }
        // GitHub names a repository by its number in the links to other pages of a list.
        if collector
            .used
            .request
            .operations
            .iter()
            .all(|own| matches!(own, Operation::Git(_, Access::Read)))
        {
            let pages =
                list(&head.headers, header::LINK).filter(|link| link.contains("rel=\"next\""));
            for url in
                pages.filter_map(|link| Some(link.strip_prefix('<')?.split_once('>')?.0)).take(1)
            {
                collector.add(url, &Method::GET, HeaderMap::new(), Key::OnSameHost);
            }
        }
        if self.is_lfs_batch && head.status.is_success() {
            edit_messages(response, &self.collector.exchange, move |batch| {
                collector.add_transfers(batch);
                Ok(MessageEdit::Keep)
            });
        }
        Ok(())
    }
}

impl LinkCollector {
    fn add_transfers(&self, batch: &[u8]) {
        let objects = Json::parse(batch).ok().and_then(|batch| member(batch, "objects")?.items());
        for actions in objects.into_iter().flatten().filter_map(|object| member(object, "actions"))
        {
            let is_upload =
                matches!(self.used.request.operations[..], [Operation::Git(_, Access::LfsUpload)]);
            for (name, method) in
                LFS_ACTIONS.iter().filter(|(_, method)| is_upload || method == Method::GET)
            {
                let Some(action) = member(actions, name) else { continue };
                let Some(href) = member(action, "href").and_then(Json::text) else { continue };
                let headers = headers_of(action);
                // Without a login of its own, git-lfs would send git's.
                let key = if headers.contains_key(header::AUTHORIZATION) {
                    Key::Never
                } else {
                    Key::OnSameHost
                };
                self.add(&href, method, headers, key);
            }
        }
    }

    fn add(&self, reference: &str, method: &Method, headers: HeaderMap, key: Key) -> Option<()> {
        let url = self.base.get()?.join(reference).ok()?;
        let target: Target = url[..Position::BeforePath].parse().ok()?;
        let operation = match self.used.request.operations.first()? {
            Operation::Download(_) => Operation::DownloadRedirect,
            Operation::Git(_, Access::Push(_) | Access::Write(_)) => return None,
            own => own.clone(),
        };
        let had_key = self.used.request.link.as_ref().is_none_or(|link| link.takes_key);
        let takes_key = key == Key::OnSameHost && had_key && target == *self.exchange.target();
        let link = Link {
            operation,
            url: url[Position::BeforePath..Position::AfterQuery].to_owned(),
            headers,
            takes_key,
        };
        links::remember(&self.exchange.caller(), &self.used.service, method, &target, link);
        Some(())
    }
}

fn member<'a>(object: Json<'a>, name: &str) -> Option<Json<'a>> {
    object.get(name).ok()?
}

fn headers_of(action: Json<'_>) -> HeaderMap {
    let Some(headers) = member(action, "header").and_then(Json::object) else {
        return HeaderMap::new();
    };
    let headers = headers.members().take(32).filter_map(|(name, value)| {
        let mut value = HeaderValue::try_from(&*value.text()?).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok().filter(|name| !RESERVED.contains(name))?, value))
    });
    headers.collect()
}
