//! Publishes ports of a jail's loopback interface on the host's.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

const MAX_PORTS: usize = 64;

/// Further clients of a port wait in its backlog.
const MAX_CONNECTIONS: usize = 256;

const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Binds the ports on the host. `own` are the addresses of the proxy's listeners in the jail.
pub(super) fn bind(
    ports: &BTreeSet<u16>,
    own: &[SocketAddrV4],
) -> anyhow::Result<Vec<std::net::TcpListener>> {
    ensure!(ports.len() <= MAX_PORTS, "a jail publishes at most {MAX_PORTS} ports");
    let bind = |&port: &u16| {
        let address = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
        ensure!(
            !own.contains(&address),
            "cannot publish port {port}, because in the jail that port leads to the proxy"
        );
        std::net::TcpListener::bind(address).with_context(|| format!("cannot publish port {port}"))
    };
    ports.iter().map(bind).collect()
}

/// Serves the host's listeners on a new thread, which must be in the jail's network namespace.
pub(super) fn serve(listeners: Vec<std::net::TcpListener>) -> std::io::Result<()> {
    if listeners.is_empty() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for listener in listeners {
        let (_context, port) = (runtime.enter(), listener.local_addr()?.port());
        listener.set_nonblocking(true)?;
        runtime.spawn(accept(TcpListener::from_std(listener)?, port));
    }
    std::thread::Builder::new()
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map(drop)
}

async fn accept(listener: TcpListener, port: u16) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(async move { (relay(client, port).await, slot) })),
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
}

/// A server that binds `localhost` may have taken either address.
async fn relay(mut client: TcpStream, port: u16) -> std::io::Result<()> {
    let addresses: [SocketAddr; 2] =
        [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
    let mut server = TcpStream::connect(&addresses[..]).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
