//! `egret audit prune`

use anyhow::Context as _;
use clap::Args;

use super::rows::size;
use crate::audit::retention::{self, PruneMode};
use crate::cli::{CommandResult, Context, DENIED, SUCCESS, output};
use crate::sys::text::{notice, plural, printable};

#[derive(Args)]
pub(in crate::cli) struct PruneArgs {
    /// Print what would be done, without changing anything
    #[arg(long)]
    dry_run: bool,
}

impl PruneArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let operator = context.state(&context.policy()?);
        let retain = operator.audit.retain.context(
            "audit.retain is not set, so everything is kept: \
             set it, for example, with audit: { retain: { age: \"90d\", size: \"10GiB\" } }",
        )?;
        let mode = if self.dry_run { PruneMode::DryRun } else { PruneMode::Apply };
        let report = retention::prune(&operator.paths, &operator.audit, retain, mode)?;
        if let Some(export) = operator.export.as_ref().filter(|_| !self.dry_run) {
            export.start(&operator.paths.audit, None);
        }
        if report.unshipped > 0 {
            let segments = plural(report.unshipped, "segment");
            notice(format_args!("note: kept until shipped, as by `egret audit ship`: {segments}"));
        }
        for problem in &report.problems {
            notice(format_args!("warning: {}", retention::kept_chain_warning(problem)));
        }
        let outcome = if report.problems.is_empty() { SUCCESS } else { Ok(DENIED.into()) };
        if context.json {
            output::json(&report)?;
            return outcome;
        }
        let verbs = if self.dry_run {
            ["would compress", "would remove"]
        } else {
            ["compressed", "removed"]
        };
        for (verb, paths) in verbs.into_iter().zip([&report.compressed, &report.removed]) {
            for path in paths {
                output::line(format_args!("{verb} {}", printable(&path.to_string_lossy())))?;
            }
        }
        if let Some(count) = report.shared_removed {
            output::line(format_args!(
                "{} {} from the shared log",
                verbs[1],
                plural(count, "record")
            ))?;
        }
        output::line(format_args!("{} kept", size(report.bytes_kept)))?;
        outcome
    }
}
