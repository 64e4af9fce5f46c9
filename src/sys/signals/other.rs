//! Systems without signals have only Ctrl-C, which reaches a child without being forwarded.

use std::io;

use super::Signal;

pub(crate) struct Signals;

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Stop
    }
}

pub(crate) fn install_sigchld_handler() -> io::Result<()> {
    Ok(())
}

pub(crate) struct SignalReceiver;

pub(crate) struct ReceivedSignal {
    pub number: i32,
    pub from_terminal: bool,
}

impl SignalReceiver {
    pub(crate) const TERMINATING: &[i32] = &[];

    pub(crate) fn listen(_: &[i32]) -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) async fn next(&mut self) -> ReceivedSignal {
        let _ = tokio::signal::ctrl_c().await;
        ReceivedSignal { number: 2, from_terminal: true }
    }
}
