//! `egret runs`

use std::time::{Duration, Instant};

use clap::Subcommand;
use serde_json::json;

use super::audit::warn_if_partial;
use super::output::{self, or_dash, time};
use super::{CommandResult, Context, SUCCESS};
use crate::audit::read::LogSource;
use crate::audit::review::{RunSummary, changed_files_line};
use crate::control::Operator;
use crate::launch::STOP_GRACE;
use crate::store::{Label, RunRecord, RunState};
use crate::sys::text::notice;

const LISTED_RUNS: u32 = 20;
const POLL: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the launches that are running, and the latest 20
    List {
        /// List every launch of the last 90 days
        #[arg(long)]
        all: bool,
        /// Only this agent's launches
        #[arg(long)]
        agent: Vec<String>,
        /// Only launches with this label
        #[arg(long, value_name = "KEY=VALUE")]
        label: Vec<Label>,
    },
    /// Show a launch, with its hosts, refusals, tokens, pushes and changed files
    Show {
        /// The launch's id, as shown by `runs list`
        id: String,
    },
    /// Cut a launch off the network, and end its command
    Stop {
        /// The launch's id, as shown by `runs list`
        id: String,
    },
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let operator = context.operator_with_fallback()?.0;
        match self {
            Self::List { all, agent, label } => {
                let is_wanted = |run: &RunRecord| {
                    (agent.is_empty() || agent.contains(&run.agent)) && run.labels.matches(&label)
                };
                let count = if all { u32::MAX } else { LISTED_RUNS };
                list(context, &operator.read(|store| store.latest_runs(count, is_wanted))?)
            }
            Self::Show { id } => show(context, &operator, &operator.run(&id)?),
            Self::Stop { id } => stop(context, &operator, &id),
        }
    }
}

fn list(context: &Context, runs: &[RunRecord]) -> CommandResult {
    context.list("runs", runs, ["ID", "AGENT", "STATE", "STARTED", "FOLDER", "LABELS"], |run| {
        [
            run.id.clone(),
            run.agent.clone(),
            state(run),
            time(run.started),
            run.workdir.clone(),
            or_dash(run.labels.if_any()),
        ]
    })
}

fn state(run: &RunRecord) -> String {
    format!("{}{}", run.state, run.status.map(|status| format!(" ({status})")).unwrap_or_default())
}

fn show(context: &Context, operator: &Operator, run: &RunRecord) -> CommandResult {
    let (summary, partial) =
        RunSummary::of(&LogSource::new(&operator.paths), &run.instance, Default::default())?;
    warn_if_partial(&partial);
    if summary.is_none() {
        notice(format_args!(
            "warning: the log here has no record of this launch, which ran on {}",
            run.host
        ));
    }
    if context.json {
        let mut shown = json!(run);
        shown["traffic"] = json!(summary);
        if !partial.is_whole() {
            shown["partial"] = json!(partial);
        }
        output::json(&shown)?;
        return SUCCESS;
    }
    let facts = [
        ("id", Some(run.id.clone())),
        ("agent", Some(run.agent.clone())),
        ("session", run.session.clone()),
        ("labels", run.labels.if_any().map(ToString::to_string)),
        ("state", Some(state(run))),
        ("started", Some(format!("{} by {} on {}", time(run.started), run.by, run.host))),
        ("ended", run.ended.map(time)),
        ("stopped by", run.stopped_by.clone()),
        ("program", run.program.clone()),
        ("folder", Some(run.workdir.clone())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let traffic = summary.iter().flat_map(RunSummary::lines);
    let files = &run.changed_files;
    let review = changed_files_line(files)
        .into_iter()
        .chain(files.paths.iter().map(|path| ("", path.clone())));
    output::columns(
        facts.chain(traffic).chain(review).map(|(name, value)| [name.to_owned(), value]),
    )?;
    SUCCESS
}

fn stop(context: &Context, operator: &Operator, id: &str) -> CommandResult {
    let (mut run, deadline) = (operator.stop_run(id)?, Instant::now() + 2 * STOP_GRACE);
    while run.state == RunState::Running && Instant::now() < deadline {
        std::thread::sleep(POLL);
        run = operator.run(id)?;
    }
    if run.ended.is_none() {
        notice(
            "warning: the launch does not answer. If its process is only suspended, it stops when it is resumed",
        );
    }
    context.result(&run, format_args!("{} {}", run.id, state(&run)))
}
