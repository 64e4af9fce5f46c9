//! The launching process's handle on a jail.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, anyhow, bail};
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::mpsc;

use super::cgroup::Cgroup;
use super::channel::{Channel, ExecRequest, Report, Restrictions, SandboxSpec};
use super::mount_layout::MountLayout;
use super::placeholder::Placeholder;
use super::protection_plan::Protections;
use super::stdio::Stdin;
use super::{STAGE_COMMAND, dns, generated_files, limits, protection_plan, publish, shell};
use crate::launch::{Environment, Exit, Plan, workspace};
use crate::sys::diagnostics::warn;
use crate::sys::files::create_private_folder;
use crate::sys::program::{is_executable, search_path};
use crate::sys::resolved_path::{ResolvedPath, is_below};
use crate::sys::signals::{SignalReceiver, Terminal};

const BUBBLEWRAP_MISSING: &str = "bwrap is not on PATH: install the package bubblewrap";

const JAIL_SETUP_FAILED: &str = "cannot create a jail (--no-jail would run without one)";

/// Dropping a `Jail` kills every process in it, and waits for them to exit.
pub(super) struct Jail {
    channel: Channel,
    monitor: Child,
    environment: Environment,
    home_links: Vec<(OsString, OsString)>,
    /// The command stays in this terminal's session, so that job control works as usual.
    terminal: Option<Terminal>,
    was_foreground: bool,
    cgroups: Vec<Cgroup>,
    _placeholders: Vec<Placeholder>,
}

impl Jail {
    pub(super) fn spawn(plan: &Plan, listeners: Vec<SocketAddrV4>) -> anyhow::Result<Self> {
        let bubblewrap = find_bubblewrap(plan).context(JAIL_SETUP_FAILED)?.into();
        crate::sys::signals::install_sigchld_handler()?;
        let (channel, child_end) = Channel::pair()?;
        let mut monitor = Command::new("/proc/self/exe");
        monitor.args([STAGE_COMMAND, "monitor"]).env_clear().stdin(child_end);
        // If standard output is a terminal, bubblewrap binds it to /dev/console. Otherwise the
        // monitor must not hold it open, so that the command alone decides when it closes.
        if !io::stdout().is_terminal() {
            monitor.stdout(Stdio::null());
        }
        let (published, cgroups) = (
            publish::bind(&plan.sharing.ports, &listeners)?,
            limits::create_cgroups(&plan.limits)?,
        );
        let mut new_folders = Vec::new();
        for folder in &plan.folders.writable {
            let placeholder = Placeholder::empty_folder(folder);
            new_folders.extend(
                placeholder.with_context(|| format!("cannot create {}", folder.display()))?,
            );
        }
        if let Some(home) = &plan.persistent_home {
            create_private_folder(home)
                .with_context(|| format!("cannot create {}", home.display()))?;
        }

        let (layout, terminal) = (MountLayout::for_plan(plan)?, Terminal::open());
        let environment = super::environment(plan.environment.clone(), plan, &layout)?;
        let Protections { protected_paths, replacements, mut placeholders } =
            protection_plan::protect(plan, &layout)?;
        placeholders.extend(new_folders);
        let options = "--unshare-user --unshare-pid --unshare-ipc --unshare-cgroup-try --cap-drop ALL --die-with-parent --as-pid-1";
        let options = options.split(' ').chain(terminal.is_none().then_some("--new-session"));
        let arguments = options.map(OsString::from).chain(layout.arguments()).collect();
        let jail = Self {
            monitor: crate::sys::descriptors::with_original_limit(|| monitor.spawn())
                .context(JAIL_SETUP_FAILED)?,
            channel,
            environment,
            home_links: layout.home_links(),
            was_foreground: terminal.as_ref().is_some_and(Terminal::is_foreground),
            terminal,
            cgroups,
            _placeholders: placeholders,
        };
        // The monitor starts nothing until it has its instructions.
        jail.cgroups
            .iter()
            .try_for_each(|cgroup| cgroup.add(jail.monitor.id()))
            .context("cannot enforce run.limits")?;
        let (files, contents) = generated_files::create(plan, &layout, replacements)?;
        let folder_limits = layout
            .private_folders()
            .filter_map(|folder| Some((folder.into(), plan.limits.tmp?)))
            .collect();
        let sockets = plan.sharing.sockets.iter().map(|(socket, _)| socket.into()).collect();
        let restrictions = Restrictions { sockets, max_processes: plan.limits.processes };
        jail.channel.send(
            &SandboxSpec {
                listeners,
                bubblewrap,
                arguments,
                files,
                protected_paths,
                folder_limits,
                restrictions,
            },
            &contents
                .iter()
                .map(AsFd::as_fd)
                .chain(published.iter().map(AsFd::as_fd))
                .collect::<Vec<_>>(),
        )?;
        Ok(jail)
    }

    /// Waits until the jail is set up, starts its DNS server, and returns its listeners.
    pub(super) fn wait_ready(
        &mut self,
        names: BTreeMap<String, Ipv4Addr>,
    ) -> anyhow::Result<Vec<TcpListener>> {
        let mut sockets = self.receive_report()?.into_iter();
        dns::serve(
            sockets.next().context("the jail's monitor process sent no sockets")?.into(),
            names,
        )?;
        self.receive_report()?;
        Ok(sockets.map(TcpListener::from).collect())
    }

    fn receive_report(&self) -> anyhow::Result<Vec<OwnedFd>> {
        match self
            .channel
            .receive()
            .context("the jail's monitor process exited")
            .context(JAIL_SETUP_FAILED)?
        {
            (Report::Failed(cause), _) => Err(anyhow!(cause).context(JAIL_SETUP_FAILED)),
            (_, descriptors) => Ok(descriptors),
        }
    }

    pub(super) async fn run(
        &mut self,
        plan: &Plan,
        mut stop_signals: mpsc::Receiver<i32>,
        on_launch: impl FnOnce(),
    ) -> anyhow::Result<Exit> {
        let job_control = if self.terminal.is_some() { SignalReceiver::JOB_CONTROL } else { &[] };
        let mut signals =
            SignalReceiver::listen(&[SignalReceiver::TERMINATING, job_control].concat())?;
        let request = ExecRequest {
            in_background: self.terminal.is_some() && !self.was_foreground,
            takes_foreground: self.was_foreground
                && shell::is_interactive(plan.program()?, &plan.command[1..]),
            program: plan.program()?.into(),
            command: plan.command.clone(),
            workdir: plan.folders.workdir.clone().into(),
            variables: self.environment.clone().into_variables(),
            home_links: self.home_links.clone(),
        };
        let input = Stdin::prepare()?;
        self.channel.send(&request, &[input.as_fd(), io::stdout().as_fd()])?;
        on_launch();

        let ((sender, mut reports), channel) = (mpsc::channel(1), self.channel.try_clone()?);
        std::thread::spawn(move || {
            while channel.receive().is_ok_and(|(report, _)| sender.blocking_send(report).is_ok()) {}
        });
        loop {
            tokio::select! {
                signal = signals.next() => drop(self.channel.send(&signal.number, &[])),
                Some(signal) = stop_signals.recv() => drop(self.channel.send(&signal, &[])),
                report = reports.recv() => match report {
                    Some(Report::Ended(exit)) => return Ok(exit),
                    Some(Report::Failed(cause)) => bail!(cause),
                    // The shell waits on this process, not on the command, so this process stops
                    // too.
                    Some(Report::Stopped) if self.terminal.is_some() => kill_process(getpid(), Signal::STOP)?,
                    Some(_) => {}
                    None => return Ok(Exit::Signal(Signal::KILL.as_raw())),
                },
            }
        }
    }
}

impl Drop for Jail {
    fn drop(&mut self) {
        // Init exits when its channel closes, and the kernel then kills the rest of the jail.
        self.channel.close();
        let _ = self.monitor.wait();
        if self.cgroups.iter().any(Cgroup::ran_out_of_memory) {
            warn!("a process was killed because the jail reached run.limits.memory");
        }
        // A shell in the jail takes the terminal's foreground. It cannot give the foreground back,
        // because this process is outside its PID namespace.
        if let Some(terminal) = self.terminal.as_ref().filter(|_| self.was_foreground) {
            terminal.reclaim_foreground();
        }
    }
}

/// Why this machine is not set up for jails at all, as opposed to being set up wrongly.
pub(crate) fn why_unavailable() -> Option<&'static str> {
    bubblewrap_candidates().next().is_none().then_some(BUBBLEWRAP_MISSING)
}

fn bubblewrap_candidates() -> impl Iterator<Item = PathBuf> {
    search_path().into_iter().map(|folder| folder.join("bwrap")).filter(|path| is_executable(path))
}

/// Finds `bwrap` on `PATH`. Bubblewrap runs outside the jail, so a copy that this agent could write is
/// skipped. So is one in a repository, which an earlier agent may have written. The system's comes first.
pub(super) fn find_bubblewrap(plan: &Plan) -> anyhow::Result<PathBuf> {
    let is_trusted = |path: &PathBuf| {
        ResolvedPath::resolve(path).traversed.iter().all(|entry| {
            !is_below(entry, &plan.folders.writable)
                && workspace::enclosing_roots(entry).next().is_none()
        })
    };
    bubblewrap_candidates()
        .filter(is_trusted)
        .min_by_key(|path| !path.starts_with("/usr"))
        .context(BUBBLEWRAP_MISSING)
}
