//! Finds the agents in OpenClaw's file.

use super::tree::{Item, Variables};
use crate::config::syntax::diagnostic::Diagnostic;

/// The id of the only agent when the file lists none.
pub(super) const DEFAULT_AGENT: &str = "main";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum AgentListKey {
    /// `agents.entries.<id>`
    #[default]
    Entries,
    /// `agents.list[]`
    List,
}

/// Each agent's id, in lower case, and its entry.
type AgentList<'a> = Vec<(String, &'a Item)>;

/// As in OpenClaw, `agents.list` is ignored if `agents.entries` is present.
pub(super) fn agent_list<'a>(
    root: &'a Item,
    env: Variables<'_>,
) -> Result<(AgentListKey, AgentList<'a>), Diagnostic> {
    if let Some(entries) = root.at("agents.entries")? {
        let entries = entries.fields()?.iter().map(|(id, entry)| (normalize(id), entry));
        return Ok((AgentListKey::Entries, entries.collect()));
    }
    let Some(list) = root.at("agents.list")? else { return Ok(Default::default()) };
    let named = |entry: &'a Item| {
        let id = entry.at("id")?.ok_or_else(|| entry.error("this agent has no id"))?;
        Ok((normalize(&id.text(env)?), entry))
    };
    Ok((AgentListKey::List, list.items()?.iter().map(named).collect::<Result<_, _>>()?))
}

fn normalize(id: &str) -> String {
    id.trim().to_lowercase()
}
