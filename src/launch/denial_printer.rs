//! Prints denials for the person at the terminal, because the child may not report them.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::Level;

use crate::sys::diagnostics::{self, DiagnosticLine};
use crate::sys::text::printable;

/// Bounds how much terminal output and memory a child can cause.
const MAX_LINES: usize = 500;

/// Prints each distinct line once. Lines are only queued, so a blocked terminal delays no request.
#[derive(Clone)]
pub(crate) struct DenialPrinter {
    /// The lines that were printed, or `None` if printing is off.
    seen: Option<Arc<Mutex<HashSet<String>>>>,
}

impl DenialPrinter {
    pub(crate) fn enabled() -> Self {
        Self { seen: Some(Arc::default()) }
    }

    pub(crate) fn disabled() -> Self {
        Self { seen: None }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.seen.is_some()
    }

    pub(super) fn print(&self, line: String) {
        let Some(mut seen) = self.seen.as_ref().map(|seen| seen.lock()) else { return };
        if seen.len() >= MAX_LINES || seen.contains(&line) {
            return;
        }
        diagnostics::enqueue(&DiagnosticLine::new(Level::INFO, printable(&line)));
        seen.insert(line);
        if seen.len() == MAX_LINES {
            diagnostics::enqueue(&DiagnosticLine::new(
                Level::INFO,
                "Egret prints no more refusals: see `egret audit list`.",
            ));
        }
    }
}
