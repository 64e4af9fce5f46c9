//! Opening a connection to an origin, directly or through the proxy of `proxy.upstream`.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::alpn::Alpn;
use super::error::{UpstreamError, UpstreamErrorKind};
use super::resolver::Resolver;
use super::socket::{NextHop, UpstreamSocket};
use super::tls_client::TlsClient;
use super::{parent_proxy, tcp};
use crate::audit::Recorded;
use crate::config::{Policy, Settings};
use crate::policy::Permit;
use crate::secrets::ParentProxy;
use crate::sys::diagnostics::error;
use crate::tls::MaybeTls;

/// Where an allowed request or tunnel goes.
pub(crate) struct Destination {
    pub permit: Recorded<Permit>,
    /// The proxy to go through, if `proxy.upstream` applies to the target.
    pub parent_proxy: Option<Arc<ParentProxy>>,
    /// The policy that allowed the request, for its timeouts and fixed addresses.
    pub policy: Arc<Policy>,
}

/// How a parent proxy is asked to carry the traffic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ParentMode {
    /// In a CONNECT tunnel.
    Tunnel,
    /// As plain HTTP requests with absolute URLs. Many proxies refuse a tunnel to port 80.
    AbsoluteUrls,
}

pub(crate) struct Connector {
    pub resolver: Arc<Resolver>,
    pub tls: TlsClient,
    /// The last failure of a parent proxy that the operator was told of.
    reported: Mutex<Option<(Weak<ParentProxy>, UpstreamErrorKind)>>,
}

impl Connector {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            resolver: Arc::new(Resolver::new(&settings.nameservers)),
            tls: TlsClient::new(settings.extra_roots.clone()),
            reported: Mutex::default(),
        }
    }

    /// `via` gives the `Via` header of a CONNECT to a parent proxy.
    pub(crate) async fn connect(
        &self,
        destination: &Destination,
        mode: ParentMode,
        via: impl FnOnce() -> String,
    ) -> Result<UpstreamSocket, UpstreamError> {
        let Destination { permit, parent_proxy, policy } = destination;
        if let Some(parent_proxy) = parent_proxy {
            return Box::pin(self.connect_through(parent_proxy, destination, mode, &via())).await;
        }
        let (addresses, port) = (permit.addresses(), permit.target().port());
        let stream = tcp::connect(addresses, port, policy.settings.timeouts.connect).await?;
        let address = match addresses {
            [only] => *only,
            _ => stream.peer_addr().map_err(|e| UpstreamErrorKind::Closed.caused_by(e))?.ip(),
        };
        Ok(UpstreamSocket::new(MaybeTls::Tcp(stream), NextHop::Origin(address)))
    }

    async fn connect_through(
        &self,
        parent_proxy: &Arc<ParentProxy>,
        destination: &Destination,
        mode: ParentMode,
        via: &str,
    ) -> Result<UpstreamSocket, UpstreamError> {
        let (permit, settings) = (&*destination.permit, &destination.policy.settings);
        let connected = self.connect_to_parent_proxy(parent_proxy, settings).await;
        let mut transport = connected.inspect_err(|error| self.report(parent_proxy, error))?;
        // A proxy that is sent a URL resolves the name again, which `pinAddress` forbids.
        if mode == ParentMode::AbsoluteUrls && !parent_proxy.pins_address {
            let origin = Box::new(permit.target().clone());
            let next_hop = NextHop::ParentProxy(Arc::clone(parent_proxy), origin);
            return Ok(UpstreamSocket::new(transport, next_hop));
        }
        let handshake = parent_proxy::open_tunnel(
            &mut transport,
            parent_proxy,
            permit.target(),
            permit.addresses(),
            via,
        );
        let opened = timeout(settings.timeouts.connect, handshake).await;
        let opened = opened.map_err(|_| UpstreamErrorKind::ConnectTimeout)?;
        opened.inspect_err(|error| self.report(parent_proxy, error))?;
        *self.reported.lock() = None;
        Ok(UpstreamSocket::new(transport, NextHop::ParentTunnel(Arc::clone(parent_proxy))))
    }

    /// The operator chose the parent proxy, so the address guard does not check its address.
    pub(crate) async fn connect_to_parent_proxy(
        &self,
        parent_proxy: &ParentProxy,
        settings: &Settings,
    ) -> Result<MaybeTls, UpstreamError> {
        use UpstreamErrorKind::{ParentProxyDns, ParentProxyTls, ParentProxyUnreachable};
        let (address, time_limit) = (&parent_proxy.url.address, settings.timeouts.connect);
        let resolved = self.resolver.resolve_for_operator(address.host(), settings).await;
        let resolved = resolved.map_err(|error| ParentProxyDns.caused_by(error))?;
        let stream = tcp::connect(&resolved, address.port(), time_limit).await;
        let mut transport = MaybeTls::Tcp(stream.map_err(|e| ParentProxyUnreachable.caused_by(e))?);
        if parent_proxy.url.is_tls {
            let handshake = self.tls.handshake(&mut transport, address.host(), Alpn::Http1);
            let result = Box::pin(timeout(time_limit, handshake)).await;
            let result = result.map_err(|elapsed| ParentProxyTls.caused_by(elapsed))?;
            result.map_err(UpstreamError::in_parent_proxy_handshake)?;
        }
        Ok(transport)
    }

    /// Tells the operator of an error that will fail every request through the parent proxy.
    /// The same error is reported once for as long as it lasts.
    pub(crate) fn report(&self, parent_proxy: &Arc<ParentProxy>, error: &UpstreamError) {
        use UpstreamErrorKind::{ParentProxyFailed, ParentProxyRefused};
        if matches!(error.kind, ParentProxyFailed | ParentProxyRefused) {
            return;
        }
        let current = Arc::downgrade(parent_proxy);
        let previous = self.reported.lock().replace((Weak::clone(&current), error.kind));
        if previous.is_none_or(|(proxy, kind)| kind != error.kind || !proxy.ptr_eq(&current)) {
            error!("proxy.upstream {}: {}", parent_proxy.url, error.with_causes());
        }
    }
}
