//! Signals and the controlling terminal on Unix.

use std::fs::{self, File};
use std::io;

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tokio::sync::mpsc;

use super::Signal;

pub(crate) struct Signals(SignalReceiver);

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        // With a handler for SIGXFSZ, exceeding the file size limit fails the write instead of
        // killing the process.
        signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::new(false.into()))?;
        SignalReceiver::register([SIGHUP, SIGINT, SIGTERM]).map(Self)
    }

    pub(crate) async fn next(&mut self) -> Signal {
        if self.0.next().await.number == SIGHUP { Signal::Reload } else { Signal::Stop }
    }
}

/// If SIGCHLD was inherited as ignored, the kernel discards each child's exit status, and
/// bubblewrap before 0.11.1 waits forever. Installing a handler undoes that, for this process and
/// all of its descendants.
pub(crate) fn install_sigchld_handler() -> io::Result<()> {
    signal_hook::flag::register(libc::SIGCHLD, std::sync::Arc::new(false.into())).map(drop)
}

/// A stream of received signals, such as those to forward to a child.
pub(crate) struct SignalReceiver(mpsc::UnboundedReceiver<ReceivedSignal>);

pub(crate) struct ReceivedSignal {
    pub number: i32,
    /// No process sent the signal, so it came from a terminal and went to the whole foreground
    /// process group.
    pub from_terminal: bool,
}

impl SignalReceiver {
    pub(crate) const TERMINATING: &[i32] =
        &[SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
    #[cfg(target_os = "linux")]
    pub(crate) const JOB_CONTROL: &[i32] =
        &[libc::SIGTSTP, libc::SIGTTIN, libc::SIGCONT, libc::SIGWINCH];

    /// Listens for these signals. A signal that is already ignored, as under `nohup`, stays
    /// ignored, so that the child ignores it too.
    pub(crate) fn listen(numbers: &[i32]) -> io::Result<Self> {
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let ignored = status
            .lines()
            .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
        Self::register(
            numbers.iter().copied().filter(|number| ignored.unwrap_or(0) & 1 << (number - 1) == 0),
        )
    }

    fn register(numbers: impl IntoIterator<Item = i32>) -> io::Result<Self> {
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(numbers)?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            for info in &mut signals {
                // On Linux, signals from the kernel have a positive `si_code`. Other systems allow
                // only a guess.
                let is_from_kernel = if cfg!(target_os = "linux") {
                    info.si_code > 0
                } else {
                    Terminal::open().is_some_and(|terminal| terminal.is_foreground())
                };
                let from_terminal = is_from_kernel && [SIGINT, SIGQUIT].contains(&info.si_signo);
                let _ = sender.send(ReceivedSignal { number: info.si_signo, from_terminal });
            }
        })?;
        Ok(Self(receiver))
    }

    pub(crate) async fn next(&mut self) -> ReceivedSignal {
        match self.0.recv().await {
            Some(signal) => signal,
            None => std::future::pending().await,
        }
    }
}

/// This process's controlling terminal.
pub(crate) struct Terminal(File);

impl Terminal {
    pub(crate) fn open() -> Option<Self> {
        File::open("/dev/tty").ok().map(Self)
    }

    /// Whether this process's group is in the foreground.
    pub(crate) fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.0) == Ok(getpgrp())
    }
}

/// Job control, which only a jail needs.
#[cfg(target_os = "linux")]
impl Terminal {
    /// Makes this process the leader of a new process group, which takes the foreground. SIGTTOU must be blocked.
    pub(crate) fn take_foreground(&self) -> io::Result<()> {
        rustix::process::setpgid(None, None)?;
        Ok(rustix::termios::tcsetpgrp(&self.0, getpgrp())?)
    }

    /// Takes the foreground back from a process group that has exited.
    pub(crate) fn reclaim_foreground(&self) {
        use nix::sys::signal::{SigSet, Signal::SIGTTOU};
        use rustix::process::test_kill_process_group;

        if tcgetpgrp(&self.0).is_ok_and(|group| test_kill_process_group(group).is_err()) {
            let _ = SigSet::from(SIGTTOU).thread_block();
            let _ = rustix::termios::tcsetpgrp(&self.0, getpgrp());
        }
    }
}
