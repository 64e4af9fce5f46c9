//! The listening sockets of a process.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::config::Policy;
use crate::identity::{AgentListener, CredentialKey, ListenerAuth};
use crate::proxy::conn::ListenerMode;

const BACKLOG: u32 = 4096;

/// The pause when no connection can be accepted. Clients wait in the backlog meanwhile.
const ACCEPT_RETRY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Listeners {
    pub(crate) proxy: Vec<Listener>,
    pub(crate) admin: Option<Listener>,
    pub(crate) api: Option<Listener>,
}

pub(crate) struct Listener {
    socket: TcpListener,
    pub(crate) address: SocketAddr,
    pub(super) auth: ListenerAuth,
    pub(super) mode: ListenerMode,
}

impl Listeners {
    /// Listens on the `shared` addresses, which accept credentials, and on the other addresses that
    /// `policy` names.
    pub(crate) fn open(shared: &[SocketAddr], policy: &Policy) -> anyhow::Result<Self> {
        let shared = shared.iter().map(|&address| Listener::open(address, None));
        let per_agent = policy.layers.agents.iter().filter_map(|(agent, entry)| {
            let port = AgentListener {
                agent: Arc::clone(agent),
                configured: entry.port.as_ref()?.address,
            };
            Some(
                Listener::open(port.configured, Some(port))
                    .with_context(|| format!("agent {agent:?}")),
            )
        });
        let admin = policy
            .settings
            .admin
            .map(|address| Listener::open(address, None).context("proxy.admin"));
        let api = policy
            .settings
            .api
            .as_ref()
            .map(|api| Listener::open(api.listen, None).context("proxy.api"));
        let secured = policy.settings.listener.iter().flat_map(|tls| &tls.listen).map(|&address| {
            let listener = Listener::open(address, None).context("proxy.tls")?;
            Ok(Listener { mode: ListenerMode::SecureProxy, ..listener })
        });
        Ok(Self {
            proxy: shared.chain(secured).chain(per_agent).collect::<Result<_, _>>()?,
            admin: admin.transpose()?,
            api: api.transpose()?,
        })
    }

    pub(crate) fn only(listener: Listener) -> Self {
        Self { proxy: vec![listener], ..Self::default() }
    }

    pub(crate) fn shared(&self) -> impl Iterator<Item = SocketAddr> {
        self.shared_as(ListenerMode::Proxy)
    }

    pub(crate) fn secured(&self) -> impl Iterator<Item = SocketAddr> {
        self.shared_as(ListenerMode::SecureProxy)
    }

    fn shared_as(&self, mode: ListenerMode) -> impl Iterator<Item = SocketAddr> {
        let shared =
            self.proxy.iter().filter(|listener| matches!(listener.auth, ListenerAuth::Shared));
        shared.filter(move |listener| listener.mode == mode).map(|listener| listener.address)
    }

    pub(crate) fn own_ports(&self) -> impl Iterator<Item = (&str, SocketAddr)> {
        self.proxy.iter().filter_map(|listener| match &listener.auth {
            ListenerAuth::Agent(port) => Some((&*port.agent, listener.address)),
            ListenerAuth::Shared | ListenerAuth::Launched(_) => None,
        })
    }

    pub(crate) fn admin(&self) -> Option<SocketAddr> {
        self.admin.as_ref().map(|listener| listener.address)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = SocketAddr> {
        self.proxy.iter().chain(&self.admin).chain(&self.api).map(|listener| listener.address)
    }
}

impl Listener {
    /// A listener for something other than the proxy.
    pub(crate) fn bind(address: SocketAddr) -> anyhow::Result<Self> {
        Self::open(address, None)
    }

    fn open(address: SocketAddr, agent: Option<AgentListener>) -> anyhow::Result<Self> {
        let open = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this option would let another process take the port over.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            let address = listener.local_addr()?;
            let auth = agent.map(Arc::new).map_or(ListenerAuth::Shared, ListenerAuth::Agent);
            std::io::Result::Ok(Self { socket: listener, address, auth, mode: ListenerMode::Proxy })
        };
        open().with_context(|| format!("cannot listen on {address}"))
    }

    /// Takes over a socket that was opened for a launched process. With a `credential`, every
    /// client is authenticated as that credential.
    pub(crate) fn adopt(
        listener: std::net::TcpListener,
        mode: ListenerMode,
        credential: Option<CredentialKey>,
    ) -> std::io::Result<Self> {
        listener.set_nonblocking(true)?;
        let (address, auth) = (
            listener.local_addr()?,
            credential.map_or(ListenerAuth::Shared, ListenerAuth::Launched),
        );
        Ok(Self { socket: TcpListener::from_std(listener)?, address, auth, mode })
    }

    /// Whether a sub-agent may be sent here. On an agent's own port, a sub-agent could leave out
    /// its token.
    pub(crate) fn accepts_tokens(&self) -> bool {
        self.mode == ListenerMode::Proxy && !matches!(self.auth, ListenerAuth::Agent(_))
    }

    pub(crate) async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((stream, client)) => return (stream, canonical(client)),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }
}

pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
