//! PID 1 of a jail. It starts the command, forwards signals to it, and reports its exit status.

use std::collections::HashMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, anyhow};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{DumpableBehavior, WaitOptions, set_dumpable_behavior, wait};

use super::channel::{Channel, ExecRequest, Report, Restrictions};
use super::{limits, restrict};
use crate::launch::Exit;
use crate::sys::signals::{SignalReceiver, Terminal};
use crate::sys::text::notice;

/// The signals that the host forwards, or that a terminal sends to a whole job.
pub(super) fn job_signals() -> SigSet {
    SignalReceiver::TERMINATING
        .iter()
        .chain(SignalReceiver::JOB_CONTROL)
        .flat_map(|&signal| Signal::try_from(signal))
        .chain([Signal::SIGTTOU])
        .collect()
}

pub(super) fn run() -> anyhow::Result<()> {
    let monitor = Channel::from_stdin()?;
    monitor.send(&(), &[File::open("/proc/self/ns/mnt")?.as_fd()])?;
    // If the monitor fails, the monitor reports the cause.
    let Ok((restrictions, descriptors)) = monitor.receive() else { return Ok(()) };
    let host = Channel::from(
        descriptors.into_iter().next().context("the jail's monitor process sent no channel")?,
    );
    host.report_failure(supervise(&host, &restrictions))
}

fn supervise(host: &Channel, restrictions: &Restrictions) -> anyhow::Result<()> {
    // The command runs as the same user, and could otherwise take this process's descriptors.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    restrict::apply(&restrictions.sockets)?;
    restrictions.max_processes.map(limits::limit_processes).transpose()?;
    host.send(&Report::Ready, &[])?;
    let Ok((request, descriptors)) = host.receive::<ExecRequest>() else { return Ok(()) };

    if request.in_background {
        restrict::deny_taking_foreground()?;
    } else if let Some(terminal) = Terminal::open().filter(|_| request.takes_foreground) {
        terminal.take_foreground().context("cannot give the terminal to the shell")?;
    }
    request
        .home_links
        .iter()
        .for_each(|(link, target)| link_into_home(link.as_ref(), target.as_ref()));
    let (program, workdir) = (&request.program, &request.workdir);
    std::env::set_current_dir(workdir)
        .with_context(|| format!("cannot enter {} in the jail", workdir.display()))?;
    let [input, output] =
        <[_; 2]>::try_from(descriptors).ok().context("the host sent no standard streams")?;
    let mut watched = job_signals();
    watched.thread_unblock()?;
    crate::sys::memory::allow_huge_pages();
    let mut command = Command::new(program);
    command.arg0(request.command.first().unwrap_or(program)).args(request.command.iter().skip(1));
    let child =
        command.env_clear().envs(request.variables).stdin(input).stdout(output).spawn().map_err(
            |error| {
                let hint = if error.kind() == ErrorKind::NotFound {
                    ": add its interpreter's folder to filesystem.readable"
                } else {
                    ""
                };
                anyhow!("cannot run {} in the jail: {error}{hint}", program.display())
            },
        )?;
    drop(command);

    watched.add(Signal::SIGCHLD);
    watched.thread_block()?;
    let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    CommandWatcher {
        host,
        signals,
        child: Pid::from_raw(child.id().cast_signed()),
        already_delivered: HashMap::new(),
    }
    .run()
}

/// A link from an earlier run stays, and so does whatever the agent has put in its place.
fn link_into_home(link: &Path, target: &Path) {
    let Ok(real_target) = target.canonicalize() else { return };
    let _ = link.parent().map(std::fs::create_dir_all);
    if symlink(target, link).is_err() && link.canonicalize().ok() != Some(real_target) {
        notice(format_args!(
            "warning: the persistent home has its own {}, in place of a link to {}",
            link.display(),
            target.display()
        ));
    }
}

struct CommandWatcher<'a> {
    host: &'a Channel,
    signals: SignalFd,
    child: Pid,
    /// Counts signals from outside the jail that went to the whole process group, and so have
    /// already reached the command.
    already_delivered: HashMap<i32, u32>,
}

impl CommandWatcher<'_> {
    fn run(mut self) -> anyhow::Result<()> {
        while !self.reap()? {
            let mut watched =
                [PollFd::new(self.host, PollFlags::IN), PollFd::new(&self.signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
            let has_message = !watched[0].revents().is_empty();
            while let Some(signal) = self.signals.read_signal()? {
                if signal.ssi_pid == 0 && getpgid(Some(self.child)) == getpgid(None) {
                    *self.already_delivered.entry(signal.ssi_signo.cast_signed()).or_default() += 1;
                }
            }
            if has_message {
                let Ok((signal, _)) = self.host.receive() else { break };
                self.forward_signal(signal);
            }
        }
        Ok(())
    }

    /// The host forwards every signal, because it cannot tell whether the signal went to the whole
    /// process group. This skips duplicates, so the command gets each signal once.
    fn forward_signal(&mut self, signal: i32) {
        match self.already_delivered.get_mut(&signal).filter(|count| **count > 0) {
            Some(count) => *count -= 1,
            None => drop(Signal::try_from(signal).and_then(|signal| kill(self.child, signal))),
        }
    }

    /// Reaps children, including orphans. Returns whether the command has exited.
    fn reap(&self) -> anyhow::Result<bool> {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if pid.as_raw_nonzero().get() != self.child.as_raw() {
                continue;
            }
            if let Some(exit) = status
                .exit_status()
                .map(Exit::Code)
                .or(status.terminating_signal().map(Exit::Signal))
            {
                self.host.send(&Report::Ended(exit), &[])?;
                return Ok(true);
            }
            self.host.send(&Report::Stopped, &[])?;
        }
        Ok(false)
    }
}
