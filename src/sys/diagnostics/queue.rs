//! The bounded queue of lines for standard error, and the thread that writes them.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tracing::Level;

use super::{DiagnosticLine, log_format};
use crate::sys::text::plural;

/// Once this many bytes are queued, further lines are dropped.
const CAPACITY_BYTES: usize = 1 << 20;

const TERMINAL_POLL: Duration = Duration::from_millis(100);

/// The bell rings at most once in this time.
const BELL_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Queue {
    /// The lock is never held during a write.
    state: Mutex<State>,
    line_queued: Condvar,
    drained: Condvar,
}

struct State {
    lines: VecDeque<String>,
    queued_bytes: usize,
    /// The number of lines that were lost and are not yet reported.
    dropped: u64,
    has_thread: bool,
    /// Whether a line is queued or being written.
    is_busy: bool,
    /// Whether lines wait while a full-screen program has the terminal.
    waits_for_terminal: bool,
}

impl Queue {
    pub(super) const fn new() -> Self {
        let state = State {
            lines: VecDeque::new(),
            queued_bytes: 0,
            dropped: 0,
            has_thread: false,
            is_busy: false,
            waits_for_terminal: false,
        };
        Self { state: Mutex::new(state), line_queued: Condvar::new(), drained: Condvar::new() }
    }

    /// Queues `line`, or counts it as dropped if the queue is full.
    pub(super) fn push(&'static self, line: String) {
        let mut state = self.state.lock();
        if state.queued_bytes < CAPACITY_BYTES {
            self.append(&mut state, line);
        } else {
            state.dropped += 1;
        }
    }

    /// Queues `text` even if the queue is full. An agent must not be able to cause this call.
    pub(super) fn push_unbounded(&'static self, text: String) {
        self.append(&mut self.state.lock(), text);
    }

    pub(super) fn set_waits_for_terminal(&self, waits: bool) {
        self.state.lock().waits_for_terminal = waits;
        self.line_queued.notify_one();
    }

    pub(super) fn flush(&self, timeout: Duration) {
        self.drained.wait_while_for(&mut self.state.lock(), |state| state.is_busy, timeout);
    }

    fn append(&'static self, state: &mut State, text: String) {
        state.queued_bytes += text.len();
        state.lines.push_back(text);
        state.is_busy = true;
        if !state.has_thread {
            // If the thread cannot start now, the next line tries again.
            let builder = thread::Builder::new().name("diagnostics".into());
            state.has_thread = builder.spawn(|| self.write_lines()).is_ok();
        }
        self.line_queued.notify_one();
    }

    fn write_lines(&self) {
        let mut state = self.state.lock();
        loop {
            self.wait_for_terminal(&mut state);
            if let Some(line) = state.lines.pop_front() {
                state.queued_bytes -= line.len();
                if write_unlocked(&mut state, &line).is_err() {
                    state.dropped += 1;
                }
                continue;
            }
            report_dropped(&mut state);
            if state.lines.is_empty() {
                state.is_busy = false;
                self.drained.notify_all();
                self.line_queued.wait(&mut state);
            }
        }
    }

    /// Rings the bell for the lines that wait, because that changes nothing on the screen.
    fn wait_for_terminal(&self, state: &mut MutexGuard<'_, State>) {
        let (mut announced, mut next_bell) = (0, Instant::now());
        while state.waits_for_terminal
            && !state.lines.is_empty()
            && MutexGuard::unlocked(state, is_terminal_raw)
        {
            if state.lines.len() > announced && Instant::now() >= next_bell {
                (announced, next_bell) = (state.lines.len(), Instant::now() + BELL_INTERVAL);
                let _ = write_unlocked(state, "\x07");
            }
            self.line_queued.wait_for(state, TERMINAL_POLL);
        }
    }
}

/// A program that draws its own screen turns the terminal's line editing off.
#[cfg(unix)]
fn is_terminal_raw() -> bool {
    use rustix::termios::{LocalModes, tcgetattr};
    tcgetattr(io::stderr()).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

#[cfg(not(unix))]
fn is_terminal_raw() -> bool {
    false
}

fn report_dropped(state: &mut MutexGuard<'_, State>) {
    let dropped = mem::take(&mut state.dropped);
    if dropped == 0 {
        return;
    }
    let message = format!("dropped {}: standard error was not being read", plural(dropped, "line"));
    let line = DiagnosticLine::new(Level::WARN, message).with_field("dropped", dropped);
    if write_unlocked(state, &line.render(log_format())).is_err() {
        state.dropped += dropped;
    }
}

/// Each line has a write of its own, so that a pipe does not mix it with another writer's output.
fn write_unlocked(state: &mut MutexGuard<'_, State>, line: &str) -> io::Result<()> {
    MutexGuard::unlocked(state, || io::stderr().write_all(line.as_bytes()))
}
