//! Copies records from the segments to a [`LogDestination`]: the shared log, or a collector.
//!
//! The segments are the only queue, and each destination keeps a cursor for each chain, so a
//! request never waits for a destination and an outage takes no memory. A process ships its own
//! chain. One process for each folder also ships the chains whose writers have gone.

mod batch;
mod export_cursors;
mod lag;
mod otlp;
mod shared;
mod shipper;
mod tail;
mod worker;

use foldhash::HashMap;

pub(crate) use batch::Batch;
pub(super) use batch::OpenDecisions;
pub(crate) use export_cursors::ExportCursors;
pub(crate) use lag::{Lag, OwnChain};
pub(crate) use otlp::{encode_otlp, rejected_records};
pub(crate) use shared::SharedLog;
pub(super) use shared::share_lines;
pub(crate) use shipper::Shipper;
pub(crate) use worker::ship_ended_chains;

/// How much of a chain a destination has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub seq: u64,
    /// The writer has gone, and the segments have no further record.
    pub is_complete: bool,
}

pub(crate) trait LogDestination: Send {
    /// `store` or `otlp`, as in the metrics.
    fn name(&self) -> &'static str;

    /// The length of lines at which a batch is full.
    fn batch_size(&self) -> usize;

    /// A chain of which nothing was shipped is left out.
    fn cursors(&mut self, instances: &[String]) -> anyhow::Result<HashMap<String, Cursor>>;

    /// Sends `batch` and moves the cursor. Returns `false`, and sends nothing, if the cursor is not
    /// at the start of the batch: another process has moved it, or a backup was restored.
    fn send(&mut self, batch: &Batch) -> anyhow::Result<bool>;

    /// How many of the records that were sent the destination has said that it dropped.
    fn rejected(&self) -> u64 {
        0
    }
}
