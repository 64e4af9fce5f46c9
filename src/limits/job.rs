//! The counts of one job: a minted token with limits of its own, and its sub-agents.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{Budget, Direction, Tally};
use super::counters::Gauge;
use super::window::RateWindow;
use crate::policy::Limits;

/// The window of a budget that never renews. It began in 1970.
const FOR_EVER: Duration = Duration::from_secs(1000 * 365 * 24 * 60 * 60);

#[derive(Debug)]
pub(crate) struct JobCounters {
    pub limits: Limits,
    /// Open requests and tunnels.
    pub open: Arc<Gauge>,
    pub requests: RateWindow,
    pub bytes: Arc<Tally>,
    budget: Option<Arc<Budget>>,
}

impl JobCounters {
    pub(super) fn new(token_id: &str, limits: Limits) -> Self {
        let bytes = Arc::new(Tally::new(token_id.to_owned()));
        let budget = limits.budget_window().map(|_| bytes.budget(limits.per.unwrap_or(FOR_EVER)));
        Self { limits, open: Arc::default(), requests: RateWindow::minute(), bytes, budget }
    }

    /// If the byte budget for `direction` is spent, the error is the time until it is renewed, if
    /// it ever is.
    pub(crate) fn check_budget(&self, direction: Direction) -> Result<(), Option<Duration>> {
        let Some(budget) = &self.budget else { return Ok(()) };
        let checked = budget.check(&self.bytes, &self.limits, direction);
        checked.map_err(|wait| self.limits.per.and(Some(wait)))
    }
}
