//! A connection to a client or an origin: TCP, under any number of layers of TLS.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use rustls::pki_types::ServerName;
use rustls::server::Acceptor;
use rustls::{ClientConfig, CommonState};
use smallvec::SmallVec;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_rustls::{LazyConfigAcceptor, TlsConnector, TlsStream};

use super::framed::Framed;
use super::server_configs::ServerConfigs;

/// `send` has less of the kernel to go through than `writev`, which is worth a copy of this size.
const MAX_JOINED_WRITE: usize = 4096;

pub(crate) enum MaybeTls {
    Tcp(TcpStream),
    Tls(Box<TlsStream<Rewind>>),
    /// A connection that `egret run --proxy` has attached.
    Framed(Box<Framed>),
    /// A handshake failed or was cancelled, which closed the socket.
    Closed,
}

/// The stream under a layer of TLS. It first replays the bytes that were already read from it.
pub(crate) struct Rewind {
    unread: Bytes,
    transport: MaybeTls,
}

impl MaybeTls {
    /// Adds a layer of TLS as its server. `hello` holds the bytes that were already read.
    pub(crate) async fn accept(&mut self, configs: &ServerConfigs, hello: Bytes) -> io::Result<()> {
        let inner = Rewind { unread: hello, transport: std::mem::replace(self, Self::Closed) };
        let started = LazyConfigAcceptor::new(Acceptor::default(), inner).await?;
        let config = configs.select(&started.client_hello());
        *self = Self::Tls(Box::new(started.into_stream(config).await?.into()));
        Ok(())
    }

    /// Adds a layer of TLS as its client.
    pub(crate) async fn connect(
        &mut self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<()> {
        let inner =
            Rewind { unread: Bytes::new(), transport: std::mem::replace(self, Self::Closed) };
        *self = Self::Tls(Box::new(TlsConnector::from(config).connect(name, inner).await?.into()));
        Ok(())
    }

    /// Sends all later writes as frames, together with the lines that arrive in `denials`.
    pub(crate) fn add_framing(&mut self, denials: mpsc::Receiver<String>) {
        let transport = std::mem::replace(self, Self::Closed);
        *self = Self::Framed(Box::new(Framed::new(transport, denials)));
    }

    /// The socket, if there is no TLS or framing over it.
    pub(crate) fn plain_tcp(&self) -> Option<&TcpStream> {
        if let Self::Tcp(stream) = self { Some(stream) } else { None }
    }

    /// The socket at the bottom.
    pub(crate) fn tcp(&self) -> Option<&TcpStream> {
        match self {
            Self::Tls(tls) => tls.get_ref().0.transport.tcp(),
            Self::Framed(framed) => framed.transport.tcp(),
            _ => self.plain_tcp(),
        }
    }

    /// The uppermost layer of TLS.
    pub(crate) fn tls(&self) -> Option<&CommonState> {
        if let Self::Tls(tls) = self { Some(tls.get_ref().1) } else { None }
    }

    /// The server name that a client sent in the uppermost layer.
    pub(crate) fn server_name(&self) -> Option<&str> {
        let Self::Tls(tls) = self else { return None };
        if let TlsStream::Server(tls) = &**tls { tls.get_ref().1.server_name() } else { None }
    }

    pub(crate) fn speaks_http2(&self) -> bool {
        self.tls().is_some_and(|tls| tls.alpn_protocol() == Some(b"h2"))
    }

    /// Makes the close a TCP reset, which discards the data that the kernel has not sent.
    pub(crate) fn reset_on_drop(&self) {
        self.tcp().into_iter().for_each(|stream| drop(stream.set_zero_linger()));
    }

    /// Sends the records of an earlier write. Rustls would otherwise queue 64 KiB for a slow peer.
    fn poll_send_records(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Tls(tls) if tls.get_ref().1.wants_write() => Pin::new(&mut **tls).poll_flush(cx),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// Waits until the peer closes its side (true) or sends more data (false). No data is consumed.
    pub(crate) fn poll_is_eof(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        match self {
            Self::Tcp(stream) => {
                stream.poll_peek(cx, &mut ReadBuf::new(&mut [0])).map_ok(|count| count == 0)
            }
            Self::Tls(tls) => {
                let filled = ready!(Pin::new(&mut **tls).poll_fill_buf(cx));
                Poll::Ready(
                    filled
                        .map(<[u8]>::is_empty)
                        .or_else(|e| ignore_missing_close_notify(e).map(|()| true)),
                )
            }
            Self::Framed(framed) => framed.transport.poll_is_eof(cx),
            Self::Closed => Poll::Ready(Ok(true)),
        }
    }
}

/// Many peers close without sending `close_notify`. HTTP's framing still reveals a truncated message.
fn ignore_missing_close_notify(error: io::Error) -> io::Result<()> {
    if error.kind() == ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) }
}

macro_rules! on_stream {
    ($transport:expr, $method:ident($($argument:expr),*)) => {
        match $transport.get_mut() {
            MaybeTls::Tcp(stream) => Pin::new(stream).$method($($argument),*),
            MaybeTls::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
            MaybeTls::Framed(stream) => Pin::new(&mut **stream).$method($($argument),*),
            MaybeTls::Closed => Poll::Ready(Err(ErrorKind::NotConnected.into())),
        }
    };
}

impl AsyncRead for MaybeTls {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        on_stream!(self, poll_read(cx, buffer))
            .map(|read| read.or_else(ignore_missing_close_notify))
    }
}

impl AsyncWrite for MaybeTls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send_records(cx))?;
        on_stream!(self, poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        match slices {
            [only] => self.poll_write(cx, only),
            _ if length <= MAX_JOINED_WRITE && self.plain_tcp().is_some() => {
                let mut joined = SmallVec::<[u8; MAX_JOINED_WRITE]>::new();
                slices.iter().for_each(|slice| joined.extend_from_slice(slice));
                self.poll_write(cx, &joined)
            }
            _ => {
                ready!(self.poll_send_records(cx))?;
                on_stream!(self, poll_write_vectored(cx, slices))
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_stream!(self, poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_stream!(self, poll_shutdown(cx))
    }
}

impl AsyncRead for Rewind {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { unread, transport } = &mut *self;
        if unread.is_empty() {
            return Pin::new(transport).poll_read(cx, buffer);
        }
        buffer.put_slice(&unread.split_to(unread.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Rewind {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.transport).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(cx)
    }
}
