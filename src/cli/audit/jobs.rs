//! `egret audit jobs`

use std::io;

use clap::Args;

use super::rows::{UNCLOSED_NOTE, sizes};
use super::{LogContext, QueryArgs, warn_if_partial};
use crate::audit::review::{Counts, Job, JobReport};
use crate::cli::output::{self, or_dash, time};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::sys::text::{notice, plural};

/// A job's other hosts are counted. JSON output has them all.
const MAX_HOSTS: usize = 20;

#[derive(Args)]
pub(in crate::cli) struct JobsArgs {
    /// Jobs to show, up to 100. Those that sent the most come first
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100))]
    top: u8,
    #[command(flatten)]
    query: QueryArgs,
}

impl JobsArgs {
    pub(super) fn run(mut self, context: &Context) -> CommandResult {
        self.query.filter.all = true;
        let LogContext { source, stdout, .. } = self.query.open(context)?;
        let report = JobReport::of(&source, &self.query.filter, self.top.into())?;
        drop(stdout);
        if context.json { output::json(&report) } else { print(&report) }?;
        warn_if_partial(&report.partial);
        SUCCESS
    }
}

fn print(report: &JobReport) -> io::Result<()> {
    if report.jobs.is_empty() {
        notice("no job matches");
    }
    for job in &report.jobs {
        output::columns(lines(job).into_iter().map(|(name, text)| [name.to_owned(), text]))?;
        output::line("")?;
    }
    if let more @ 1.. = report.job_count - report.jobs.len() {
        output::line(format_args!("and {more} more: raise --top, or narrow the filters"))?;
    }
    if report.jobs.iter().flat_map(|job| &job.traffic).any(|all| all.counts.unclosed > 0) {
        output::line(UNCLOSED_NOTE)?;
    }
    Ok(())
}

fn lines(job: &Job) -> Vec<(&'static str, String)> {
    let created = job.created.zip(job.created_by.as_ref());
    let created = created.map(|(at, by)| format!("{} by {by}", time(at)));
    let mut lines = vec![
        ("job", job.credential.clone()),
        ("agent", or_dash(job.agent.as_ref())),
        ("labels", or_dash(job.labels.if_any())),
        ("created", created.unwrap_or_else(|| "not in the log".to_owned())),
        ("matched", describe(job.matched)),
    ];
    let Some(traffic) = &job.traffic else { return lines };
    lines.push(("in all", describe(traffic.counts)));
    let hosts = traffic.hosts.iter().take(MAX_HOSTS);
    lines.extend(hosts.map(|own| ("", format!("{}: {}", own.host, describe(own.counts)))));
    if let more @ 1.. = traffic.hosts.len().saturating_sub(MAX_HOSTS) {
        lines.push(("", format!("and {more} more hosts, which --json lists")));
    }
    lines.extend(traffic.operation_lines());
    lines
}

fn describe(counts: Counts) -> String {
    let [up, down] = sizes(counts);
    format!(
        "{}, {} refused, {up} up, {down} down",
        plural(counts.requests, "request"),
        counts.refusals
    )
}
