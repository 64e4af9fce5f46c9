//! One HTTPS origin under many names, for a browser agent that has only `ok.test` on its list.

use std::sync::Arc;

use super::*;

pub const HOSTS: [&str; 8] = [
    "ok.test",
    "no.test",
    "cdn.test",
    "fonts.test",
    "img1.test",
    "img2.test",
    "api.test",
    "chat.test",
];

pub struct Site {
    pub origin: Origin,
    pub identity: tls::Identity,
    pub received: Received,
}

impl Site {
    /// `respond` takes a request, and the origin's port.
    pub fn new(respond: impl Fn(&Message, u16) -> Reply + Send + Sync + 'static) -> Self {
        let names = HOSTS.map(|host| rcgen::SanType::DnsName(host.try_into().unwrap()));
        let (origin, identity) =
            (Origin::new(), tls::Identity::with(|leaf| leaf.subject_alt_names = names.into()));
        let (port, respond) = (origin.port, Arc::new(respond));
        Self {
            received: origin.mock(&identity, move |request| respond(request, port)),
            origin,
            identity,
        }
    }

    /// The policy of agent `a`, with `browser` as its browser block. It needs the site's CA in `site.pem`.
    pub fn policy(&self, browser: Value) -> Value {
        let browser = merged(json!({ "allowedDomains": ["ok.test"] }), browser);
        let hosts = Value::from_iter(HOSTS.map(|host| (host, json!(["127.0.0.1"]))));
        let private = [&HOSTS[..], &["127.0.0.0/8", "::1"]].concat();
        json!({
            "tools": { "network": { "allowedPorts": [80, 443, self.origin.port], "allowPrivate": private } },
            "agents": { "a": { "tools": { "allowed": ["browser"], "browser": browser } } },
            "proxy": { "hosts": hosts, "upstreamCaFile": "site.pem" },
        })
    }

    /// Takes a host and a path, like `cdn.test/a.js`.
    pub fn url(&self, place: &str) -> String {
        format!("https://{}", place.replacen('/', &format!(":{}/", self.origin.port), 1))
    }

    /// Starts a proxy under [`Self::policy`] merged with `changes`.
    pub fn proxy(&self, browser: Value, changes: Value) -> Visitor<'_> {
        let dir = TestDir::new(merged(self.policy(browser), changes));
        dir.write("site.pem", &self.identity.ca_pem);
        dir.write("key", SECRET);
        let ca_pem = dir.egret("ca export").succeeded().stdout;
        Visitor { token: dir.token("--agent a"), proxy: dir.serve(), ca_pem, site: self }
    }
}

/// A client of a [`Site`], through a proxy.
pub struct Visitor<'a> {
    pub proxy: Proxy,
    pub token: Token,
    pub ca_pem: String,
    site: &'a Site,
}

impl Visitor<'_> {
    /// Returns the proxy's response if it refuses the tunnel.
    pub fn tunnel(&self, host: &str) -> Result<RawConn, Message> {
        let mut client = self.proxy.client();
        client.send(self.token.head("CONNECT", &format!("{host}:{}", self.site.origin.port), ""));
        let head = client.head();
        if head.status() == 200 { Ok(client) } else { Err(head) }
    }

    pub fn open(&self, host: &str) -> Result<tls::Client, Message> {
        Ok(tls::connect(self.tunnel(host)?, host, tls::client_config(&self.ca_pem, "http/1.1"))
            .unwrap())
    }

    /// Sends a request like `GET cdn.test/a.js` in a new tunnel. `rest` has any more headers, a blank line and the body.
    #[track_caller]
    pub fn send(&self, line: &str, rest: &str) -> Message {
        let (method, place) = line.split_once(' ').unwrap();
        let (host, path) = place.split_at(place.find('/').unwrap());
        let head = format!(
            "{method} {path} HTTP/1.1\r\nhOsT: {}:{}\r\n{rest}",
            host.to_uppercase(),
            self.site.origin.port
        );
        self.open(host).map_or_else(|refusal| refusal, |mut client| client.send(head).message())
    }

    #[track_caller]
    pub fn get(&self, place: &str) -> Message {
        self.send(&format!("GET {place}"), "\r\n")
    }
}
