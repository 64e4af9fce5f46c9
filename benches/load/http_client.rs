//! An HTTP/1 and HTTP/2 client of the proxy. A refusal or a broken connection is returned as an
//! error, so that the caller decides whether to go on.

use std::sync::Arc;

use anyhow::{Result, ensure};
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderValue, Method, Request};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use crate::body::{Chunks, drain};
use crate::clients::Route;
use crate::harness::tls;
use crate::origins::CONNECTION_WINDOW;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// HTTP/1 requests that are sent to the proxy itself.
    Plain,
    /// HTTP/1 in a tunnel, without TLS.
    Tunnel,
    Http1Tls,
    Http2Tls,
}

#[derive(Clone, Copy)]
pub enum KeyExchange {
    X25519,
    PostQuantum,
}

/// The status of a response that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("refused with status {0}")]
pub struct Refused(u16);

#[derive(Clone)]
pub struct Call {
    method: Method,
    path: String,
    pub headers: HeaderMap,
    body: Chunks,
}

impl Call {
    pub fn get(path: &str) -> Self {
        Self { method: Method::GET, ..Self::post(path, Chunks::default()) }
    }

    pub fn post(path: &str, body: Chunks) -> Self {
        Self { method: Method::POST, path: path.to_owned(), headers: HeaderMap::new(), body }
    }
}

#[derive(Clone)]
pub struct Client {
    pub route: Route,
    pub host: String,
    /// The size of the socket's receive buffer and of each HTTP/2 stream's window. `None` leaves
    /// the defaults, which suit a fast download.
    pub receive_window: Option<u32>,
    transport: Transport,
    tls: Arc<ClientConfig>,
}

impl Client {
    pub fn new(route: Route, transport: Transport) -> Self {
        let protocol = if transport == Transport::Http2Tls { "h2" } else { "http/1.1" };
        let mut tls = Arc::unwrap_or_clone(tls::client_config(&route.authority, protocol));
        // A full handshake costs the proxy more than a resumed handshake.
        tls.resumption = rustls::client::Resumption::disabled();
        Self { route, host: "ok.test".into(), receive_window: None, transport, tls: tls.into() }
    }

    pub fn preferring(self, preferred: KeyExchange) -> Self {
        let groups = match preferred {
            KeyExchange::X25519 => &[X25519, SECP256R1, SECP384R1][..],
            KeyExchange::PostQuantum => &[X25519MLKEM768, X25519, SECP256R1, SECP384R1],
        };
        let mut tls = tls::client_config_with_groups(&self.route.authority, groups);
        (tls.alpn_protocols, tls.resumption) =
            (self.tls.alpn_protocols.clone(), self.tls.resumption.clone());
        Self { tls: tls.into(), ..self }
    }

    pub fn with_host(self, host: &str) -> Self {
        Self { host: host.to_owned(), ..self }
    }

    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.route.origin)
    }

    /// Returns the `Proxy-Authorization` header line.
    pub fn login(&self) -> &str {
        self.route.login.as_deref().unwrap()
    }

    pub async fn connect_tcp(&self) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        if let Some(size) = self.receive_window {
            socket.set_recv_buffer_size(size)?;
        }
        let stream = socket.connect(self.route.address).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub async fn connect(&self) -> Result<Connection> {
        let mut stream = self.connect_tcp().await?;
        if self.transport != Transport::Plain && self.route.login.is_some() {
            self.open_tunnel(&mut stream).await?;
        }
        let sender = match self.transport {
            Transport::Plain | Transport::Tunnel => start_http1(stream).await?,
            Transport::Http1Tls => start_http1(self.start_tls(stream).await?).await?,
            Transport::Http2Tls => {
                let stream = TokioIo::new(self.start_tls(stream).await?);
                let mut builder = http2::Builder::new(TokioExecutor::new());
                builder.initial_stream_window_size(self.receive_window);
                builder.initial_connection_window_size(CONNECTION_WINDOW);
                let (sender, connection) = builder.handshake(stream).await?;
                tokio::spawn(connection);
                Sender::Http2(sender)
            }
        };
        let (url_prefix, headers) = self.addressing();
        Ok(Connection { sender, url_prefix, headers })
    }

    async fn open_tunnel(&self, stream: &mut TcpStream) -> Result<()> {
        let head = format!("CONNECT {} HTTP/1.1\r\n{}\r\n", self.authority(), self.login());
        stream.write_all(head.as_bytes()).await?;
        let mut reply = Vec::with_capacity(512);
        while memchr::memmem::find(&reply, b"\r\n\r\n").is_none() {
            ensure!(stream.read_buf(&mut reply).await? > 0, "the proxy closed the connection");
        }
        let status: u16 = str::from_utf8(&reply["HTTP/1.1 ".len()..][..3])?.parse()?;
        if status == 200 { Ok(()) } else { Err(Refused(status).into()) }
    }

    async fn start_tls(
        &self,
        stream: TcpStream,
    ) -> Result<tokio_rustls::client::TlsStream<TcpStream>> {
        let name = self.host.clone().try_into()?;
        Ok(TlsConnector::from(self.tls.clone()).connect(name, stream).await?)
    }

    /// Returns the text that precedes each request's path, and the headers of every request.
    fn addressing(&self) -> (String, HeaderMap) {
        let authority = self.authority();
        let mut headers = HeaderMap::new();
        if self.transport == Transport::Http2Tls {
            return (format!("https://{authority}"), headers);
        }
        headers.insert(HOST, HeaderValue::from_str(&authority).unwrap());
        if self.transport != Transport::Plain {
            return (String::new(), headers);
        }
        let credentials = self.login().split_once(':').unwrap().1.trim();
        headers.insert(PROXY_AUTHORIZATION, HeaderValue::from_str(credentials).unwrap());
        (format!("http://{authority}"), headers)
    }
}

async fn start_http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Sender> {
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(Sender::Http1(sender))
}

enum Sender {
    Http1(http1::SendRequest<Chunks>),
    Http2(http2::SendRequest<Chunks>),
}

pub struct Connection {
    sender: Sender,
    url_prefix: String,
    headers: HeaderMap,
}

impl Connection {
    /// Returns `count` handles that can each have a request in progress. More than one handle
    /// needs HTTP/2.
    pub fn into_streams(self, count: usize) -> Vec<Self> {
        let Sender::Http2(sender) = &self.sender else {
            assert_eq!(count, 1, "HTTP/1 has no streams");
            return vec![self];
        };
        let handle = |_| Self {
            sender: Sender::Http2(sender.clone()),
            url_prefix: self.url_prefix.clone(),
            headers: self.headers.clone(),
        };
        (0..count).map(handle).collect()
    }

    /// Sends a request, and returns the unread body of a successful response.
    pub async fn send(&mut self, call: &Call) -> Result<Incoming> {
        let mut request = Request::new(call.body.clone());
        *request.method_mut() = call.method.clone();
        *request.uri_mut() = format!("{}{}", self.url_prefix, call.path).parse().unwrap();
        *request.headers_mut() = call.headers.clone();
        request.headers_mut().extend(self.headers.clone());
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
        };
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        drain(response.into_body()).await?;
        Err(Refused(status.as_u16()).into())
    }

    /// Sends a request, reads the whole response, and returns the length of the response's body.
    pub async fn fetch(&mut self, call: &Call) -> Result<usize> {
        let body = self.send(call).await?;
        Ok(drain(body).await?)
    }
}
