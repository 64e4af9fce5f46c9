//! A client for the remote Egret that `--proxy URL` names.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{HeaderValue, PROXY_AUTHORIZATION};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::client;
use hyper::ext::ReasonPhrase;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::config::ProxyUrl;
use crate::policy::{EffectivePolicy, Rule};
use crate::proxy::{AttachHandshake, ListenerMode};
use crate::sys::text::notice;
use crate::tls::{FrameKind, MaybeTls, read_frame};
use crate::upstream::{Alpn, TlsClient, set_socket_options};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct RemoteProxy {
    address: ProxyUrl,
    tls_client: TlsClient,
    authorization: HeaderValue,
    pub secret: String,
    pub policy: RemotePolicy,
}

/// The credential's policy, as the remote proxy reports it.
#[derive(Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a jail reads some fields"))]
pub(crate) struct RemotePolicy {
    pub agent: String,
    pub session: Option<String>,
    pub(super) rules: Vec<Rule>,
    pub(super) ports: Vec<u16>,
    pub(super) commands: Option<Vec<String>>,
    /// The environment variables that the credential's secrets name, each with its placeholder.
    pub(super) placeholders: Vec<(String, String)>,
    /// The CA certificate with which the proxy intercepts this credential's TLS, if it intercepts
    /// any.
    pub ca_certificate: Option<CertificateDer<'static>>,
    /// The credential may use its agent's persistent home.
    pub persistent_home: bool,
    /// The credential is a sub-agent's, or has its own tools.
    pub narrowed: bool,
    tools: Vec<String>,
    sandbox: String,
}

impl RemotePolicy {
    /// Whether the local policy gives the same sandbox level and tools. They can differ, because a
    /// token can carry its own tools, which no policy file shows.
    pub(super) fn matches_local(&self, effective: &EffectivePolicy) -> bool {
        self.sandbox == effective.sandbox.value.to_string()
            && effective.enabled_tools().map(<&str>::from).eq(&self.tools)
    }
}

impl RemoteProxy {
    /// No error quotes the URL, because it contains a secret.
    pub(crate) fn parse(url: &str) -> anyhow::Result<Self> {
        let malformed = || anyhow!("--proxy takes a URL like http://AGENT:TOKEN@127.0.0.1:3128");
        let (address, userinfo) = ProxyUrl::parse(url).map_err(|_| malformed())?;
        let userinfo = userinfo.ok_or_else(malformed)?;
        let secret = userinfo.split_once(':').map(|(_, secret)| secret.to_owned());
        let secret = secret.filter(|secret| !secret.is_empty()).ok_or_else(malformed)?;
        if address.is_cleartext_remote() {
            notice(format_args!(
                "warning: the token crosses the network to {address} in the clear"
            ));
        }
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(&*userinfo)).try_into()?;
        Ok(Self {
            address,
            tls_client: TlsClient::new(Vec::new()),
            authorization,
            secret,
            policy: RemotePolicy::default(),
        })
    }

    /// Fetches the credential's identity and policy. This also verifies that the proxy is reachable,
    /// accepts the credential, and can serve a jail.
    pub(crate) async fn fetch_policy(&mut self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct PolicyResponse {
            agent: String,
            session: Option<String>,
            tools: Vec<String>,
            sandbox: String,
            allowed_commands: Option<Vec<String>>,
            allowed_domains: Vec<String>,
            #[serde(default)]
            allowed_ports: Vec<u16>,
            #[serde(default)]
            secrets: Vec<SecretEntry>,
            #[serde(default)]
            variables: BTreeMap<String, String>,
            #[serde(default)]
            opens_tls: bool,
            #[serde(default)]
            persistent_home: bool,
            #[serde(default)]
            narrowed: bool,
        }
        #[derive(Deserialize)]
        struct SecretEntry {
            #[serde(default)]
            variables: BTreeMap<String, String>,
        }
        let fetch = async {
            let policy: PolicyResponse = serde_json::from_slice(&self.get("/policy").await?)
                .context("the server is not an Egret proxy")?;
            let ca_certificate = match policy.opens_tls {
                true => Some(CertificateDer::from_pem_slice(&self.get("/ca").await?)?),
                false => None,
            };
            Ok((policy, ca_certificate))
        };
        let fetched =
            timeout(TIMEOUT, fetch).await.unwrap_or_else(|_| Err(anyhow!("the request timed out")));
        let (policy, ca_certificate) =
            fetched.with_context(|| format!("cannot use the proxy at {}", self.address))?;
        self.attach(&ListenerMode::Proxy).await?;
        let rules = policy.allowed_domains.iter().flat_map(|rule| rule.parse()).collect();
        self.policy = RemotePolicy {
            agent: policy.agent,
            session: policy.session,
            rules,
            ports: policy.allowed_ports,
            commands: policy.allowed_commands,
            persistent_home: policy.persistent_home,
            narrowed: policy.narrowed,
            tools: policy.tools,
            sandbox: policy.sandbox,
            placeholders: policy
                .secrets
                .into_iter()
                .flat_map(|secret| secret.variables)
                .chain(policy.variables)
                .collect(),
            ca_certificate,
        };
        Ok(())
    }

    /// Opens a connection that the proxy serves as if a listener with this `mode` had accepted it.
    pub(super) async fn attach(&self, mode: &ListenerMode) -> anyhow::Result<MaybeTls> {
        let attached = timeout(TIMEOUT, self.handshake(mode)).await;
        let attached = attached.unwrap_or_else(|_| Err(anyhow!("the handshake timed out")));
        attached.with_context(|| format!("cannot use the proxy at {}", self.address))
    }

    async fn handshake(&self, mode: &ListenerMode) -> anyhow::Result<MaybeTls> {
        let mut stream = self.connect().await?;
        stream.write_all(&AttachHandshake::encode(&self.authorization, mode)?).await?;
        stream.flush().await?;
        match read_frame(&mut stream).await {
            Ok(Some((FrameKind::Accepted, _))) => Ok(stream),
            Ok(Some((FrameKind::Denial, line))) => bail!("{}", String::from_utf8_lossy(&line)),
            Ok(_) => bail!("the proxy did not answer the handshake"),
            // A proxy that does not know the handshake answers with an HTTP error.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                bail!("the proxy is older than this `egret run`: upgrade `egret serve` first")
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn get(&self, path: &str) -> anyhow::Result<Bytes> {
        let request = Request::get(format!("http://egret.internal{path}"))
            .header(PROXY_AUTHORIZATION, &self.authorization)
            .body(Empty::<Bytes>::new())?;
        let stream = TokioIo::new(self.connect().await?);
        let (mut sender, connection) = client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let response = sender.send_request(request).await?;
        ensure!(response.status() == StatusCode::OK, "{}", reason_phrase(&response));
        let body = Limited::new(response.into_body(), 1 << 20).collect().await;
        Ok(body.map_err(|error| anyhow!(error))?.to_bytes())
    }

    async fn connect(&self) -> anyhow::Result<MaybeTls> {
        let ProxyUrl { is_tls, address } = &self.address;
        let stream = TcpStream::connect(address.to_string()).await?;
        set_socket_options(&stream);
        let mut transport = MaybeTls::Tcp(stream);
        if *is_tls {
            let secured =
                self.tls_client.handshake(&mut transport, address.host(), Alpn::Http1).await;
            secured.map_err(|failure| anyhow!(failure.with_causes()))?;
        }
        Ok(transport)
    }
}

fn reason_phrase(response: &Response<Incoming>) -> String {
    let reason_phrase = response.extensions().get::<ReasonPhrase>();
    reason_phrase.map_or_else(
        || response.status().to_string(),
        |reason_phrase| String::from_utf8_lossy(reason_phrase.as_bytes()).into_owned(),
    )
}
