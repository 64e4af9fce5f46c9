//! The `--label` flag of the commands that start a job.

use clap::Args;

use crate::store::{Label, Labels};

#[derive(Args, Clone)]
pub(super) struct LabelArgs {
    /// Name the job on each of its records, and on those of its sub-agents. May be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<Label>,
}

impl LabelArgs {
    pub(super) fn is_empty(&self) -> bool {
        self.label.is_empty()
    }

    pub(super) fn to_labels(&self) -> anyhow::Result<Labels> {
        Labels::default().with(self.label.clone()).map_err(anyhow::Error::msg)
    }
}
