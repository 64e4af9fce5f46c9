//! `egret audit`

mod echo;
mod events;
mod jobs;
mod keys;
mod list;
mod progress;
mod prune;
mod replay;
mod rows;
mod ship;
mod suggest;
mod summary;
mod verify;

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{Args, Subcommand};

use super::{CommandResult, Context};
use crate::audit::read::{LogFiles, LogSource, Partial, RecordFilter};
use crate::config::Policy;
use crate::control::Operator;
use crate::sys::text::notice;
pub(super) use echo::Echo;
use progress::ProgressOutput;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print decisions, oldest first, each with the outcome of its exchange
    List(list::ListArgs),
    /// Print the latest decisions, and with -f follow new ones
    Tail(list::TailArgs),
    /// Summarize a period: agents, new hosts, uploads, shared hosts and unused rules
    Summary(summary::SummaryArgs),
    /// Show the jobs behind some decisions: who started each job, and what else it did
    Jobs(jobs::JobsArgs),
    /// Print what operators and programs did: tokens, grants, approvals, reloads, runs and more
    Events(events::EventsArgs),
    /// Check that no record was changed or removed. Exits 1 if one was
    Verify(verify::VerifyArgs),
    /// Print the rules that would allow an agent's refused requests
    Suggest(suggest::SuggestArgs),
    /// Print the past decisions that another policy would change
    Replay(replay::ReplayArgs),
    /// Compress and remove old segments now, according to audit.retain
    Prune(prune::PruneArgs),
    /// Print the public keys of every machine that the store knows, for `verify --key`
    Keys,
    /// Send what ended processes left on this disk to the shared log and the collector
    Ship,
}

/// Selects the log to read.
#[derive(Args)]
#[group(skip)]
struct SourceArgs {
    /// Read this directory or file instead of the policy's log. May be repeated
    #[arg(long = "from", value_name = "PATH", help_heading = "Source")]
    paths: Vec<PathBuf>,
}

/// Selects a log, and the decisions to read from it.
#[derive(Args)]
struct QueryArgs {
    #[command(flatten)]
    from: SourceArgs,
    #[command(flatten)]
    filter: RecordFilter,
}

/// The log, and the other state that a subcommand needs to read it.
struct LogContext {
    source: LogSource,
    stdout: ProgressOutput,
    /// `None` for another machine's log.
    operator: Option<Operator>,
    policy: Option<Policy>,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::List(list) => list.run(context),
            Self::Tail(tail) => tail.run(context),
            Self::Summary(summary) => summary.run(context),
            Self::Verify(verify) => verify.run(context),
            Self::Suggest(suggest) => suggest.run(context),
            Self::Replay(replay) => replay.run(context),
            Self::Prune(prune) => prune.run(context),
            Self::Jobs(jobs) => jobs.run(context),
            Self::Events(events) => events.run(context),
            Self::Keys => keys::run(context),
            Self::Ship => ship::run(context),
        }
    }
}

impl SourceArgs {
    fn open(&self, context: &Context) -> anyhow::Result<LogContext> {
        let (source, operator, policy) = if self.paths.is_empty() {
            let (operator, policy) = context.operator_with_fallback()?;
            if !operator.paths.audit.exists() && !operator.audit.shared {
                notice(format_args!("there is no log in {} yet", operator.paths.audit.display()));
            }
            (LogSource::new(&operator.paths), Some(operator), policy)
        } else {
            let policy = context.policy().ok();
            let files = LogSource::from(LogFiles::from_paths(&self.paths)?);
            (files.with_store(&context.paths(policy.as_ref()).store), None, policy)
        };
        let (stdout, files) = ProgressOutput::new(&source.files);
        Ok(LogContext { source: source.with_files(files), stdout, operator, policy })
    }
}

/// Says on standard error what an answer leaves out, if anything.
pub(super) fn warn_if_partial(partial: &Partial) {
    if !partial.is_whole() {
        notice(format_args!("warning: {partial}"));
    }
    if let Some(warning) = partial.suppressed_warning() {
        notice(format_args!("warning: {warning}"));
    }
}

impl QueryArgs {
    fn open(&self, context: &Context) -> anyhow::Result<LogContext> {
        self.filter.check().map_err(|error| anyhow!(error))?;
        self.filter
            .warnings()
            .iter()
            .for_each(|warning| notice(format_args!("warning: {warning}")));
        self.from.open(context)
    }
}
