//! What an exchange holds of its agent's limits, from before its decision until its end.

use crate::limits::{GaugeGuard, Lease, MemoryBudget};

pub(crate) struct Admission {
    /// A place among the open connections. A request that uses its tunnel's connections has none.
    pub connection: Option<Lease>,
    /// The same among those of its job, if the job has such a limit.
    pub _job_connection: Option<GaugeGuard>,
    pub memory: Lease,
    /// Pays for the exchange's buffers.
    pub budget: MemoryBudget,
}
