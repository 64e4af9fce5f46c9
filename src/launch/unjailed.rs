//! Runs a command with proxy variables only, without a jail.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::{Context, bail};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::browser::{Browser, chromium_flags};
use super::gateway::{Gateway, RunningGateway};
use super::{DenialPrinter, Exit, Plan, TrustConfig};
use crate::identity::CredentialKey;
use crate::proxy::{Listener, ListenerMode, Listeners};
use crate::store::ChangedFiles;
use crate::sys::signals::{ReceivedSignal, SignalReceiver};

pub(super) async fn launch(
    plan: &Plan,
    gateway: Gateway,
    denial_printer: DenialPrinter,
) -> anyhow::Result<Exit> {
    let Gateway::Embedded(proxy) = &gateway else {
        bail!("a remote proxy needs a jail, which hides the credential from the command")
    };
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    let address = listener.local_addr()?;
    // Other local users can reach this port, so it requires the token, unless the child is a
    // browser and cannot send one.
    let browser = plan.program.as_deref().and_then(Browser::detect);
    let (url, implicit_credential) = match browser {
        Some(_) => {
            (format!("http://{address}"), Some(CredentialKey::Secret(proxy.secret.digest())))
        }
        None => {
            (proxy.secret.proxy_url(&proxy.token.agent, &proxy.token.id, &address.into()), None)
        }
    };
    let spki_flag = plan.trust.as_ref().and_then(TrustConfig::chromium_flag);
    let flags = chromium_flags(&url).into_iter().chain(spki_flag);
    let flags: Vec<_> = flags.filter(|_| browser == Some(Browser::Chromium)).collect();
    let running = gateway.start(
        plan,
        Listeners::only(Listener::adopt(listener, ListenerMode::Proxy, implicit_credential)?),
        denial_printer,
    )?;
    let result = run(plan, &running, &url, &flags).await;
    running.finish(plan, result.as_ref().ok().copied(), ChangedFiles::default()).await;
    result
}

async fn run(
    plan: &Plan,
    running: &RunningGateway,
    url: &str,
    flags: &[String],
) -> anyhow::Result<Exit> {
    running.record_launch(plan).await?;
    let mut signals = SignalReceiver::listen(SignalReceiver::TERMINATING)?;
    crate::sys::signals::install_sigchld_handler()?;
    crate::sys::memory::allow_huge_pages();
    let program = plan.program()?;
    let mut command = Command::new(program);
    #[cfg(unix)]
    command.arg0(&plan.command[0]);
    let trust = plan
        .trust
        .as_ref()
        .map(write_trust_files)
        .transpose()
        .context("cannot write trust files")?;
    let folder = trust.as_ref().map_or(Path::new(""), TempDir::path);
    let variables =
        plan.configure_environment(plan.environment.clone(), url, folder)?.into_variables();
    command
        .args(flags)
        .args(&plan.command[1..])
        .current_dir(&plan.folders.workdir)
        .env_clear()
        .envs(variables);
    let child = crate::sys::descriptors::with_original_limit(|| command.spawn());
    let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
    crate::sys::descriptors::close_stdout();
    let mut stop_signals = running.stop_signals();
    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?.into()),
            signal = signals.next() => forward_signal(&signal, &mut child),
            Some(number) = stop_signals.recv() => send_signal(number, &mut child),
        }
    }
}

fn write_trust_files(trust: &TrustConfig) -> std::io::Result<TempDir> {
    let folder = TempDir::with_prefix("egret-trust-")?;
    for (name, content) in trust.files(folder.path()) {
        std::fs::write(folder.path().join(name), content)?;
    }
    Ok(folder)
}

/// A signal from the terminal has reached the child already.
fn forward_signal(signal: &ReceivedSignal, child: &mut Child) {
    if !signal.from_terminal {
        send_signal(signal.number, child);
    }
}

#[cfg(unix)]
fn send_signal(number: i32, child: &mut Child) {
    use rustix::process::{Pid, Signal, kill_process};
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(number)) {
        let _ = kill_process(pid, signal);
    }
}

#[cfg(not(unix))]
fn send_signal(_: i32, child: &mut Child) {
    let _ = child.start_kill();
}
