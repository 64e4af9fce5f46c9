//! `egret audit ship`

use anyhow::{Context as _, ensure};
use serde_json::Map;

use crate::audit::ship::{LogDestination, SharedLog, ship_ended_chains};
use crate::cli::{CommandResult, Context};
use crate::control::Collector;
use crate::sys::text::plural;

pub(super) fn run(context: &Context) -> CommandResult {
    let policy = context.policy()?;
    let operator = context.state(&policy);
    let (paths, mut destinations) = (&operator.paths, Vec::<Box<dyn LogDestination>>::new());
    if operator.audit.shared {
        destinations.push(Box::new(SharedLog::new(&paths.store, Some(operator.store()?))));
    }
    if let Some(collector) = Collector::for_command(policy, &context.policy_paths(), &paths.audit) {
        destinations.push(Box::new(collector));
    }
    ensure!(!destinations.is_empty(), "neither audit.shared nor audit.export is set");
    let (mut counts, mut lines) = (Map::new(), Vec::new());
    for destination in destinations {
        let name = destination.name();
        let count = ship_ended_chains(destination, &paths.audit)
            .with_context(|| format!("cannot send the audit log to {name}"))?;
        counts.insert(name.to_owned(), count.into());
        lines.push(format!("{} to {name}", plural(count, "record")));
    }
    context.result(&counts, format_args!("sent {}", lines.join(" and ")))
}
