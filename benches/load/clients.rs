//! The load generator. Every response is checked, and a wrong or late response ends the benchmark.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_rustls::TlsConnector;

use crate::harness::tls;
use crate::origins::{BODY, BULK, BULK_BYTE};

const CONNECTIONS: usize = 64;
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// The route to one origin, either direct or through a proxy.
#[derive(Clone)]
pub struct Route {
    pub address: SocketAddr,
    pub origin: u16,
    /// The `Proxy-Authorization` header line. `None` for a plain TCP relay, which gets no proxy
    /// request.
    pub login: Option<String>,
    /// The CA, in PEM, that signed the certificate that the client sees for the origin.
    pub authority: String,
}

/// Returns a ClientHello as large as a browser's, since a proxy that checks SNI must read that
/// much.
pub fn hello() -> Vec<u8> {
    let mut config = Arc::unwrap_or_clone(tls::client_config("", "h2"));
    config.alpn_protocols.extend(vec![vec![b'p'; 250]; 6]);
    let client = rustls::ClientConnection::new(config.into(), "ok.test".try_into().unwrap());
    let mut bytes = Vec::new();
    client.unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

/// Runs copies of `work` concurrently. Each copy calls its argument to claim one of the `count`
/// operations, until the call returns false.
async fn run_concurrently<T>(count: usize, work: impl AsyncFn(&dyn Fn() -> bool) -> T) -> Vec<T> {
    let left = Cell::new(count);
    let more = || left.replace(left.get().saturating_sub(1)) > 0;
    // Like a spawned task, each future is polled only after it has been woken.
    let all = join_all((0..CONNECTIONS.min(count)).map(|_| work(&more)));
    timeout(TIMEOUT, tokio::task::unconstrained(all)).await.expect("the proxy stopped answering")
}

async fn exchange(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &[u8],
    reply: &mut Vec<u8>,
) {
    stream.write_all(request).await.unwrap();
    stream.flush().await.unwrap();
    reply.clear();
    loop {
        assert!(stream.read_buf(reply).await.unwrap() > 0, "{}", reply.escape_ascii());
        if let Some(end) = memchr::memmem::find(reply, b"\r\n\r\n") {
            assert!(reply.starts_with(b"HTTP/1.1 200"), "{}", reply.escape_ascii());
            let expected = if request.starts_with(b"CONNECT") { &[][..] } else { &BODY };
            if reply.len() >= end + 4 + expected.len() {
                return assert!(reply[end + 4..] == *expected, "{}", reply.escape_ascii());
            }
        }
    }
}

impl Route {
    async fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    fn head(&self, line: &str, login: &str) -> Vec<u8> {
        let port = self.origin;
        format!("{line} HTTP/1.1\r\nHost: ok.test:{port}\r\n{login}User-Agent: load\r\nAccept: */*\r\n\r\n").into()
    }

    fn get(&self) -> Vec<u8> {
        let line = format!("GET http://ok.test:{}/page", self.origin);
        self.head(&line, self.login.as_deref().unwrap_or_default())
    }

    async fn tunnel(&self) -> TcpStream {
        let mut stream = self.connect().await;
        if let Some(login) = &self.login {
            let head = self.head(&format!("CONNECT ok.test:{}", self.origin), login);
            exchange(&mut stream, &head, &mut Vec::with_capacity(512)).await;
        }
        stream
    }

    async fn echoed(&self, payload: &[u8]) -> TcpStream {
        let (mut stream, mut reply) = (self.tunnel().await, vec![0; payload.len()]);
        stream.write_all(payload).await.unwrap();
        stream.read_exact(&mut reply).await.unwrap();
        assert!(reply == payload);
        stream
    }

    pub async fn requests(&self, count: usize) {
        run_concurrently(count, async |more| {
            let (mut stream, request, mut reply) =
                (self.connect().await, self.get(), Vec::with_capacity(4096));
            while more() {
                exchange(&mut stream, &request, &mut reply).await;
            }
        })
        .await;
    }

    pub async fn requests_on_one_connection(&self, count: usize) {
        let (mut stream, request, mut reply) =
            (self.connect().await, self.get(), Vec::with_capacity(4096));
        for _ in 0..count {
            exchange(&mut stream, &request, &mut reply).await;
        }
    }

    pub async fn requests_in_tls(&self, count: usize) {
        let tls = TlsConnector::from(tls::client_config(&self.authority, "http/1.1"));
        run_concurrently(count, async |more| {
            let securing = tls.connect("ok.test".try_into().unwrap(), self.tunnel().await);
            let (mut stream, request) = (securing.await.unwrap(), self.head("GET /page", ""));
            let mut reply = Vec::with_capacity(4096);
            while more() {
                exchange(&mut stream, &request, &mut reply).await;
            }
        })
        .await;
    }

    /// Opens `count` tunnels, echoes `payload` through each, and closes each.
    pub async fn tunnels(&self, count: usize, payload: &[u8]) {
        run_concurrently(count, async |more| {
            while more() {
                self.echoed(payload).await;
            }
        })
        .await;
    }

    /// Opens `count` tunnels, echoes `payload` through each, and returns them still open.
    pub async fn open_tunnels(&self, count: usize, payload: &[u8]) -> Vec<TcpStream> {
        let shares = run_concurrently(count, async |more| {
            let mut open = Vec::new();
            while more() {
                open.push(self.echoed(payload).await);
            }
            open
        });
        shares.await.into_iter().flatten().collect()
    }

    /// Downloads a GiB through each of `count` tunnels at once.
    pub async fn downloads(&self, count: usize) {
        run_concurrently(count, async |_| {
            let (mut stream, mut block, mut total) = (self.tunnel().await, vec![0; 1 << 18], 0);
            stream.write_u8(0).await.unwrap();
            while let count @ 1.. = stream.read(&mut block).await.unwrap() {
                assert!(block[0] == BULK_BYTE && block[count - 1] == BULK_BYTE);
                total += count;
                tokio::task::yield_now().await;
            }
            assert_eq!(total, BULK);
        })
        .await;
    }

    /// Sends one request per millisecond, and returns each request's latency in microseconds.
    pub async fn latencies(&self, count: usize) -> Vec<f64> {
        self.paced_latencies(count, Duration::from_millis(1)).await
    }

    pub async fn paced_latencies(&self, count: usize, period: Duration) -> Vec<f64> {
        let (mut stream, request, mut reply) =
            (self.connect().await, self.get(), Vec::with_capacity(4096));
        let (mut beat, mut times) = (interval(period), Vec::new());
        beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
        for _ in 0..count {
            beat.tick().await;
            let sent = Instant::now();
            timeout(TIMEOUT, exchange(&mut stream, &request, &mut reply)).await.unwrap();
            times.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        times
    }
}
