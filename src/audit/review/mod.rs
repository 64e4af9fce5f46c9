//! Analysis of the log: totals, suggested rules, and the effect of a policy change.

mod candidate;
mod downloads;
mod encoded;
mod host_index;
mod jobs;
mod operations;
mod page_requests;
pub(crate) mod recorded;
mod recorded_rights;
mod replay;
mod run_summary;
mod service_additions;
mod skip_reason;
mod snippet;
mod suggest;
mod summary;
mod tally;
mod unused;

pub(super) use host_index::remove_host_index;
pub(crate) use jobs::{Job, JobReport};
pub(crate) use operations::OperationSummary;
pub(crate) use recorded_rights::RecordedRights;
pub(crate) use replay::{ReplayResult, Replayer};
pub(crate) use run_summary::{RunSummary, changed_files_line};
pub(crate) use suggest::Suggestion;
pub(crate) use summary::TrafficSummary;
pub(crate) use tally::{Counts, TrafficTally};
