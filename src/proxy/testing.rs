//! The stages of a proxy, without listeners or files, for tests of one stage.

use std::sync::Arc;

use http::{HeaderValue, Method};
use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedReceiver;

use super::authz::{Authorized, Authorizer, Credentials, ProxyRequest};
use super::conn::{Capacity, ConnectionEvent, ConnectionInfo, Drain, ListenerMode};
use super::exchange::{Downstream, Registry};
use super::record::{Recorder, RequestInfo};
use super::reject::ErrorResponse;
use crate::audit::{AuditLog, Via};
use crate::config::Policy;
use crate::control::ControlPlane;
use crate::identity::{ListenerAuth, Peer, SnapshotInputs};
use crate::policy::{RequestPath, Scheme};
use crate::secrets::Vault;
use crate::store::{Location, Replica, StateScope, Store, Token};
use crate::sys::digest::Digest;
use crate::upstream::{Connector, IssuerKeys, Resolver};

/// The value of the secret `KEY`, which agent `a` may be given for `api.test`.
pub(super) const SECRET: &str = "sk-0123456789abcdef0123456789abcdef";

const TOKEN: &str = "egret_test";

pub(super) struct Stages {
    pub authorizer: Authorizer,
    pub registry: Arc<Registry>,
    records: UnboundedReceiver<Value>,
    folder: TempDir,
}

impl Stages {
    /// Agent `a` may reach `api.test` and `ok.test`, and has `network` as its `network` block.
    pub(super) fn new(network: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("key"), SECRET).unwrap();
        let policy = policy(&folder, network);
        let resolver = Resolver::new(&policy.settings.nameservers);
        let inputs = SnapshotInputs {
            vault: Arc::new(Vault::for_test(&policy)),
            policy,
            raised_floor: None,
            credentials: Vec::new(),
            local_tokens: vec![Token::new("tok", Digest::of(&[TOKEN.as_bytes()]), "a")],
            bound: Vec::new(),
            local_addresses: Vec::new(),
        };
        let store = Store::open(&Location::File(folder.path().join("store.db"))).unwrap();
        let (log, records) = AuditLog::in_memory();
        let control = ControlPlane::start(
            inputs,
            store,
            StateScope::All,
            Replica::default(),
            Arc::clone(&log),
        )
        .unwrap();
        let authorizer = Authorizer {
            recorder: Arc::new(Recorder::new(log, Arc::clone(&control), None)),
            issuer_keys: IssuerKeys::new(
                Connector::new(&control.snapshot().policy.settings).into(),
            ),
            control,
            resolver: Arc::new(resolver),
            capacity: Arc::new(Capacity::claim()),
            drain: Drain::default(),
        };
        Self { authorizer, registry: Arc::default(), records, folder }
    }

    pub(super) fn reload(&self, network: &str) {
        self.authorizer.control.update(|inputs| inputs.policy = policy(&self.folder, network));
    }

    /// A connection on which a request has just arrived.
    pub(super) fn connection(&self) -> Downstream {
        let downstream = self.registry.add_connection(connection_info(), Default::default());
        downstream.lifecycle.apply(ConnectionEvent::RequestReceived);
        downstream
    }

    /// Authorizes `GET https://HOST/` from agent `a`.
    pub(super) async fn get(
        &self,
        downstream: &Downstream,
        host: &str,
    ) -> Result<Authorized, Box<ErrorResponse>> {
        let info = RequestInfo {
            method: Some(Method::GET),
            scheme: Scheme::Https,
            target: Some(host.parse().unwrap()),
            path: Some(Arc::new(RequestPath::new("/"))),
            ..RequestInfo::new(Via::Http)
        };
        let header = HeaderValue::try_from(format!("Bearer {TOKEN}")).unwrap();
        let request =
            ProxyRequest { info, credentials: Credentials::Header(Some(header)), fault: None };
        self.authorizer.authorize(downstream, request, None).await
    }

    /// The next record, which must have been written already.
    pub(super) fn written_record(&mut self) -> Value {
        self.records.try_recv().unwrap()
    }

    /// Waits for the next record.
    pub(super) async fn next_record(&mut self) -> Value {
        let deadline = std::time::Duration::from_secs(30);
        tokio::time::timeout(deadline, self.records.recv()).await.unwrap().unwrap()
    }
}

/// Both names have a fixed loopback address, so nothing is looked up.
fn policy(folder: &TempDir, network: &str) -> Arc<Policy> {
    let key = serde_json::to_string(&folder.path().join("key")).unwrap();
    let text = format!(
        "{{ proxy: {{ hosts: {{ 'api.test': ['127.0.0.1'], 'ok.test': ['127.0.0.1'] }},
                      nameservers: ['127.0.0.1:1'] }},
           secrets: {{ KEY: {{ from: {{ file: {key} }}, domains: ['api.test'] }} }},
           agents: {{ a: {{ tools: {{
             allowed: ['web'], web: {{ allowedDomains: ['api.test', 'ok.test'] }},
             network: {{ allowPrivate: ['127.0.0.1'], {network} }} }} }} }} }}"
    );
    Arc::new(Policy::parse(&text).unwrap())
}

pub(super) fn connection_info() -> ConnectionInfo {
    let address = "127.0.0.1:1".parse().unwrap();
    let peer = Peer {
        client: address,
        auth: ListenerAuth::Shared,
        tls: Default::default(),
        attached: None,
    };
    ConnectionInfo::new(peer, address, ListenerMode::Proxy)
}
