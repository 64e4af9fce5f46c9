//! The ways in which one agent tries to take all of the proxy's time. An abuser carries on after
//! a refusal, and connects again after a reset.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use http::HeaderName;
use memchr::memmem::find_iter;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::body::Chunks;
use crate::http_client::{Call, Client, Connection, Refused, Transport};
use crate::testbed::{SUBDOMAINS, Tally, Testbed};

/// An abuse stops after this many operations, or when its testbed is dropped.
const MAX_OPERATIONS: usize = 2_000_000;
const PIPELINE_DEPTH: usize = 200;

#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "there is one for each abuse")]
enum Pattern {
    /// Repeats a request on each of this many streams of a connection.
    Repeat(Call, usize),
    /// Writes batches of requests without waiting for the responses.
    Pipeline,
    /// Makes one request on each new connection.
    Reconnect,
    /// Makes one request on each new connection, each time to a new host.
    NewSubdomains,
    /// Opens 100 HTTP/2 streams, and resets each stream a millisecond later.
    Reset,
    /// Sends six bytes of a head, and waits until the proxy closes the connection.
    HalfHead,
}

pub struct Abuse {
    pub name: &'static str,
    connections: usize,
    transport: Transport,
    host: &'static str,
    origin: fn(&Testbed) -> u16,
    pattern: Pattern,
}

/// `max_tunnels` is the proxy's limit on open requests and tunnels.
pub fn all(max_tunnels: usize) -> Vec<Abuse> {
    let repeat = |call| Pattern::Repeat(call, 1);
    let plain = |name, connections, pattern| Abuse {
        name,
        connections,
        transport: Transport::Plain,
        host: "ok.test",
        origin: |testbed| testbed.origins.http,
        pattern,
    };
    let http1 = |name, connections, pattern| Abuse {
        transport: Transport::Http1Tls,
        origin: |testbed| testbed.origins.site_http1,
        ..plain(name, connections, pattern)
    };
    let http2 = |name, connections, pattern| Abuse {
        transport: Transport::Http2Tls,
        origin: |testbed| testbed.origins.site_http2,
        ..plain(name, connections, pattern)
    };
    let agent_api = |name, call| Abuse {
        host: "egret.internal",
        origin: |_| 80,
        ..plain(name, 64, repeat(call))
    };
    let (page, download) = (|| Call::get("/page"), || repeat(Call::get("/mebibytes/8")));
    let site = |testbed: &Testbed| testbed.origins.site;
    let tiny_upload = Call::post("/page", Chunks::tiny_frames());
    let session = Chunks::once(br#"{"allowedDomains": ["ok.test"], "ttl": "1s"}"#);
    vec![
        Abuse { host: "rules.test", ..plain("slow-path", 8, repeat(slow_path())) },
        plain("requests", 500, repeat(page())),
        plain("pipelined", 200, Pattern::Pipeline),
        Abuse { host: "no.test", ..plain("refusals", 500, repeat(page())) },
        plain("large-heads", 200, repeat(large_head())),
        Abuse { origin: site, ..plain("bulk-plain", 100, download()) },
        Abuse {
            origin: site,
            transport: Transport::Tunnel,
            ..plain("bulk-tunnel", 100, download())
        },
        http1("bulk-intercepted", 100, download()),
        http1("handshakes", 200, Pattern::Reconnect),
        http1("subdomains", 200, Pattern::NewSubdomains),
        http2("h2-streams", 8, Pattern::Repeat(page(), 100)),
        http2("h2-frames-down", 2, Pattern::Repeat(Call::get("/tiny-frames"), 10)),
        http2("h2-frames-up", 2, Pattern::Repeat(tiny_upload, 10)),
        http2("h2-resets", 8, Pattern::Reset),
        // These connections outnumber the client connections that the proxy keeps.
        plain("half-heads", max_tunnels * 3 / 2, Pattern::HalfHead),
        agent_api("get-policy", Call::get("/policy")),
        agent_api("post-sessions", Call::post("/sessions", session)),
    ]
}

/// Returns a request whose 32 KB path has many interpretations, and which overrides its method
/// 8,000 times.
fn slow_path() -> Call {
    let mut call = Call::get(&format!("/repos/a%2Fb/c\\d/e;f/g./{}z", "a/".repeat(16_000)));
    call.headers.insert("x-http-method-override", vec!["GET"; 8000].join(",").parse().unwrap());
    call
}

/// Returns a request whose head is just within the limits on size and on header fields.
fn large_head() -> Call {
    let mut call = Call::get("/page");
    for number in 0..500 {
        let name: HeaderName = format!("x-field-{number:03}").parse().unwrap();
        call.headers.insert(name, "v".repeat(114).parse().unwrap());
    }
    call
}

impl Abuse {
    pub fn start(&self, testbed: &Testbed) {
        let client = testbed.client(0, self.transport, (self.origin)(testbed)).with_host(self.host);
        let abuser = Arc::new(Abuser {
            client,
            pattern: self.pattern.clone(),
            tally: testbed.tally.clone(),
        });
        for number in 0..self.connections {
            testbed.spawn(abuser.clone().run(number, self.connections));
        }
    }
}

struct Abuser {
    client: Client,
    pattern: Pattern,
    tally: Arc<Tally>,
}

impl Abuser {
    /// Keeps one of the abuse's `connections` busy.
    async fn run(self: Arc<Self>, number: usize, connections: usize) {
        // The connections start gradually, so that they do not overflow the listener's backlog.
        sleep(Duration::from_micros(50 * number as u64)).await;
        for attempt in (number..).step_by(connections).take_while(|_| self.has_operations_left()) {
            if let Err(error) = self.use_connection(attempt).await {
                self.tally.count_error(&error);
                sleep(Duration::from_micros(50 * connections as u64)).await;
            }
        }
    }

    fn has_operations_left(&self) -> bool {
        self.tally.counts().iter().sum::<usize>() < MAX_OPERATIONS
    }

    async fn use_connection(&self, attempt: usize) -> Result<()> {
        match &self.pattern {
            Pattern::Repeat(call, streams) => {
                let streams = self.client.connect().await?.into_streams(*streams);
                try_join_all(streams.into_iter().map(|stream| self.repeat(stream, call))).await?;
            }
            Pattern::Reset => {
                let streams = self.client.connect().await?.into_streams(100);
                try_join_all(streams.into_iter().map(|stream| self.reset(stream))).await?;
            }
            Pattern::Pipeline => self.pipeline().await?,
            Pattern::Reconnect => self.request_once(&self.client).await?,
            Pattern::NewSubdomains => {
                let host = format!("n{}.sub.test", attempt % SUBDOMAINS);
                self.request_once(&self.client.clone().with_host(&host)).await?;
            }
            Pattern::HalfHead => {
                let mut stream = self.client.connect_tcp().await?;
                stream.write_all(b"GET ht").await?;
                self.tally.done.fetch_add(1, Relaxed);
                stream.read_to_end(&mut Vec::new()).await?;
                bail!("the proxy closed the connection");
            }
        }
        Ok(())
    }

    async fn request_once(&self, client: &Client) -> Result<()> {
        client.connect().await?.fetch(&Call::get("/page")).await?;
        self.tally.done.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn repeat(&self, mut stream: Connection, call: &Call) -> Result<()> {
        while self.has_operations_left() {
            let outcome = stream.fetch(call).await;
            self.count(outcome.map(drop))?;
        }
        Ok(())
    }

    async fn reset(&self, mut stream: Connection) -> Result<()> {
        let call = Call::get("/unread");
        while self.has_operations_left() {
            // Dropping an unanswered request resets its stream.
            let outcome = timeout(Duration::from_millis(1), stream.fetch(&call)).await;
            self.count(outcome.map_or(Ok(()), |fetched| fetched.map(drop)))?;
        }
        Ok(())
    }

    /// Counts a success or a refusal. Returns any other error, after which the connection may be
    /// unusable.
    fn count(&self, outcome: Result<()>) -> Result<()> {
        let counter = match outcome {
            Ok(()) => &self.tally.done,
            Err(error) if error.is::<Refused>() => &self.tally.refused,
            Err(error) => return Err(error),
        };
        counter.fetch_add(1, Relaxed);
        Ok(())
    }

    async fn pipeline(&self) -> Result<()> {
        let (authority, login) = (self.client.authority(), self.client.login());
        let head = format!("GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n");
        let batch = head.repeat(PIPELINE_DEPTH);
        let mut stream = self.client.connect_tcp().await?;
        let mut replies = Vec::new();
        while self.has_operations_left() {
            stream.write_all(batch.as_bytes()).await?;
            let mut answered = 0;
            while answered < PIPELINE_DEPTH {
                replies.reserve(1 << 16);
                ensure!(
                    stream.read_buf(&mut replies).await? > 0,
                    "the proxy closed the connection"
                );
                // Only whole lines are counted, because a read may end inside a status line.
                let end = memchr::memrchr(b'\n', &replies).map_or(0, |position| position + 1);
                let responses = find_iter(&replies[..end], b"HTTP/1.1 ").count();
                let successes = find_iter(&replies[..end], b"HTTP/1.1 200").count();
                self.tally.done.fetch_add(successes, Relaxed);
                self.tally.refused.fetch_add(responses - successes, Relaxed);
                answered += responses;
                replies.drain(..end);
            }
        }
        Ok(())
    }
}
