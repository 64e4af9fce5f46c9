//! Leaves a request only the headers that a download needs, and no free text in their values.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, request, response};

use crate::limits::ServiceState;
use crate::policy::{Account, ServiceUse};
use crate::protocol::credential_names::is_credential_header;
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{Filter, HttpError, Message};
use crate::proxy::http::headers::{list, own_via, take_all};

/// The types by which package indexes, registries and APIs choose what to send.
const MEDIA_TYPES: &str = "application/vnd.pypi.simple.v1+json application/vnd.pypi.simple.v1+html \
    application/vnd.npm.install-v1+json application/vnd.oci.image.index.v1+json \
    application/vnd.oci.image.manifest.v1+json application/vnd.docker.distribution.manifest.list.v2+json \
    application/vnd.docker.distribution.manifest.v2+json application/vnd.git-lfs+json \
    application/vnd.git-lfs application/vnd.github+json application/vnd.github.v3+json \
    application/vnd.github.raw application/vnd.github.raw+json application/vnd.github.v3.raw \
    application/vnd.github.v3.diff application/vnd.github.v3.patch \
    application/x-git-upload-pack-request application/x-git-upload-pack-result \
    application/octet-stream application/json text/markdown text/html text/plain application/xml */*";
const CODINGS: &str = "gzip deflate br zstd identity";
const GIT_PROTOCOL: HeaderName = HeaderName::from_static("git-protocol");
const CACHE_DIRECTIVES: &str = "no-cache max-age=0";

pub(super) struct DownloadFilter {
    state: Arc<ServiceState>,
    target: String,
    /// The agent's own login is let through.
    keeps_login: bool,
}

impl DownloadFilter {
    pub(super) fn new(used: &ServiceUse, exchange: &Exchange) -> Self {
        let state = exchange.caller().counters.service(&used.service.name);
        Self {
            state,
            target: exchange.target().to_string(),
            keeps_login: used.service.account == Account::Agent,
        }
    }

    /// A date or an entity tag must be one that the origin gave.
    fn validator(&self, value: &str) -> Option<String> {
        self.state.validators.get(&[&self.target, value]).map(|()| value.to_owned())
    }
}

impl Filter for DownloadFilter {
    fn on_request(&self, request: &mut Message<'_, request::Parts>) -> Result<(), HttpError> {
        let sent = take_all(request.head);
        let text = |name: &HeaderName| sent.get(name)?.to_str().ok();
        let validator = |name| text(&name).and_then(|value| self.validator(value));
        let if_range = validator(header::IF_RANGE);
        let is_range_safe = if_range.is_some() || !sent.contains_key(header::IF_RANGE);
        let is_upload = !matches!(request.head.method, Method::GET | Method::HEAD);
        let rewritten = [
            (header::HOST, text(&header::HOST).map(str::to_ascii_lowercase)),
            (header::USER_AGENT, Some("egret".to_owned())),
            (header::ACCEPT, known_members(&sent, header::ACCEPT, MEDIA_TYPES)),
            (header::ACCEPT_ENCODING, known_members(&sent, header::ACCEPT_ENCODING, CODINGS)),
            (header::CACHE_CONTROL, known_members(&sent, header::CACHE_CONTROL, CACHE_DIRECTIVES)),
            (
                header::CONTENT_TYPE,
                known_members(&sent, header::CONTENT_TYPE, MEDIA_TYPES).filter(|_| is_upload),
            ),
            (
                header::CONTENT_ENCODING,
                known_members(&sent, header::CONTENT_ENCODING, CODINGS).filter(|_| is_upload),
            ),
            (GIT_PROTOCOL, known_members(&sent, GIT_PROTOCOL, "version=2")),
            (header::RANGE, text(&header::RANGE).and_then(one_range).filter(|_| is_range_safe)),
            (header::IF_RANGE, if_range),
            (header::IF_NONE_MATCH, validator(header::IF_NONE_MATCH)),
            (header::IF_MODIFIED_SINCE, validator(header::IF_MODIFIED_SINCE)),
        ];
        let headers = &mut request.head.headers;
        headers.extend(
            rewritten
                .into_iter()
                .filter_map(|(name, value)| Some((name, HeaderValue::try_from(value?).ok()?))),
        );
        headers.extend(own_via(&sent));
        let is_kept = |name: &HeaderName| {
            is_upload && [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].contains(name)
                || self.keeps_login && is_credential_header(name.as_str())
        };
        headers.extend(
            sent.iter()
                .filter(|(name, _)| is_kept(name))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        Ok(())
    }

    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        for name in [header::ETAG, header::LAST_MODIFIED] {
            if let Some(value) = response.head.headers.get(name).and_then(|own| own.to_str().ok()) {
                self.state.validators.insert(&[&self.target, value], (), 0);
            }
        }
        Ok(())
    }
}

/// Those of the `known` words that a header lists, in a fixed order and without their parameters.
fn known_members(headers: &HeaderMap, name: HeaderName, known: &str) -> Option<String> {
    let members =
        list(headers, name).take(32).filter(|member| !member.replace(' ', "").ends_with(";q=0"));
    let members: Vec<_> =
        members.filter_map(|member| member.split(';').next()).map(str::trim).collect();
    let listed = known
        .split_whitespace()
        .filter(|word| members.iter().any(|own| own.eq_ignore_ascii_case(word)));
    Some(listed.collect::<Vec<_>>().join(", ")).filter(|listed| !listed.is_empty())
}

fn one_range(value: &str) -> Option<String> {
    let number = |text: &str| {
        if text.is_empty() {
            Some(String::new())
        } else {
            text.parse::<u64>().ok().map(|n| n.to_string())
        }
    };
    let (first, last) = value.strip_prefix("bytes=")?.split_once('-')?;
    Some(format!("bytes={}-{}", number(first)?, number(last)?))
}
