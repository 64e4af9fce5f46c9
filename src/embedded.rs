//! A proxy inside another program.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use tokio::sync::oneshot;

use crate::api::ApiServer;
use crate::config::PolicyPaths;
use crate::config::default_state_folder;
use crate::proxy::{Server, ServerOptions, runtime};

/// What `egret serve` runs, on threads of its own. The proxy reloads its policy files, and shares its store and
/// log with the `egret` command, but handles no signals.
///
/// It raises the process's limit on open files, and writes warnings to standard error.
///
/// ```
/// use std::io::{Read, Write};
///
/// let folder = tempfile::tempdir()?;
/// let policy = folder.path().join("egret.json5");
/// std::fs::write(&policy, r#"{
///   proxy: { listen: "127.0.0.1:0" },
///   agents: { reader: { listen: "127.0.0.1:0" } },
/// }"#)?;
/// let proxy = egret::Proxy::start(&policy)?;
///
/// let mut client = std::net::TcpStream::connect(proxy.address_of("reader").unwrap())?;
/// client.write_all(b"CONNECT example.org:443 HTTP/1.1\r\n\r\n")?;
/// let mut answer = String::new();
/// client.read_to_string(&mut answer)?;
/// assert!(answer.contains("tool_not_allowed"));
///
/// drop(client);
/// proxy.stop()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Proxy {
    addresses: ListenAddresses,
    /// Dropping the sender begins the drain.
    running: Option<(oneshot::Sender<()>, JoinHandle<anyhow::Result<()>>)>,
}

#[derive(Debug)]
struct ListenAddresses {
    shared: Vec<SocketAddr>,
    own: Vec<(String, SocketAddr)>,
}

/// Why a [`Proxy`] did not start, or did not stop cleanly.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct ProxyError(anyhow::Error);

impl Proxy {
    /// Loads the policy at `path`, with its state folder beside it, and returns once it listens.
    pub fn start(path: impl AsRef<Path>) -> Result<Self, ProxyError> {
        let (path, (report, started)) = (path.as_ref().to_owned(), mpsc::channel());
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            let state = default_state_folder(&path);
            let setup = ServerOptions::serving(PolicyPaths::new(path, None), state, &[])?;
            let own =
                setup.listeners.own_ports().map(|(agent, address)| (agent.to_owned(), address));
            let addresses =
                ListenAddresses { shared: setup.listeners.shared().collect(), own: own.collect() };
            let api = ApiServer::prepare(&setup)?;
            let mut server = Server::start(setup)?;
            let api = api.and_then(|api| api.start(&mut server));
            let _ = report.send(addresses);
            let _ = stopped.await;
            drop(api);
            server.stop(std::future::pending()).await
        };
        let thread = thread::Builder::new().name("egret".into());
        let thread = thread.spawn(|| runtime()?.block_on(serve));
        let thread = thread.map_err(|error| ProxyError(error.into()))?;
        match started.recv() {
            Ok(addresses) => Ok(Self { addresses, running: Some((stop, thread)) }),
            Err(_) => Err(finish(thread)
                .err()
                .unwrap_or(ProxyError(anyhow!("the proxy stopped at once")))),
        }
    }

    /// The addresses of `proxy.listen`, which accept credentials.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses.shared
    }

    /// The agent's own port, if it has one.
    pub fn address_of(&self, agent: &str) -> Option<SocketAddr> {
        self.addresses.own.iter().find(|(own, _)| own == agent).map(|(_, address)| *address)
    }

    /// Blocks while open requests finish, for at most `proxy.timeouts.drain`, and ends the log.
    /// Dropping the proxy does the same, and ignores an error.
    pub fn stop(mut self) -> Result<(), ProxyError> {
        self.drain()
    }

    fn drain(&mut self) -> Result<(), ProxyError> {
        let Some((stop, thread)) = self.running.take() else { return Ok(()) };
        drop(stop);
        finish(thread)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.drain();
    }
}

fn finish(thread: JoinHandle<anyhow::Result<()>>) -> Result<(), ProxyError> {
    let result = thread.join().unwrap_or_else(|_| Err(anyhow!("the proxy's thread panicked")));
    crate::sys::diagnostics::flush();
    result.map_err(ProxyError)
}
