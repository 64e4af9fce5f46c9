//! The workloads that the paired measurements apply.

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::join_all;
use http::HeaderValue;
use http::header::CONTENT_TYPE;

use crate::body::Chunks;
use crate::clients::{Route, TIMEOUT, hello};
use crate::harness::{Value, json, merged, push_body, tools};
use crate::http_client::{Call, Client, KeyExchange, Transport};
use crate::origins::BODY;

const STREAMS: usize = 64;
const HANDSHAKES_AT_ONCE: usize = 8;
const PUSH_MIB: usize = 60;

/// The hosts of the services. A service takes every port of its host, so each has its own.
const MODEL_HOST: &str = "model.sub.test";
const GIT_HOST: &str = "git.sub.test";

/// A conversation of 200 KiB, in messages of half a KiB.
static MODEL_REQUEST: LazyLock<Bytes> = LazyLock::new(|| {
    let text = json!({ "type": "text", "text": "A line of \"text\" for a model.\n".repeat(14) });
    let message = json!({ "role": "user", "content": [text] });
    let messages = vec![&message; (200 << 10) / message.to_string().len()];
    let request =
        json!({ "model": "small-1", "max_tokens": 1000, "stream": true, "messages": messages });
    request.to_string().into()
});

#[derive(Clone, Copy)]
pub enum Workload {
    Requests,
    RequestsOnOneConnection,
    Tunnels,
    /// Tunnels that begin with a browser's ClientHello.
    TlsTunnels,
    /// The unit is a GiB.
    Bulk,
    InterceptedHttp1,
    InterceptedHttp2,
    /// A TLS handshake, one request, and a close.
    InterceptedConnections(KeyExchange),
    /// The unit is a MiB.
    Download(Transport),
    /// The unit is a MiB.
    Upload(Transport),
    ModelRequests,
    Pushes,
}

/// Changes to a policy with which requests to the hosts of the services are merely intercepted.
pub fn intercepted_service_hosts() -> Value {
    let hosts = json!({ MODEL_HOST: ["127.0.0.1"], GIT_HOST: ["127.0.0.1"] });
    let network = json!({ "inspectDomains": ["*.sub.test"], "serviceDomains": ["*.sub.test"] });
    json!({ "proxy": { "hosts": hosts }, "tools": { "network": network } })
}

/// Changes to a policy that give agent `a` a model and a git service, both at the port `origin`.
pub fn services(origin: u16) -> Value {
    let (url, key) = (|host| format!("https://{host}:{origin}"), json!({ "file": "key" }));
    let limits = json!({ "outputTokens": 1_u64 << 40, "per": "1d" });
    let repos = json!({ "acme/app": { "push": ["agent/*"] } });
    let services = json!({ "services": {
        "model": { "type": "anthropic", "url": url(MODEL_HOST), "key": key, "limits": limits },
        "code": { "type": "git", "url": url(GIT_HOST), "key": key, "repos": repos },
    } });
    let given = tools(json!({ "network": { "services": ["model", "code"] } }));
    merged(merged(intercepted_service_hosts(), services), given)
}

impl Workload {
    pub async fn apply(self, route: &Route, count: usize) {
        let client = |transport| Client::new(route.clone(), transport);
        let work = async {
            match self {
                Self::Requests => route.requests(count).await,
                Self::RequestsOnOneConnection => route.requests_on_one_connection(count).await,
                Self::Tunnels => route.tunnels(count, &[0; 1024]).await,
                Self::TlsTunnels => route.tunnels(count, &hello()).await,
                Self::Bulk => route.downloads(count).await,
                Self::InterceptedHttp1 => route.requests_in_tls(count).await,
                Self::InterceptedHttp2 => in_streams(&client(Transport::Http2Tls), count).await,
                Self::InterceptedConnections(preferred) => {
                    let client = client(Transport::Http1Tls).preferring(preferred);
                    on_new_connections(&client, count).await;
                }
                Self::Download(transport) => {
                    let call = Call::get(&format!("/mebibytes/{count}"));
                    repeat(&client(transport), &call, 1, count << 20).await;
                }
                Self::Upload(transport) => {
                    let call = Call::post("/page", Chunks::mebibytes(count));
                    repeat(&client(transport), &call, 1, BODY.len()).await;
                }
                Self::ModelRequests => {
                    let mut call = Call::post("/v1/messages", Chunks::once(&MODEL_REQUEST));
                    call.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                    let client = client(Transport::Http1Tls).with_host(MODEL_HOST);
                    repeat(&client, &call, count, Chunks::model_answer().length()).await;
                }
                Self::Pushes => {
                    let commands = push_body(&["refs/heads/agent/load"], "report-status");
                    let pack = Chunks::mebibytes(PUSH_MIB).between(commands, "");
                    let call = Call::post("/acme/app.git/git-receive-pack", pack);
                    let client = client(Transport::Http1Tls).with_host(GIT_HOST);
                    repeat(&client, &call, count, BODY.len()).await;
                }
            }
        };
        let proxy = if route.login.is_some() { "the filtering proxy" } else { "haproxy" };
        assert!(tokio::time::timeout(TIMEOUT, work).await.is_ok(), "{proxy} stopped answering");
    }
}

/// Makes `call` on one new connection, `count` times.
async fn repeat(client: &Client, call: &Call, count: usize, response_length: usize) {
    let mut connection = client.connect().await.unwrap();
    for _ in 0..count {
        assert_eq!(connection.fetch(call).await.unwrap(), response_length);
    }
}

async fn on_new_connections(client: &Client, count: usize) {
    let call = &Call::get("/page");
    join_all((0..HANDSHAKES_AT_ONCE).map(|_| async {
        for _ in 0..count / HANDSHAKES_AT_ONCE {
            repeat(client, call, 1, BODY.len()).await;
        }
    }))
    .await;
}

async fn in_streams(client: &Client, count: usize) {
    let (connection, call) = (client.connect().await.unwrap(), &Call::get("/page"));
    join_all(connection.into_streams(STREAMS).into_iter().map(|mut stream| async move {
        for _ in 0..count / STREAMS {
            assert_eq!(stream.fetch(call).await.unwrap(), BODY.len());
        }
    }))
    .await;
}
