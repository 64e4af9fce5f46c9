//! Counting an exchange's bytes, for its `close` record and against the budgets of its agent and its job.

use std::sync::Arc;

use super::active::Exchange;
use crate::audit::Outcome;
use crate::identity::Caller;
use crate::limits::{Direction, MemoryBudget};
use crate::policy::{DenyReason, Detail};
use crate::proxy::reject::Refusal;

/// Counts the bytes of one exchange, and keeps the exchange open while they move.
#[derive(Clone)]
pub(crate) struct Meter(Arc<Exchange>);

/// The exchange was refused in mid-flight. The refusal is recorded, and an interrupt is on its way.
#[derive(Debug, thiserror::Error)]
#[error("the exchange was aborted")]
pub(crate) struct Aborted;

impl Meter {
    pub(crate) fn new(exchange: &Arc<Exchange>) -> Self {
        Self(Arc::clone(exchange))
    }

    /// Counts bytes that are about to be passed on. If their budget is spent, this aborts the
    /// exchange, and the bytes must not be passed on.
    pub(crate) fn add(&self, direction: Direction, count: usize) -> Result<(), Aborted> {
        let exchange = &*self.0;
        if exchange.completion.outcome.get() == Some(&Outcome::Refused) {
            return Err(Aborted);
        }
        self.note_progress();
        if let Err(refusal) = self.charge(direction, count as u64) {
            exchange.abort(&refusal);
            return Err(Aborted);
        }
        exchange.completion.add_bytes(direction, count as u64);
        Ok(())
    }

    pub(crate) fn memory_budget(&self) -> &MemoryBudget {
        &self.0.admission.budget
    }

    /// Restarts the idle timer, for progress that [`Self::add`] has not seen.
    pub(crate) fn note_progress(&self) {
        self.0.lifecycle.idle_timer.reset();
    }

    fn charge(&self, direction: Direction, count: u64) -> Result<(), Refusal> {
        let authorization = self.0.authorization.lock();
        if authorization.obligations.charges_budget {
            check_budget(&authorization.caller, direction)?;
            authorization.caller.counters.bytes.add(direction, count);
            authorization.caller.job.iter().for_each(|job| job.bytes.add(direction, count));
        }
        Ok(())
    }
}

pub(crate) fn check_budget(caller: &Caller, direction: Direction) -> Result<(), Refusal> {
    let (detail, job_detail) = match direction {
        Direction::Up => (Detail::UploadLimit, Detail::JobUploadLimit),
        Direction::Down => (Detail::DownloadLimit, Detail::JobDownloadLimit),
    };
    let refusal = |detail| Refusal::new(DenyReason::BudgetExceeded, detail);
    if let Some(Err(renewal)) = caller.job.as_ref().map(|job| job.check_budget(direction)) {
        return Err(renewal.into_iter().fold(refusal(job_detail), Refusal::retry_after));
    }
    caller.check_budget(direction).map_err(|wait| refusal(detail).retry_after(wait))
}
