//! The destination of a launched process's traffic: a proxy embedded in this process, or a remote
//! one.

use std::net::{SocketAddrV4, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;

use super::denial_printer::{DenialPrinter, DenialSender};
use super::exit::Exit;
use super::remote::Remote;
use super::{Plan, attach, listeners};
use crate::audit::{Event, Run, operator};
use crate::config::PolicyPaths;
use crate::config::StatePaths;
use crate::control::{LoadedPolicy, Role};
use crate::identity::{CredentialKey, TokenSecret};
use crate::policy::Rights;
use crate::proxy::{Listener, ListenerMode, Listeners, Server, ServerOptions};
use crate::store::Token;
use crate::sys::files::WatchedFiles;
use crate::tls::LeafCache;

/// How long data that the child sent just before it exited may take to reach the origin.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) enum Gateway {
    Embedded(Box<EmbeddedProxy>),
    Remote(Arc<Remote>),
}

/// Everything needed to start the embedded proxy.
pub(crate) struct EmbeddedProxy {
    pub policy_paths: PolicyPaths,
    pub watched_files: WatchedFiles,
    pub loaded: LoadedPolicy,
    pub paths: StatePaths,
    pub leaf_cache: LeafCache,
    pub rights: Rights,
    /// The child's token, which is valid only in this process.
    pub token: Token,
    pub secret: TokenSecret,
}

/// A gateway that has been started.
pub(super) struct RunningGateway {
    backend: Backend,
    denial_printer: DenialPrinter,
}

enum Backend {
    Embedded {
        server: Server,
        token: Box<Token>,
        key: CredentialKey,
        sandbox: crate::policy::SandboxLevel,
    },
    Remote(Arc<Remote>, DenialSender),
}

impl Gateway {
    pub(super) fn jail_listeners(&self) -> Vec<(SocketAddrV4, ListenerMode)> {
        match self {
            Self::Embedded(proxy) => {
                let lists =
                    proxy.rights.lists().flat_map(|list| list.parts.iter().map(|(_, set)| set));
                let rules = lists.chain(&proxy.rights.grants).flat_map(|set| set.rules());
                listeners::for_rules(
                    rules,
                    &proxy.rights.effective.ports.items().copied().collect::<Vec<_>>(),
                )
            }
            Self::Remote(remote) => {
                listeners::for_rules(remote.policy.rules.iter(), &remote.policy.ports)
            }
        }
    }

    /// Starts the gateway. `listeners` are those on the host's network, which other proxies must
    /// know about so that they refuse to connect to them.
    pub(super) fn start(
        self,
        listeners: Listeners,
        denial_printer: DenialPrinter,
    ) -> anyhow::Result<RunningGateway> {
        let denial_sender = denial_printer.sender();
        let backend = match self {
            Self::Remote(remote) => Backend::Remote(remote, denial_sender),
            Self::Embedded(proxy) => {
                let EmbeddedProxy {
                    policy_paths,
                    watched_files,
                    loaded,
                    paths,
                    leaf_cache,
                    rights,
                    token,
                    secret,
                } = *proxy;
                let server = Server::start(ServerOptions {
                    role: Role::Run,
                    policy_paths,
                    sources: watched_files,
                    loaded,
                    paths,
                    listeners,
                    leaf_cache,
                    local_tokens: vec![token.clone()],
                    tap: None,
                    observer: Some(Box::new(move |line| denial_sender.send(line))),
                })?;
                Backend::Embedded {
                    server,
                    token: Box::new(token),
                    key: CredentialKey::Secret(secret.digest()),
                    sandbox: rights.effective.sandbox.value,
                }
            }
        };
        Ok(RunningGateway { backend, denial_printer })
    }
}

impl RunningGateway {
    /// Serves a listener that only the child can reach. It therefore requires no credentials.
    pub(super) fn serve(
        &mut self,
        listener: TcpListener,
        listener_mode: ListenerMode,
    ) -> std::io::Result<()> {
        match &mut self.backend {
            Backend::Embedded { server, key, .. } => {
                server.serve(Listener::adopt(listener, listener_mode, Some(key.clone()))?)
            }
            Backend::Remote(remote, denial_sender) => {
                attach::serve(listener, listener_mode, Arc::clone(remote), denial_sender.clone())?
            }
        }
        Ok(())
    }

    /// Writes an audit record of the launch, or of the check that forbids it. The command must not
    /// run unless this succeeds.
    pub(super) async fn record_launch(&self, plan: &Plan) -> anyhow::Result<()> {
        let first_failure = plan.first_failure();
        let action = if first_failure.is_some() { "refuse" } else { "launch" };
        let recorded = self.record(plan, action, first_failure.as_deref(), None).await;
        first_failure.map_or(Ok(()), |message| Err(anyhow::anyhow!(message)))?;
        ensure!(recorded, "cannot write the audit log");
        Ok(())
    }

    pub(super) async fn finish(
        self,
        plan: &Plan,
        result: anyhow::Result<Exit>,
    ) -> anyhow::Result<Exit> {
        if let Ok(exit) = &result {
            self.record(plan, "exit", None, Some(exit.status())).await;
        }
        if let Backend::Embedded { server, .. } = self.backend
            && let Err(error) = server.stop(tokio::time::sleep(DRAIN_TIMEOUT)).await
        {
            crate::sys::text::notice(format_args!("error: {error}"));
        }
        self.denial_printer.finish();
        result
    }

    /// Returns whether the record was written. The command's arguments are left out, because they
    /// may contain secrets.
    async fn record(
        &self,
        plan: &Plan,
        action: &str,
        detail: Option<&str>,
        status: Option<i32>,
    ) -> bool {
        let Backend::Embedded { server, token, sandbox, .. } = &self.backend else { return true };
        let program = plan.program.as_ref().map(|program| program.to_string_lossy());
        let run = Run {
            action,
            by: &operator(),
            credential: &token.id,
            agent: &token.agent,
            session: token.session.as_deref(),
            tool: token.tool.as_deref(),
            labels: token.labels.if_any(),
            sandbox: *sandbox,
            confinement: plan.confinement.into(),
            program: program.as_deref(),
            detail,
            status,
        };
        server.record(&Event::Run(run)).written().await
    }
}
