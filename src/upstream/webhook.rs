//! Posting to a URL that the operator chose: a webhook of `proxy.notify`, or a collector.

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Request, StatusCode};
use http_body_util::Full;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::connector::Connector;
use super::error::{UpstreamError, UpstreamErrorKind};
use super::tls_client::Alpn;
use super::{parent_proxy, tcp};
use crate::config::{Settings, WebhookUrl};
use crate::policy::Target;
use crate::secrets::ParentProxy;
use crate::tls::MaybeTls;

impl Connector {
    pub(crate) async fn post_json(
        &self,
        url: &WebhookUrl,
        body: Bytes,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<StatusCode, UpstreamError> {
        let headers = [(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        self.post(url, HeaderMap::from_iter(headers), body, parent, settings).await
    }

    /// Follows no redirect and reads no body. The caller sets the time limit.
    pub(crate) async fn post(
        &self,
        url: &WebhookUrl,
        headers: HeaderMap,
        body: Bytes,
        parent: Option<&ParentProxy>,
        settings: &Settings,
    ) -> Result<StatusCode, UpstreamError> {
        let mut transport = self.connect_to_webhook(&url.address, parent, settings).await?;
        if url.is_tls {
            self.tls.handshake(&mut transport, url.address.host(), Alpn::Http1).await?;
        }
        let mut request = Request::post(url.path.clone())
            .header(HOST, url.authority())
            .header(USER_AGENT, concat!("egret/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(body))
            .map_err(|error| UpstreamErrorKind::Closed.caused_by(error))?;
        request.headers_mut().extend(headers);
        let closed = |error| UpstreamErrorKind::Closed.caused_by(error);
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(transport)).await.map_err(closed)?;
        // Once the connection has ended, the response or its error is ready.
        let drive = async {
            let _ = connection.await;
            std::future::pending().await
        };
        let response = tokio::select! {
            response = sender.send_request(request) => response,
            never = drive => never,
        };
        Ok(response.map_err(closed)?.status())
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
