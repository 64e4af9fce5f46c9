//! Requests to a URL that the operator chose: a webhook of `proxy.notify`, a collector or an issuer.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Collected, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;

use super::alpn::Alpn;
use super::connector::Connector;
use super::error::{UpstreamError, UpstreamErrorKind};
use super::{parent_proxy, tcp};
use crate::config::{Settings, WebhookUrl};
use crate::policy::Target;
use crate::secrets::ParentProxy;
use crate::tls::MaybeTls;

const MAX_POST_RESPONSE: usize = 64 << 10;

/// How long a response's body may take after its head.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

impl Connector {
    /// Follows no redirect and reads no body. The caller sets the time limit.
    pub(crate) async fn post_json(
        &self,
        url: &WebhookUrl,
        body: Bytes,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<StatusCode, UpstreamError> {
        let headers = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        let request = post_request(HeaderMap::from_iter(headers), body);
        Ok(self.send_to(url, request, None, parent, settings).await?.status())
    }

    /// Follows no redirect. A body that is long, late or broken is returned as empty, because the status
    /// still holds. The caller sets the time limit.
    pub(crate) async fn post(
        &self,
        url: &WebhookUrl,
        headers: HeaderMap,
        body: Bytes,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<Response<Bytes>, UpstreamError> {
        let (request, limit) = (post_request(headers, body), Some(MAX_POST_RESPONSE));
        Ok(self
            .send_to(url, request, limit, parent, settings)
            .await?
            .map(Result::unwrap_or_default))
    }

    /// Follows no redirect, and fails if the body is longer than `limit`. The caller sets the time limit.
    pub(super) async fn get(
        &self,
        url: &WebhookUrl,
        limit: usize,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<Response<Bytes>, UpstreamError> {
        let response = self.send_to(url, Request::default(), Some(limit), parent, settings).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body?))
    }

    /// With no `limit`, the response's body is not read.
    async fn send_to(
        &self,
        url: &WebhookUrl,
        request: Request<Full<Bytes>>,
        limit: Option<usize>,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<Response<Result<Bytes, UpstreamError>>, UpstreamError> {
        let (head, body) = request.into_parts();
        let mut transport = self.connect_to_webhook(&url.address, parent, settings).await?;
        if url.is_tls {
            self.tls.handshake(&mut transport, url.address.host(), Alpn::Http1).await?;
        }
        let mut request = Request::builder()
            .method(head.method)
            .uri(url.path.clone())
            .header(HOST, url.authority())
            .header(USER_AGENT, concat!("egret/", env!("CARGO_PKG_VERSION")))
            .body(body)
            .map_err(|error| UpstreamErrorKind::Closed.caused_by(error))?;
        request.headers_mut().extend(head.headers);
        let closed = |error| UpstreamErrorKind::Closed.caused_by(error);
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(transport)).await.map_err(closed)?;
        // Once the connection has ended, the response or its error is ready.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        let receive = async {
            let (head, body) = sender.send_request(request).await.map_err(closed)?.into_parts();
            let Some(limit) = limit else {
                return Ok(Response::from_parts(head, Ok(Bytes::new())));
            };
            let body = timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await;
            let body = body.unwrap_or_else(|late| Err(late.into())).map(Collected::to_bytes);
            let body = body.map_err(|error| UpstreamErrorKind::Closed.caused_by(error));
            Ok(Response::from_parts(head, body))
        };
        tokio::select! {
            response = receive => response,
            never = drive => never,
        }
    }

    /// The operator chose the webhook, so neither the policy nor the address guard checks it.
    async fn connect_to_webhook(
        &self,
        target: &Target,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<MaybeTls, UpstreamError> {
        let resolved = self.resolver.resolve_for_operator(target.host(), settings).await;
        let addresses = resolved.as_deref().unwrap_or_default();
        let uses_parent = settings.parent.as_ref().is_some_and(|config| {
            (resolved.is_ok() || config.allows_unresolved) && config.should_proxy(target, addresses)
        });
        if let Some(parent) = parent.filter(|_| uses_parent) {
            let mut transport = self.connect_to_parent_proxy(parent, settings).await?;
            parent_proxy::open_tunnel(&mut transport, parent, target, addresses, "1.1 egret")
                .await?;
            return Ok(transport);
        }
        tcp::connect(&resolved?, target.port(), settings.timeouts.connect).await.map(MaybeTls::Tcp)
    }
}

fn post_request(headers: HeaderMap, body: Bytes) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::new(body));
    (*request.method_mut(), *request.headers_mut()) = (http::Method::POST, headers);
    request
}
