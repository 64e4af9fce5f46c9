//! Counting what each agent uses, against `network.limits` and `proxy.limits`, and sharing the
//! process's connections, memory and worker threads among agents.

mod account;
mod budget;
mod counters;
mod job;
mod linked_assets;
mod memory;
mod registry;
mod run_queue;
mod service_state;
mod share;
mod window;

pub(crate) use account::{MemoryAccount, Reservation};
pub(crate) use budget::{Budget, Direction};
pub(crate) use counters::{AgentCounters, Gauge, GaugeGuard};
pub(crate) use job::JobCounters;
pub(crate) use linked_assets::{AssetKey, LinkedAsset, PendingRead};
pub(crate) use memory::{MemoryBudget, MemoryShares, cost};
pub(crate) use registry::{CounterRegistry, sync_budgets};
pub(crate) use run_queue::{RunQueue, is_slice_over, run_queued};
pub(crate) use service_state::ServiceState;
pub(crate) use share::{Exhausted, Lease, Quota, ResourcePool, Share};
pub(crate) use window::RateWindow;
