//! `egret serve`

use std::net::SocketAddr;
use std::sync::Arc;

use clap::Args;
use serde_json::json;
use tracing::Level;

use super::audit::Echo;
use super::{CommandResult, Context, SUCCESS, output};
use crate::api::ApiServer;
use crate::config::{Policy, ProxyUrl, parse_listen_address};
use crate::identity::TokenSecret;
use crate::proxy::{self, Listener, Listeners, Server, ServerOptions};
use crate::store::Token;
use crate::sys::diagnostics::{self, DiagnosticLine, LogFormat, info, warn};
use crate::sys::interfaces::connectable_address;
use crate::sys::signals::{Signal, Signals};
use crate::sys::text::printable;

#[derive(Args)]
pub(super) struct Serve {
    /// Listen on this address instead of proxy.listen. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    listen: Vec<SocketAddr>,
    /// Print a proxy URL for each agent, valid until the proxy stops, and show decisions live
    #[arg(long)]
    dev: bool,
    /// The format of the diagnostics on standard error
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

impl Serve {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let runtime = proxy::runtime()?;
        let outcome = runtime.block_on(self.serve(context));
        runtime.shutdown_background();
        outcome
    }

    async fn serve(self, context: &Context) -> CommandResult {
        let mut signals = Signals::listen()?;
        let options =
            ServerOptions::serving(context.policy_paths(), context.state_folder(), &self.listen)?;
        let (policy, listeners) = (Arc::clone(&options.loaded.policy), &options.listeners);
        let startup_lines = startup_lines(listeners);
        let exposed: Vec<_> = listeners.shared().filter(|at| !at.ip().is_loopback()).collect();
        let public = policy.settings.public_url.clone();
        let address =
            listeners.shared().next().map(|own| connectable_address(own).into()).or(public);
        let (local_tokens, exports) = match address.filter(|_| self.dev) {
            Some(address) => dev_tokens(context, &policy, &address)?,
            None => Default::default(),
        };
        let echoes = [(self.dev, Echo::Decisions), (policy.settings.audit.stdout, Echo::Records)];
        let echoes: Vec<_> =
            echoes.into_iter().filter_map(|(on, echo)| on.then_some(echo)).collect();
        let (tap, records) = (!echoes.is_empty()).then(Echo::channel).unzip();
        let api = ApiServer::prepare(&options)?;
        let mut server = Server::start(ServerOptions { local_tokens, tap, ..options })?;
        let api = api.and_then(|api| api.start(&mut server));
        drop(policy);

        // Print the tokens first, so that a script that waits for "listening on" finds them.
        let _ = exports.iter().try_for_each(output::line);
        for address in exposed {
            warn!(
                "credentials sent to {address} cross the network in the clear: \
                 unless you trust the network, use proxy.tls"
            );
        }
        diagnostics::announce(&startup_lines);
        let _echo_guard = records.map(|records| Echo::start(echoes, records));
        while signals.next().await == Signal::Reload {
            server.reload();
        }
        info!(
            "stopping: waiting for open requests to finish; a second signal stops the proxy at once"
        );
        drop(api);
        server.stop(async { while signals.next().await != Signal::Stop {} }).await?;
        SUCCESS
    }
}

/// The lines that tell a script where the proxy listens. In the JSON format, the `listener` field
/// gives the kind of listener, so that a script need not parse the message.
fn startup_lines(listeners: &Listeners) -> Vec<DiagnosticLine> {
    let line = |listener: &str, address: SocketAddr, message: String| {
        DiagnosticLine::new(Level::INFO, message)
            .with_field("listener", listener)
            .with_field("address", address.to_string())
    };
    let mut lines = Vec::new();
    for (agent, address) in listeners.own_ports() {
        let message = format!("agent {agent} has its own port at {address}");
        lines.push(line("agent", address, message).with_field("agent", agent));
    }
    if let Some(address) = listeners.admin() {
        lines.push(line("admin", address, format!("health and metrics at {address}")));
    }
    if let Some(Listener { address, .. }) = listeners.api {
        lines.push(line("api", address, format!("API at {address}")));
    }
    for address in listeners.shared() {
        lines.push(line("proxy", address, format!("listening on {address}")));
    }
    for address in listeners.secured() {
        lines.push(line("tls", address, format!("listening on {address} with TLS")));
    }
    lines
}

/// Creates a token for each agent. Also returns the lines that give the tokens to the user.
fn dev_tokens(
    context: &Context,
    policy: &Policy,
    address: &ProxyUrl,
) -> anyhow::Result<(Vec<Token>, Vec<String>)> {
    let issue = |agent: &Arc<str>| {
        let secret = TokenSecret::generate()?;
        let token = Token::new("dev", secret.digest(), agent);
        let url = secret.proxy_url(agent, &token.id, address);
        let lines = if context.json {
            json!({ "id": token.id, "token": secret.reveal(), "agent": agent, "proxyUrl": url })
                .to_string()
        } else {
            // The second `export` is for clients that read only lower-case variables, and for
            // `http://` URLs.
            format!(
                "# {}\nexport HTTPS_PROXY={} && export https_proxy=$HTTPS_PROXY http_proxy=$HTTPS_PROXY no_proxy= NO_PROXY=",
                shlex::try_quote(&printable(agent))?,
                if url.contains('[') { format!("'{url}'") } else { url },
            )
        };
        Ok((token, lines))
    };
    policy.layers.agents.keys().map(issue).collect()
}
