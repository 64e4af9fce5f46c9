//! `egret audit replay`

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use super::rows::{RowFormat, RowPrinter, caller, request};
use super::{LogContext, QueryArgs, warn_if_partial};
use crate::audit::read::{Entry, Field, JoinedEntries};
use crate::audit::review::{ReplayResult, Replayer};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::store::Store;
use crate::sys::files::WatchedFiles;
use crate::sys::text::{notice, plural, printable, printable_json};

#[derive(Args)]
pub(in crate::cli) struct ReplayArgs {
    /// The policy file to try. The same deployment floor applies as for the current policy
    candidate: PathBuf,
    #[command(flatten)]
    query: QueryArgs,
}

impl ReplayArgs {
    pub(super) fn run(mut self, context: &Context) -> CommandResult {
        self.query.filter.all = true;
        let mut policy_paths = context.policy_paths();
        policy_paths.policy = self.candidate;
        let candidate = policy_paths.load(&mut WatchedFiles::default())?;
        let LogContext { source, stdout, policy, .. } = self.query.open(context)?;
        let tokens = context.operator_or_default(policy.as_ref()).read(Store::all_tokens)?;
        let mut replayer = Replayer::new(&candidate, policy.as_ref(), &tokens);
        let mut rows = RowPrinter::new(stdout, RowFormat::Table)?;
        let (mut total, mut changes) = (0, BTreeMap::<_, u64>::new());
        let mut entries = JoinedEntries::open(&source, &self.query.filter)?;
        for entry in &mut entries {
            total += entry.decision.request_count();
            let Some(result) = replayer.replay(&entry) else { continue };
            *changes.entry(result.decision).or_default() += entry.decision.request_count();
            if context.json {
                let mut fields = json!(entry);
                fields["candidate"] = json!(result);
                rows.add_line(&printable_json(&fields.to_string()))?;
            } else {
                let heading = || format_row(["TIME", "ID", "AGENT", "WAS", "WOULD BE", "REQUEST"]);
                rows.add_row(heading, &describe(&entry, &result))?;
            }
        }
        rows.stdout.end_progress();
        rows.flush()?;
        let total = plural(total, "decision");
        let [allowed, refused, held, unknown] =
            ["allow", "deny", "ask", "unknown"].map(|kind| changes.get(kind).unwrap_or(&0));
        notice(format_args!(
            "of {total}: {allowed} would now be allowed, {refused} refused, {held} held \
             for a person, and {unknown} cannot be determined from the log"
        ));
        warn_if_partial(&entries.partial());
        let limited = candidate.layers.agents.keys().filter(|a| replayer.changes_limits(a, None));
        for agent in limited {
            notice(format_args!(
                "warning: the limits of {} differ, and are not replayed",
                printable(agent)
            ));
        }
        SUCCESS
    }
}

fn describe(entry: &Entry, result: &ReplayResult) -> String {
    let text = |field| entry.get(field).unwrap_or("-");
    let was = format!("{} {}", entry.get(Field::Decision).unwrap_or("deny"), text(Field::Reason));
    let would_be = format!("{} {}", result.decision, result.reason.unwrap_or_default());
    let note = result.note.map(|note| format!("  ({note})")).unwrap_or_default();
    let time = format!("{:.3}", entry.decision.ts);
    format_row([&time, text(Field::Id), &caller(entry), &was, &would_be, &(request(entry) + &note)])
}

fn format_row(cells: [&str; 6]) -> String {
    let [time, id, caller, was, would_be, request] = cells.map(printable);
    format!("{time:24}  {id:16}  {caller:14}  {was:24}  {would_be:24}  {request}")
}
