//! The destination of a launched process's traffic: a proxy embedded in this process, or a remote
//! one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::sync::mpsc;

use super::Plan;
use super::denial_printer::DenialPrinter;
use super::exit::{Exit, NOT_LAUNCHED};
use super::remote::RemoteProxy;
use crate::audit::read::LogFiles;
use crate::audit::review::{RunSummary, changed_files_line};
use crate::audit::{Event, Run, operator};
use crate::config::PolicyPaths;
use crate::config::StatePaths;
use crate::control::{LoadedPolicy, Role};
use crate::identity::{CredentialKey, TokenSecret};
use crate::policy::{Rights, SandboxLevel};
use crate::proxy::{Listeners, Server, ServerOptions};
use crate::store::{ChangedFiles, Launch, RunEnd, Token};
use crate::sys::diagnostics::{self, FullScreenGuard};
use crate::sys::files::WatchedFiles;
use crate::sys::text::{notice, printable};
use crate::tls::LeafCache;

/// How long data that the child sent just before it exited may take to reach the origin.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// After `egret runs stop`, how long the command has between SIGTERM and SIGKILL.
pub(crate) const STOP_GRACE: Duration = Duration::from_secs(5);
const STOP_SIGNALS: [i32; 2] = [15, 9];

pub(crate) enum Gateway {
    Embedded(Box<EmbeddedProxy>),
    Remote(Arc<RemoteProxy>),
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
    full_screen_guard: FullScreenGuard,
}

enum Backend {
    Embedded(Box<EmbeddedServer>),
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a jail reads it"))]
    Remote(Arc<RemoteProxy>),
}

struct EmbeddedServer {
    server: Server,
    token: Token,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only a jail reads it"))]
    key: CredentialKey,
    sandbox: SandboxLevel,
    log_files: LogFiles,
}

impl Gateway {
    /// Starts the gateway. `listeners` are those on the host's network, which other proxies must
    /// know about so that they refuse to connect to them.
    pub(super) fn start(
        self,
        plan: &Plan,
        listeners: Listeners,
        denial_printer: DenialPrinter,
    ) -> anyhow::Result<RunningGateway> {
        let backend = match self {
            Self::Remote(remote) => Backend::Remote(remote),
            Self::Embedded(proxy) => {
                Backend::Embedded(Box::new(proxy.start(plan, listeners, denial_printer.clone())?))
            }
        };
        Ok(RunningGateway {
            backend,
            denial_printer,
            full_screen_guard: diagnostics::spare_full_screen_programs(),
        })
    }
}

impl EmbeddedProxy {
    fn start(
        self,
        plan: &Plan,
        listeners: Listeners,
        printer: DenialPrinter,
    ) -> anyhow::Result<EmbeddedServer> {
        let Self { policy_paths, watched_files, loaded, paths, leaf_cache, rights, token, secret } =
            self;
        let log_files = LogFiles::local(&paths.audit);
        let launch = Launch {
            token: token.clone(),
            by: operator(),
            program: plan.program.as_ref().map(|program| program.display().to_string()),
            workdir: plan.folders.workdir.display().to_string(),
        };
        let server = Server::start(ServerOptions {
            role: Role::Run,
            policy_paths,
            sources: watched_files,
            loaded,
            paths,
            listeners,
            leaf_cache,
            local_tokens: vec![token.clone()],
            launch: Some(launch),
            tap: None,
            observer: Some(Box::new(move |line| printer.print(line))),
        })?;
        let (key, sandbox) =
            (CredentialKey::Secret(secret.digest()), rights.effective.sandbox.value);
        Ok(EmbeddedServer { server, token, key, sandbox, log_files })
    }
}

impl RunningGateway {
    /// Serves a listener that only the child can reach. It therefore requires no credentials.
    #[cfg(target_os = "linux")]
    pub(super) fn serve(
        &mut self,
        listener: std::net::TcpListener,
        listener_mode: crate::proxy::ListenerMode,
    ) -> std::io::Result<()> {
        use super::attach;
        use crate::proxy::Listener;

        match &mut self.backend {
            Backend::Embedded(own) => {
                own.server.serve(Listener::adopt(listener, listener_mode, Some(own.key.clone()))?)
            }
            Backend::Remote(remote) => attach::serve(
                listener,
                listener_mode,
                Arc::clone(remote),
                self.denial_printer.clone(),
            )?,
        }
        Ok(())
    }

    /// Writes an audit record of the launch, or of the check that forbids it. The command must not
    /// run unless this succeeds.
    pub(super) async fn record_launch(&self, plan: &Plan) -> anyhow::Result<()> {
        let first_failure = plan.first_failure();
        let action = if first_failure.is_some() { "refuse" } else { "launch" };
        let recorded = match &self.backend {
            Backend::Embedded(own) => {
                own.record(Run { detail: first_failure.as_deref(), ..own.event(action, plan) })
                    .await
            }
            Backend::Remote(_) => true,
        };
        first_failure.map_or(Ok(()), |message| Err(anyhow::anyhow!(message)))?;
        ensure!(recorded, "cannot write the audit log");
        Ok(())
    }

    /// The signals to send to the command if an operator stops the launch.
    pub(super) fn stop_signals(&self) -> mpsc::Receiver<i32> {
        let (sender, receiver) = mpsc::channel(STOP_SIGNALS.len());
        if let Backend::Embedded(own) = &self.backend {
            let mut stopped = own.server.run_stopped();
            tokio::spawn(async move {
                if stopped.wait_for(|&is_stopped| is_stopped).await.is_ok() {
                    diagnostics::warn!("an operator has stopped this launch");
                    for signal in STOP_SIGNALS {
                        let _ = sender.try_send(signal);
                        tokio::time::sleep(STOP_GRACE).await;
                    }
                }
            });
        }
        receiver
    }

    /// Records the end of the launch, stops the proxy, and prints a summary.
    pub(super) async fn finish(self, plan: &Plan, exit: Option<Exit>, files: ChangedFiles) {
        let Self { backend, denial_printer, full_screen_guard } = self;
        drop(full_screen_guard);
        let review = changed_files_line(&files);
        let (heading, traffic) = match backend {
            Backend::Embedded(own) => (
                format!("Egret run {}", own.token.id),
                own.finish(plan, exit, files, &denial_printer).await,
            ),
            Backend::Remote(_) => ("Egret run".to_owned(), Ok(None)),
        };
        let traffic = traffic
            .inspect_err(|error| notice(format_args!("error: {error:#}")))
            .unwrap_or_default();
        let lines: Vec<_> = traffic.iter().flat_map(RunSummary::lines).chain(review).collect();
        if !lines.is_empty() {
            notice(format_args!("{heading} has ended."));
            lines
                .iter()
                .for_each(|(name, text)| notice(format_args!("  {name:8} {}", printable(text))));
        }
    }
}

impl EmbeddedServer {
    async fn finish(
        mut self,
        plan: &Plan,
        exit: Option<Exit>,
        files: ChangedFiles,
        printer: &DenialPrinter,
    ) -> anyhow::Result<Option<RunSummary>> {
        let status = exit.map(Exit::status);
        if status.is_some() {
            let changed_files = Some(&files).filter(|files| files.count > 0 || files.incomplete);
            self.record(Run { status, changed_files, ..self.event("exit", plan) }).await;
        }
        let instance = self.server.instance.clone();
        self.server.end_run(RunEnd {
            token: self.token,
            status: status.unwrap_or(NOT_LAUNCHED.into()),
            files,
        });
        self.server.stop(tokio::time::sleep(DRAIN_TIMEOUT)).await?;
        if !printer.is_enabled() {
            return Ok(None);
        }
        Ok(RunSummary::of(&self.log_files.into(), &instance, Default::default())?.0)
    }

    /// The command's arguments are left out, because they may contain secrets.
    fn event<'a>(&'a self, action: &'a str, plan: &'a Plan) -> Run<'a> {
        let token = &self.token;
        Run {
            action,
            by: operator(),
            credential: &token.id,
            agent: &token.agent,
            session: token.session.as_deref(),
            tool: token.tool.as_deref(),
            labels: token.labels.if_any(),
            sandbox: self.sandbox,
            confinement: plan.confinement.into(),
            program: plan.program.as_ref().map(|program| program.to_string_lossy()),
            published: Some(&plan.sharing.ports).filter(|ports| !ports.is_empty()),
            detail: None,
            status: None,
            changed_files: None,
        }
    }

    /// Returns whether the record was written.
    async fn record(&self, run: Run<'_>) -> bool {
        self.server.record(&Event::Run(run)).written().await
    }
}
