//! A child's exit status, and how this process passes it on.

use std::process::{ExitCode, ExitStatus};

use serde::{Deserialize, Serialize};

/// The exit code when the command was not started. `env` and `timeout` use the same code.
pub(crate) const NOT_LAUNCHED: u8 = 125;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(i32),
    Signal(i32),
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        #[cfg(unix)]
        if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
            return Self::Signal(signal);
        }
        Self::Code(status.code().unwrap_or(1))
    }
}

impl Exit {
    /// The status as a shell would report it.
    pub(crate) fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }

    /// If a signal killed the child, raises the same signal in this process, so that Ctrl-C stops a
    /// shell loop.
    pub(crate) fn propagate(self) -> ExitCode {
        #[cfg(unix)]
        if let Self::Signal(signal) = self {
            use rustix::process::{Resource, Rlimit, setrlimit};
            crate::sys::diagnostics::flush();
            // A core dump of this process would be useless, and would contain secrets.
            let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        ExitCode::from(self.status() as u8)
    }
}
