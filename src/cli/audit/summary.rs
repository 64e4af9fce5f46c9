//! `egret audit summary`

use std::collections::BTreeSet;
use std::io;

use clap::Args;

use super::rows::{UNCLOSED_NOTE, caller, request, size_of_entry, sizes};
use super::{LogContext, QueryArgs, warn_if_partial};
use crate::audit::read::Field;
use crate::audit::review::{Counts, OperationSummary, TrafficSummary};
use crate::cli::output::{self, joined, or_dash, time};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::sys::text::{notice, plural, printable};

const COUNTS: [&str; 4] = ["REQUESTS", "REFUSED", "UP", "DOWN"];

/// The most characters in a cell of each kind, so that no row is wider than 120 columns.
const NAME_WIDTH: usize = 18;
const HOST_WIDTH: usize = 34;
const REQUEST_WIDTH: usize = 48;

#[derive(Args)]
pub(in crate::cli) struct SummaryArgs {
    /// Rows to show in each list, up to 10000. JSON output always has all agents, new hosts,
    /// shared hosts and unused rules
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    top: u16,
    #[command(flatten)]
    query: QueryArgs,
}

impl SummaryArgs {
    pub(super) fn run(mut self, context: &Context) -> CommandResult {
        self.query.filter.all = true;
        let LogContext { source, stdout, operator, policy } = self.query.open(context)?;
        let (index, top) = (operator.as_ref().map(|s| &*s.paths.host_index), usize::from(self.top));
        let summary = TrafficSummary::of(&source, &self.query.filter, policy.as_ref(), index, top)?;
        drop(stdout);
        if context.json { output::json(&summary) } else { print(&summary, top) }?;
        warn_if_partial(&summary.partial);
        SUCCESS
    }
}

fn print(summary: &TrafficSummary, top: usize) -> io::Result<()> {
    let Some((first, last)) = summary.first.zip(summary.last) else {
        notice("no decision matches");
        return Ok(());
    };
    // The warning on standard error would not be in a saved report.
    let partial = (!summary.partial.is_whole()).then(|| format!(" ({})", summary.partial));
    let (first, last, partial) = (time(first), time(last), partial.unwrap_or_default());
    output::line(format_args!("Decisions from {first} to {last}{partial}"))?;
    let name = |agent: &Option<String>| {
        shorten(agent.as_deref().unwrap_or("(no credentials)"), NAME_WIDTH)
    };
    let host_name = |host: &str| shorten(host, HOST_WIDTH);
    let agents =
        summary.agents.iter().map(|agent| row_with_counts([name(&agent.agent)], agent.counts));
    section("Agents", &[&["AGENT"][..], &COUNTS].concat(), agents, top)?;
    let hosts = summary.agents.iter().take(top).flat_map(|agent| {
        agent
            .top_hosts
            .iter()
            .map(|host| row_with_counts([name(&agent.agent), host_name(&host.host)], host.counts))
    });
    section("Top hosts", &[&["AGENT", "HOST"][..], &COUNTS].concat(), hosts, usize::MAX)?;
    print_operations(&summary.operations, top)?;
    let new = summary.new_hosts.iter();
    let new = new.map(|h| {
        row_with_counts([host_name(&h.host), time(h.first), names_or_count(&h.agents)], h.counts)
    });
    let headings = [&["HOST", "FIRST SEEN", "AGENTS"][..], &COUNTS].concat();
    section("Hosts first seen in this period", &headings, new, top)?;
    let uploads = summary.largest_uploads.iter().map(|entry| {
        let id = or_dash(entry.get(Field::Id));
        let (caller, request) =
            (shorten(&caller(entry), NAME_WIDTH), shorten(&request(entry), REQUEST_WIDTH));
        vec![size_of_entry(entry, Field::BytesUp), time(entry.decision.ts), id, caller, request]
    });
    section("Largest uploads", &["UP", "TIME", "ID", "AGENT", "REQUEST"], uploads, top)?;
    let shared = summary.shared_hosts.iter();
    let shared = shared.map(|host| {
        row_with_counts([host_name(&host.host), names_or_count(&host.agents)], host.counts)
    });
    let headings = [&["HOST", "AGENTS"][..], &COUNTS].concat();
    section("Hosts that several agents reached", &headings, shared, top)?;
    match &summary.unused_rules {
        Some(rules) => {
            let rules = rules.iter().map(|unused| {
                let owner = shorten(&or_dash(unused.owner.as_ref()), NAME_WIDTH);
                vec![
                    shorten(&unused.rule, REQUEST_WIDTH),
                    unused.layer.to_string(),
                    owner,
                    unused.list.to_owned(),
                ]
            });
            section("Rules that nothing used", &["RULE", "LAYER", "OF", "LIST"], rules, top)?;
        }
        None => notice("unused rules are shown only with a policy and all of each agent's traffic"),
    }
    if summary.agents.iter().any(|agent| agent.counts.unclosed > 0) {
        output::line(format_args!("\n{UNCLOSED_NOTE}"))?;
    }
    if let Some(count) = summary.requests_to_other_hosts {
        notice(format_args!(
            "warning: there are too many hosts, so {count} requests are omitted from the host lists"
        ));
    }
    Ok(())
}

/// A list that is empty is left out, because most policies have only some types of service.
fn print_operations(operations: &OperationSummary, top: usize) -> io::Result<()> {
    let row = |agent: &str, service: &str, object: &str, counts: &[u64]| {
        let names =
            [shorten(agent, NAME_WIDTH), shorten(service, NAME_WIDTH), shorten(object, HOST_WIDTH)];
        Vec::from_iter(names.into_iter().chain(counts.iter().map(u64::to_string)))
    };
    let tokens = operations.tokens.iter().map(|own| {
        row(
            &own.agent,
            &own.service,
            &own.model,
            &[own.requests, own.tokens_in, own.tokens_cached, own.tokens_out],
        )
    });
    let refs = operations.refs_pushed.iter().map(|own| {
        let mut cells = row(&own.agent, &own.service, &own.repository, &[own.pushes]);
        cells.insert(3, shorten(&own.name, HOST_WIDTH));
        cells
    });
    let tools = operations
        .tools_called
        .iter()
        .map(|own| row(&own.agent, &own.service, &own.tool, &[own.calls, own.refusals]));
    for (title, headings, rows) in [
        ("Tokens", &["MODEL", "REQUESTS", "IN", "CACHED", "OUT"][..], Vec::from_iter(tokens)),
        ("Refs pushed", &["REPOSITORY", "REF", "PUSHES"], refs.collect()),
        ("Tools called", &["TOOL", "CALLS", "REFUSED"], tools.collect()),
    ] {
        if !rows.is_empty() {
            section(title, &[&["AGENT", "SERVICE"], headings].concat(), rows.into_iter(), top)?;
        }
    }
    Ok(())
}

fn names_or_count(agents: &BTreeSet<String>) -> String {
    let names = joined(agents);
    if agents.len() > 1 && names.chars().count() > NAME_WIDTH {
        plural(agents.len(), "agent")
    } else {
        shorten(&names, NAME_WIDTH)
    }
}

/// Leaves out the middle of a long text. The end is kept, since a host's owner is named there.
fn shorten(text: &str, width: usize) -> String {
    const ELLIPSIS: &str = "...";
    let characters: Vec<_> = printable(text).chars().collect();
    if characters.len() <= width {
        return String::from_iter(characters);
    }
    let start = (width - ELLIPSIS.len()) / 3;
    let end = characters.len() - (width - ELLIPSIS.len() - start);
    [&characters[..start], &characters[end..]].map(String::from_iter).join(ELLIPSIS)
}

fn row_with_counts<const N: usize>(first: [String; N], counts: Counts) -> Vec<String> {
    let [up, down] = sizes(counts);
    let counts = [counts.requests.to_string(), counts.refusals.to_string(), up, down];
    first.into_iter().chain(counts).collect()
}

fn section(
    title: &str,
    headings: &[&str],
    mut rows: impl Iterator<Item = Vec<String>>,
    top: usize,
) -> io::Result<()> {
    let mut table = vec![headings.iter().map(|&heading| heading.to_owned()).collect()];
    table.extend(rows.by_ref().take(top));
    if table.len() == 1 {
        return output::line(format_args!("\n{title}: none"));
    }
    output::line(format_args!("\n{title}"))?;
    output::columns(table)?;
    match rows.count() {
        0 => Ok(()),
        more => output::line(format_args!("and {more} more: raise --top")),
    }
}
