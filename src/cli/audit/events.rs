//! `egret audit events`

use anyhow::anyhow;
use clap::Args;
use serde_json::{Map, Value};

use super::rows::{RowFormat, RowPrinter};
use super::{LogContext, SourceArgs, warn_if_partial};
use crate::audit::read::{EventFilter, Field, LogReader, Record};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::sys::text::{notice, printable, printable_json};

/// The fields that have a column, or that only a program needs.
const NOT_DETAILS: [&str; 9] =
    ["v", "seq", "ts", "instance", "event", "action", "by", "agent", "hash"];

#[derive(Args)]
pub(in crate::cli) struct EventsArgs {
    /// Print only the latest N, up to 100000
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100_000))]
    lines: Option<u32>,
    #[command(flatten)]
    from: SourceArgs,
    #[command(flatten)]
    filter: FilterArgs,
}

/// An event must match every flag. For a repeated flag, it must match any one value.
#[derive(Args)]
#[command(next_help_heading = "Filters")]
struct FilterArgs {
    /// Only this kind of event, such as token, grant, approval, agent, api_key, reload, run or ca
    #[arg(long, value_name = "KIND")]
    event: Vec<String>,
    /// Only this action, such as create, revoke, approve or suspend
    #[arg(long)]
    action: Vec<String>,
    /// Only the request for the approval with this id, its answers and its grant
    #[arg(long, value_name = "ID")]
    approval: Vec<String>,
    /// Only what this user, uid=N, API key or credential did
    #[arg(long, value_name = "NAME")]
    by: Vec<String>,
    /// Only events about this agent
    #[arg(long)]
    agent: Vec<String>,
    /// Only events about this session
    #[arg(long)]
    session: Vec<String>,
    /// Only events about jobs with this label. Labels with different keys must all match
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Only events about the credential with this id, and what it did
    #[arg(long, value_name = "ID")]
    credential: Vec<String>,
    /// Only events about the launch with this id, and what it did
    #[arg(long, value_name = "ID")]
    run: Vec<String>,
    /// Only approvals for hosts that this rule matches
    #[arg(long, value_name = "RULE")]
    host: Vec<String>,
    /// Only events that contain each of these words, in any case
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Start at this time: 1h (ago), 2030-01-31 (UTC) or 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Stop before this time, or at the end of this date
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl FilterArgs {
    fn parse(&self) -> anyhow::Result<EventFilter> {
        let mut filter = EventFilter::default();
        for (name, values) in [
            ("event", &self.event[..]),
            ("action", &self.action),
            ("approval", &self.approval),
            ("by", &self.by),
            ("agent", &self.agent),
            ("session", &self.session),
            ("label", &self.label),
            ("credential", &self.credential),
            ("run", &self.run),
            ("host", &self.host),
            ("search", self.search.as_slice()),
            ("since", self.since.as_slice()),
            ("until", self.until.as_slice()),
        ] {
            let set = values.iter().try_for_each(|value| filter.set(name, value));
            set.map_err(|error| anyhow!("--{name}: {error}"))?;
        }
        Ok(filter)
    }
}

impl EventsArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let filter = self.filter.parse()?;
        let LogContext { source, stdout, .. } = self.from.open(context)?;
        let mut rows = RowPrinter::new(stdout, RowFormat::Table)?;
        let print = |event: Record| match context.json {
            true => rows.add_line(&printable_json(event.json())),
            false => {
                let heading = || format_row(["TIME", "EVENT", "ACTION", "BY", "AGENT", "DETAILS"]);
                rows.add_row(heading, &describe(&event))
            }
        };
        let (printed, partial) = if let Some(count) = self.lines {
            let (events, partial) = source.latest_events(&filter, count as usize)?;
            (events.into_iter().try_for_each(print), partial)
        } else {
            let mut reader = LogReader::open(&source, filter.query())?;
            (
                reader.by_ref().filter(|own| filter.matches(own)).try_for_each(print),
                reader.partial(),
            )
        };
        rows.stdout.end_progress();
        let printed = printed.and_then(|()| rows.flush());
        warn_if_partial(&partial);
        printed?;
        if rows.count == 0 && !context.json {
            notice("no event matches");
        }
        SUCCESS
    }
}

fn describe(event: &Record) -> String {
    let mut fields: Map<_, _> = serde_json::from_str(event.json()).unwrap_or_default();
    fields.retain(|name, _| !NOT_DETAILS.contains(&name.as_str()));
    let details = fields.iter().map(|(name, value)| match value {
        Value::String(word) if !word.contains([' ', '"']) => format!("{name}={word}"),
        other => format!("{name}={other}"),
    });
    let (time, details) = (format!("{:.3}", event.ts), Vec::from_iter(details).join(" "));
    let [action, by, agent] =
        [Field::Action, Field::By, Field::Agent].map(|field| event.get(field).unwrap_or("-"));
    format_row([&time, event.event(), action, by, agent, &details])
}

/// Rows are printed as they are read, so the widths are fixed. `BY` fits an API key's name and id.
fn format_row(cells: [&str; 6]) -> String {
    let [time, event, action, by, agent, details] = cells.map(printable);
    format!("{time:24}  {event:8}  {action:8}  {by:36}  {agent:14}  {details}").trim_end().into()
}
