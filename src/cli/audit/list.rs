//! `egret audit list` and `egret audit tail`

use std::time::Duration;

use anyhow::ensure;
use clap::Args;

use super::rows::{RowFormat, RowPrinter};
use super::{LogContext, QueryArgs, warn_if_partial};
use crate::audit::read::{FollowEvent, JoinedEntries, LogFollower, Partial};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::sys::text::{notice, printable};

const POLL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(in crate::cli) struct ListArgs {
    /// Print CSV, with a header row
    #[arg(long)]
    csv: bool,
    #[command(flatten)]
    query: QueryArgs,
}

#[derive(Args)]
pub(in crate::cli) struct TailArgs {
    /// Number of decisions to print, up to 100000
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=100_000))]
    lines: u32,
    /// Keep printing decisions as any process writes them
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    list: ListArgs,
}

impl ListArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let format = self.format(context)?;
        let LogContext { source, stdout, policy, .. } = self.query.open(context)?;
        let mut rows = RowPrinter::new(stdout, format)?;
        let mut entries = JoinedEntries::open(&source, &self.query.filter)?;
        let printed = entries.try_for_each(|entry| rows.add(&entry));
        rows.stdout.end_progress();
        let printed = printed.and_then(|()| rows.flush());
        // Someone who reads only the first lines, through `head`, is told too.
        warn_if_partial(&entries.partial().with_suppressed(rows.take_suppressed()));
        printed?;
        if format == RowFormat::Table && rows.count == 0 {
            notice("no decision matches");
            let agents = self.query.filter.agent.iter();
            for error in agents.filter_map(|agent| policy.as_ref()?.layers.agent(agent).err()) {
                notice(printable(&error.to_string()));
            }
        }
        SUCCESS
    }

    fn format(&self, context: &Context) -> anyhow::Result<RowFormat> {
        ensure!(!(self.csv && context.json), "choose one of --csv and --json");
        Ok(match (self.csv, context.json) {
            (true, _) => RowFormat::Csv,
            (_, true) => RowFormat::Json,
            _ => RowFormat::Table,
        })
    }
}

impl TailArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let (format, query) = (self.list.format(context)?, &self.list.query);
        let LogContext { source, stdout, .. } = query.open(context)?;
        let mut rows = RowPrinter::new(stdout, format)?;
        if !self.follow {
            let (entries, partial) = source.latest_decisions(&query.filter, self.lines as usize)?;
            rows.stdout.end_progress();
            entries.iter().try_for_each(|entry| rows.add(entry))?;
            rows.flush()?;
            warn_if_partial(&partial.with_suppressed(rows.take_suppressed()));
            return SUCCESS;
        }
        let mut follower = LogFollower::open(&source, &query.filter, self.lines as usize)?;
        rows.stdout.end_progress();
        follower.latest().try_for_each(|entry| rows.add(&entry))?;
        rows.flush()?;
        let mut partial = follower.partial();
        warn_if_partial(&partial);
        loop {
            std::thread::sleep(POLL);
            follower.refresh()?;
            follower.try_for_each(|event| match event {
                FollowEvent::New(entry) => rows.add(&entry),
                FollowEvent::Closed(entry) => rows.add_close(&entry),
            })?;
            rows.flush()?;
            let suppressed = Partial::default().with_suppressed(rows.take_suppressed());
            warn_if_partial(&suppressed.with_suppressed(follower.take_possible_matches()));
            if std::mem::replace(&mut partial, follower.partial()) != partial {
                warn_if_partial(&partial);
            }
        }
    }
}
