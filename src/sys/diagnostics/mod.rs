//! Diagnostics for the operator, on standard error.
//!
//! Use this module's [`error!`], [`warn!`] and [`info!`] rather than the `tracing` macros of the
//! same names. They emit the same events, and also reach standard error in a program that embeds
//! the proxy and has no subscriber. For debug and trace events, use `tracing` directly.
//!
//! Emitting an event never blocks: lines go through a bounded queue to a writer thread.

mod filter;
mod line;
mod queue;

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use tracing::subscriber::NoSubscriber;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub(crate) use line::{DiagnosticLine, LogFormat};
use queue::Queue;

/// The `tracing` target of this crate as a whole.
const CRATE_TARGET: &str = "egret";

/// The target of errors and warnings about a policy file. These messages contain their own
/// severity, as in `egret.json5:3:7: warning: ...`, so the text format adds no prefix.
const POLICY_TARGET: &str = "egret::config::diagnostic";

/// The longest that [`flush`] waits for standard error.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Queue = Queue::new();
static OUTPUT: OnceLock<Output> = OnceLock::new();

/// How a command uses standard error.
#[derive(Clone, Copy)]
pub(crate) enum Output {
    /// Standard error carries text for a person. [`print`] waits for the reader.
    Terminal,
    /// Standard error is a server's log. Every line has this format, and nothing waits for the
    /// reader.
    Log(LogFormat),
}

/// Installs the process's subscriber. `verbosity` is the number of `-v` flags.
///
/// This starts no thread, because a jail process must be single-threaded to create namespaces.
/// The writer thread starts with the first queued line.
pub(crate) fn init(verbosity: u8, output: Output) -> anyhow::Result<()> {
    OUTPUT.get_or_init(|| output);
    let filter = filter::from_environment(verbosity)?;
    let subscriber = tracing_subscriber::registry().with(QueueLayer).with(filter);
    Ok(tracing::subscriber::set_global_default(subscriber)?)
}

/// Waits until the queued lines are written, for at most [`FLUSH_TIMEOUT`]. Call this before the
/// process exits.
pub(crate) fn flush() {
    QUEUE.flush(FLUSH_TIMEOUT);
}

/// Until the guard is dropped, queued lines wait while a full-screen program has the terminal.
pub(crate) fn spare_full_screen_programs() -> FullScreenGuard {
    QUEUE.set_waits_for_terminal(true);
    FullScreenGuard(())
}

pub(crate) struct FullScreenGuard(());

impl Drop for FullScreenGuard {
    fn drop(&mut self) {
        QUEUE.set_waits_for_terminal(false);
    }
}

/// Writes a line of a command's own output, such as its final error. No filter applies.
pub(crate) fn print(line: &DiagnosticLine) {
    match OUTPUT.get() {
        Some(Output::Log(_)) => enqueue(line),
        Some(Output::Terminal) | None => {
            // Events that were emitted earlier must appear first.
            flush();
            let _ = io::stderr().write_all(line.render(LogFormat::Text).as_bytes());
        }
    }
}

/// Queues the start-up lines that scripts wait for. They are never filtered or dropped, and are
/// written together, so a script that sees one of them can read them all.
pub(crate) fn announce(lines: &[DiagnosticLine]) {
    QUEUE.push_unbounded(lines.iter().map(|line| line.render(log_format())).collect());
}

/// Queues a line without filtering it. The line is dropped if the queue is full.
pub(crate) fn enqueue(line: &DiagnosticLine) {
    QUEUE.push(line.render(log_format()));
}

/// Whether a subscriber would receive an event from this thread. The macros ask on each call, so a
/// program that embeds the proxy can install its subscriber at any time.
pub(crate) fn has_subscriber() -> bool {
    tracing::dispatcher::get_default(|dispatch| !dispatch.is::<NoSubscriber>())
}

fn log_format() -> LogFormat {
    match OUTPUT.get() {
        Some(Output::Log(format)) => *format,
        Some(Output::Terminal) | None => LogFormat::Text,
    }
}

struct QueueLayer;

impl<S: Subscriber> Layer<S> for QueueLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        enqueue(&DiagnosticLine::from_event(event));
    }
}

/// Emits a `tracing` event, or queues the line directly if there is no subscriber.
macro_rules! emit {
    ($target:expr, $level:expr, $($message:tt)+) => {{
        use $crate::sys::diagnostics::{DiagnosticLine, enqueue, has_subscriber};
        if has_subscriber() {
            tracing::event!(target: $target, $level, $($message)+);
        } else {
            enqueue(&DiagnosticLine::with_target($target, $level, format_args!($($message)+)));
        }
    }};
}

/// Reports a failure, as `error: ...`. The arguments are those of `format!`.
macro_rules! error {
    ($($message:tt)+) => {
        $crate::sys::diagnostics::emit!(module_path!(), tracing::Level::ERROR, $($message)+)
    };
}

/// Reports a problem, as `warning: ...`. The arguments are those of `format!`.
macro_rules! warning {
    ($($message:tt)+) => {
        $crate::sys::diagnostics::emit!(module_path!(), tracing::Level::WARN, $($message)+)
    };
}

/// Reports a normal event, with no prefix. The arguments are those of `format!`.
macro_rules! info {
    ($($message:tt)+) => {
        $crate::sys::diagnostics::emit!(module_path!(), tracing::Level::INFO, $($message)+)
    };
}

// A macro that is defined as `warn` cannot be exported: the name is also a built-in attribute.
pub(crate) use {emit, error, info, warning as warn};

/// Reports an error in a policy file. `diagnostic` displays its own position and severity.
pub(crate) fn policy_error(diagnostic: impl Display) {
    emit!(POLICY_TARGET, Level::ERROR, "{diagnostic}");
}

/// Reports a warning about a policy file. `diagnostic` displays its own position and severity.
pub(crate) fn policy_warning(diagnostic: impl Display) {
    emit!(POLICY_TARGET, Level::WARN, "{diagnostic}");
}
