//! Accepts the API's connections, with TLS if the policy has a certificate for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use bytes::Bytes;
use hyper::server::conn::http1::Builder;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::auth::Client;
use super::policy_source::PolicySource;
use super::routes::router;
use super::state::Api;
use crate::config::TlsListenerConfig;
use crate::control::Operator;
use crate::proxy::{Listener, Server, ServerOptions};
use crate::sys::diagnostics::error;
use crate::sys::files::WatchedFiles;
use crate::tls::{ListenerTls, MaybeTls, ServerConfigs};

/// At this limit the oldest connection that has shown no key is closed, or else the oldest of all,
/// so that idle connections cannot lock an operator out.
const MAX_CONNECTIONS: usize = 128;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD: usize = 64 << 10;

/// The API of `proxy.api`, ready to start.
pub(crate) struct ApiServer {
    operator: Operator,
    certificate: Option<Arc<Certificate>>,
}

impl ApiServer {
    /// Fails, before the proxy has started, if the certificate cannot be used.
    pub(crate) fn prepare(options: &ServerOptions) -> anyhow::Result<Option<Self>> {
        let settings = &options.loaded.policy.settings;
        let Some(api) = &settings.api else { return Ok(None) };
        let certificate =
            api.tls.clone().map(Certificate::read).transpose().context("proxy.api")?;
        let operator = Operator::new(options.paths.clone(), settings.audit.clone());
        Ok(Some(Self { operator, certificate }))
    }

    /// Serves until the result is dropped.
    pub(crate) fn start(self, proxy: &mut Server) -> Option<JoinSet<()>> {
        let listener = proxy.api_listener.take()?;
        let api = Api::new(self.operator, PolicySource::Proxy(Arc::clone(&proxy.control)), None);
        Some(JoinSet::from_iter([serve(listener, api, self.certificate)]))
    }
}

/// A certificate that is read again when its files change.
pub(super) struct Certificate {
    settings: TlsListenerConfig,
    current: Mutex<(WatchedFiles, ServerConfigs)>,
}

impl Certificate {
    fn read(settings: TlsListenerConfig) -> anyhow::Result<Arc<Self>> {
        let mut watched = WatchedFiles::default();
        let configs = ListenerTls::read(&settings, &mut watched)?.configs;
        Ok(Arc::new(Self { settings, current: Mutex::new((watched, configs)) }))
    }

    fn configs(&self) -> ServerConfigs {
        let (watched, configs) = &mut *self.current.lock();
        if watched.refreshed() != *watched {
            *watched = WatchedFiles::default();
            match ListenerTls::read(&self.settings, watched) {
                Ok(tls) => *configs = tls.configs,
                Err(error) => error!("proxy.api keeps its previous certificate: {error:#}"),
            }
        }
        configs.clone()
    }
}

pub(super) async fn serve(
    listener: Listener,
    api: Arc<Api>,
    certificate: Option<Arc<Certificate>>,
) {
    let (router, mut tasks) = (router(&api), JoinSet::new());
    let mut open = Vec::<(AbortHandle, Arc<Client>)>::new();
    loop {
        let (stream, peer) = listener.accept().await;
        while tasks.try_join_next().is_some() {}
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS {
            let unknown = open.iter().position(|(_, client)| !client.is_known.load(Relaxed));
            open.remove(unknown.unwrap_or(0)).0.abort();
        }
        let client = Arc::new(Client { address: peer.ip(), is_known: false.into() });
        let connection =
            serve_connection(stream, certificate.clone(), router.clone(), Arc::clone(&client));
        open.push((tasks.spawn(connection), client));
    }
}

async fn serve_connection(
    stream: TcpStream,
    certificate: Option<Arc<Certificate>>,
    router: Router,
    client: Arc<Client>,
) {
    let _ = stream.set_nodelay(true);
    let Some(certificate) = certificate else { return serve_http(stream, router, client).await };
    let mut stream = MaybeTls::Tcp(stream);
    if let Ok(configs) = spawn_blocking(move || certificate.configs()).await
        && let Ok(Ok(())) = timeout(HEAD_TIMEOUT, stream.accept(&configs, Bytes::new())).await
    {
        serve_http(stream, router, client).await;
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    client: Arc<Client>,
) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: http::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Arc::clone(&client));
        routes.call(request)
    });
    let _ = Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(MAX_HEAD)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
