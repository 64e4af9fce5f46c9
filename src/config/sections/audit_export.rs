//! `audit.export`: the OpenTelemetry collector that is sent the audit log.

use std::fmt;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::PathAndQuery;

use crate::config::model::credential_source::{CredentialSource, Password, read_secret_source};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::config::syntax::webhook_url::WebhookUrl;
use crate::sys::files::WatchedFiles;

const GRPC_PORT: u16 = 4317;

const OWN_HEADERS: [HeaderName; 6] = [
    header::CONNECTION,
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::HOST,
    header::TRANSFER_ENCODING,
];

pub(crate) struct ExportSettings {
    pub url: WebhookUrl,
    headers: Vec<(HeaderName, CredentialSource)>,
    /// The section as JSON text, by which a reload knows that it has changed.
    text: String,
}

impl ExportSettings {
    pub(super) fn read(node: Node<'_>) -> Option<Self> {
        let headers = node.get("headers").into_iter().flat_map(Node::entries);
        let headers = headers.filter_map(|(name, value)| read_header(name, value)).collect();
        Some(Self { url: read_url(node.get("otlp")?)?, headers, text: node.to_json().to_string() })
    }

    /// Reads the values from their sources. No error includes a value.
    pub(crate) fn headers(&self) -> Result<HeaderMap, String> {
        let read = |(name, source): &(HeaderName, CredentialSource)| {
            let value =
                source.read(&mut WatchedFiles::default()).and_then(|text| parse_value(&text));
            let value = value.map_err(|cause| format!("audit.export.headers.{name}: {cause}"))?;
            Ok((name.clone(), value))
        };
        self.headers.iter().map(read).collect()
    }

    pub(in crate::config) fn credential_sources(&self) -> impl Iterator<Item = &CredentialSource> {
        self.headers.iter().map(|(_, source)| source)
    }
}

fn read_url(node: Node<'_>) -> Option<WebhookUrl> {
    let mut url: WebhookUrl = node.parse(|text| {
        text.parse().or(Err(
            "expected a URL with no user or password, like \"https://collector.example.org:4318\"",
        ))
    })?;
    if url.path == "/" {
        url.path = PathAndQuery::from_static("/v1/logs");
    }
    if url.address.port() == GRPC_PORT {
        let message = "4317 is the usual port of OTLP/gRPC. Egret sends OTLP/HTTP, usually to 4318";
        node.report(Severity::Warning, message);
    }
    if !url.is_tls && !url.address.host().is_loopback() {
        let message =
            "the records cross the network in the clear: use https:// if the collector supports it";
        node.report_key(Severity::Warning, message);
    }
    Some(url)
}

fn read_header(name: &str, node: Node<'_>) -> Option<(HeaderName, CredentialSource)> {
    let Some(name) = name.parse().ok().filter(|name| !OWN_HEADERS.contains(name)) else {
        node.report_key(Severity::Error, "this is not the name of a header that may be set");
        return None;
    };
    let Some(text) = node.text() else {
        return Some((name, CredentialSource::External(read_secret_source(node)?)));
    };
    if let Err(cause) = parse_value(text) {
        node.report_key(Severity::Error, cause);
    }
    Some((name, CredentialSource::Inline(Password(text.to_owned()))))
}

fn parse_value(text: &str) -> Result<HeaderValue, String> {
    text.trim().parse().or(Err("a header's value cannot have control characters".into()))
}

impl PartialEq for ExportSettings {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for ExportSettings {}

/// The path and the headers are left out, because they may be secrets.
impl fmt::Debug for ExportSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url.authority())
    }
}
