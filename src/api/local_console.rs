//! `egret console`: the API and the page on loopback, with a login link in place of a key. It is a
//! separate process, which shares only the store and the audit log with proxies.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::task::spawn_blocking;

use super::policy_source::PolicySource;
use super::server::serve;
use super::state::Api;
use crate::config::PolicyPaths;
use crate::control::Operator;
use crate::identity::TokenSecret;
use crate::proxy::Listener;
use crate::store::{HEARTBEAT, Replica};
use crate::sys::diagnostics::error;

pub(crate) struct LocalConsole {
    listener: Listener,
    replica: Replica,
    api: Arc<Api>,
}

impl LocalConsole {
    /// Binds the listener and registers the console in the store. Also returns the login link.
    pub(crate) async fn open(
        address: SocketAddr,
        operator: Operator,
        policy_paths: PolicyPaths,
    ) -> anyhow::Result<(Self, String)> {
        ensure!(
            address.ip().is_loopback(),
            "the console listens on loopback only: from another machine, forward a port with `ssh -L`, or set proxy.api"
        );
        let listener = Listener::bind(address)?;
        let replica = Replica::of_console(listener.address);
        operator.store()?.heartbeat(&replica).context("cannot write to the store")?;
        let secret = TokenSecret::generate()?;
        let api = Api::new(operator, PolicySource::files(policy_paths), Some(secret.digest()));
        // Browsers never send a URL's fragment, so the secret appears in no request line or
        // referrer.
        let link = format!("http://{}/#login={}", listener.address, secret.reveal());
        Ok((Self { listener, replica, api }, link))
    }

    pub(crate) async fn serve(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { listener, replica, api } = self;
        tokio::select! {
            () = serve(listener, Arc::clone(&api), None) => {}
            () = send_heartbeats(&api, &replica) => {}
            () = stop => {}
        }
        api.operator.store()?.deregister_replica(&replica)
    }
}

async fn send_heartbeats(api: &Arc<Api>, replica: &Replica) {
    loop {
        tokio::time::sleep(HEARTBEAT).await;
        let (api, replica) = (Arc::clone(api), replica.clone());
        let heartbeat = move || api.operator.store()?.heartbeat(&replica);
        if let Ok(Err(error)) = spawn_blocking(heartbeat).await {
            error!("cannot use the store: {error:#}");
        }
    }
}
