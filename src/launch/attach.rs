//! Piping a jail's connections to a separate proxy. Nothing that the jail sends is parsed here: the
//! proxy detects the protocol, and authorizes and records every request.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::tcp::WriteHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::denial_printer::DenialPrinter;
use super::remote::RemoteProxy;
use crate::proxy::ListenerMode;
use crate::tls::{FrameKind, MaybeTls, read_frame};

/// The pause when no connection can be accepted. Clients wait in the backlog meanwhile.
const ACCEPT_RETRY: Duration = Duration::from_millis(5);

/// After an upload has failed, how long to keep reading, since the proxy may have said why.
const DENIAL_GRACE: Duration = Duration::from_millis(100);

/// Serves one listener of the jail in the background.
pub(super) fn serve(
    listener: std::net::TcpListener,
    mode: ListenerMode,
    remote: Arc<RemoteProxy>,
    denials: DenialPrinter,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let attached = Arc::new(AttachedListener { remote, mode, denials });
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(Arc::clone(&attached).serve(client))),
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    });
    Ok(())
}

struct AttachedListener {
    remote: Arc<RemoteProxy>,
    mode: ListenerMode,
    denials: DenialPrinter,
}

impl AttachedListener {
    /// Any failure resets both connections, so that neither end mistakes it for a clean close.
    async fn serve(self: Arc<Self>, mut client: TcpStream) {
        let _ = client.set_nodelay(true);
        match self.remote.attach(&self.mode).await {
            Ok(mut proxy) => match self.copy_both_ways(&mut client, &mut proxy).await {
                Ok(()) => return,
                Err(_) => proxy.reset_on_drop(),
            },
            Err(error) => self.denials.print(format!("{error:#}")),
        }
        let _ = client.set_zero_linger();
    }

    /// Each direction is half-closed when its source ends.
    async fn copy_both_ways(&self, client: &mut TcpStream, proxy: &mut MaybeTls) -> io::Result<()> {
        let (mut from_client, to_client) = client.split();
        let (from_proxy, mut to_proxy) = tokio::io::split(proxy);
        let upload = async {
            tokio::io::copy(&mut from_client, &mut to_proxy).await?;
            to_proxy.shutdown().await
        };
        let download = self.download(BufReader::new(from_proxy), to_client);
        tokio::pin!(upload, download);
        let mut to_client = tokio::select! {
            uploaded = &mut upload => {
                if uploaded.is_err() {
                    let _ = timeout(DENIAL_GRACE, download).await;
                    return uploaded;
                }
                return download.await?.shutdown().await;
            }
            downloaded = &mut download => downloaded?,
        };
        to_client.shutdown().await?;
        upload.await
    }

    /// Passes data to the client and denials to the terminal, until the proxy closes its side.
    /// Returns `to_client` still open, since a socket that was reset can also read as closed.
    async fn download<'a>(
        &self,
        mut from_proxy: impl AsyncRead + Unpin,
        mut to_client: WriteHalf<'a>,
    ) -> io::Result<WriteHalf<'a>> {
        while let Some((kind, payload)) = read_frame(&mut from_proxy).await? {
            match kind {
                FrameKind::Data => to_client.write_all(&payload).await?,
                FrameKind::Denial => self.denials.print(String::from_utf8_lossy(&payload).into()),
                FrameKind::Handshake | FrameKind::Accepted => {
                    return Err(ErrorKind::InvalidData.into());
                }
            }
        }
        Ok(to_client)
    }
}
