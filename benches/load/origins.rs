//! The origin servers behind the proxies.

use std::io;
use std::net::SocketAddr;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::SanType;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::body::{Chunks, drain};
use crate::harness::tls::Identity;

pub const BODY: [u8; 1024] = [b'b'; 1024];

/// The number of bytes that the bulk origin sends on each connection, after it receives one byte.
pub const BULK: usize = 1 << 30;
pub const BULK_BYTE: u8 = b'k';

/// The HTTP/2 connection window of the origins and clients. The `h2` crate tolerates unread tiny
/// frames in proportion to this window.
pub const CONNECTION_WINDOW: u32 = 1 << 30;

/// The port of each origin server.
pub struct Origins {
    pub http: u16,
    pub https: u16,
    pub echo: u16,
    pub bulk: u16,
    /// The routes of [`respond`] without TLS, and then in TLS with each version of HTTP.
    pub site: u16,
    pub site_http1: u16,
    pub site_http2: u16,
    /// Like `site_http2`, with stream windows so small that an unread upload stays in the proxy.
    pub site_http2_narrow: u16,
    pub identity: Identity,
}

impl Origins {
    /// Starts the servers on the current runtime.
    pub fn start() -> Self {
        let subdomains = SanType::DnsName("*.sub.test".try_into().unwrap());
        let identity = Identity::with(|leaf| leaf.subject_alt_names.push(subdomains));
        let start_http2 = |stream_window| {
            let tls = TlsAcceptor::from(identity.server_config("h2"));
            serve(move |stream| {
                let accepting = tls.accept(stream);
                async move { serve_http2(accepting.await?, stream_window).await }
            })
        };
        let tls_http1 = TlsAcceptor::from(identity.server_config("http/1.1"));
        let tls = TlsAcceptor::from(identity.server_config("http/1.1"));
        Self {
            http: serve(answer),
            https: serve(move |stream| {
                let accepting = tls.accept(stream);
                async { answer(accepting.await?).await }
            }),
            echo: serve(echo),
            bulk: serve(send_bulk),
            site: serve(serve_http1),
            site_http1: serve(move |stream| {
                let accepting = tls_http1.accept(stream);
                async { serve_http1(accepting.await?).await }
            }),
            site_http2: start_http2(1 << 20),
            site_http2_narrow: start_http2(1 << 14),
            identity,
        }
    }
}

fn serve<F>(talk: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let listener = socket.listen(4096).unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let stream = listener.accept().await.unwrap().0;
            stream.set_nodelay(true).unwrap();
            tokio::spawn(talk(stream));
        }
    });
    port
}

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let head = "HTTP/1.1 200 OK\r\nDate: Mon, 01 Jan 2024 00:00:00 GMT\r\n\
                Content-Type: text/plain\r\nContent-Length: 1024\r\n\r\n";
    let (response, mut request) = ([head.as_bytes(), &BODY].concat(), Vec::with_capacity(1024));
    while stream.read_buf(&mut request).await? > 0 {
        if request.ends_with(b"\r\n\r\n") {
            request.clear();
            stream.write_all(&response).await?;
            stream.flush().await?;
        }
    }
    Ok(())
}

async fn serve_http1(stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(respond));
    serving.await.map_err(io::Error::other)
}

async fn serve_http2(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    stream_window: u32,
) -> io::Result<()> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(stream_window);
    // The origin tolerates floods of resets and tiny frames, so that only the proxy stops them.
    builder.initial_connection_window_size(CONNECTION_WINDOW);
    builder.max_pending_accept_reset_streams(Some(1 << 20));
    let serving = builder.serve_connection(TokioIo::new(stream), service_fn(respond));
    serving.await.map_err(io::Error::other)
}

/// `/unread` neither reads the request's body nor responds. `/mebibytes/N`, `/tiny-frames` and
/// `/paced-tiny-frames` are downloads, and `/v1/messages` is a model's streamed answer. Any other path returns [`BODY`].
async fn respond(request: Request<Incoming>) -> hyper::Result<Response<Chunks>> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    if path == "/unread" {
        return std::future::pending().await;
    }
    drain(body).await?;
    if path == "/v1/messages" {
        let mut response = Response::new(Chunks::model_answer());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        return Ok(response);
    }
    Ok(Response::new(match path.strip_prefix("/mebibytes/") {
        Some(count) => Chunks::mebibytes(count.parse().unwrap()),
        None if path == "/tiny-frames" => Chunks::tiny_frames(),
        None if path == "/paced-tiny-frames" => Chunks::paced_tiny_frames(),
        None => Chunks::once(&BODY),
    }))
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut bytes = Vec::with_capacity(2048);
    while stream.read_buf(&mut bytes).await? > 0 {
        stream.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}

async fn send_bulk(mut stream: TcpStream) -> io::Result<()> {
    stream.read_u8().await?;
    let block = vec![BULK_BYTE; 1 << 18];
    for _ in 0..BULK / block.len() {
        stream.write_all(&block).await?;
    }
    Ok(())
}
