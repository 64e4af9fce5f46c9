//! Finds the agents in OpenClaw's file.

use super::tree::{EnvLookup, Item};
use crate::config::syntax::diagnostic::Diagnostic;

/// The id of the only agent when the file lists none.
pub(super) const DEFAULT_AGENT: &str = "main";

const MAX_ID_BYTES: usize = 64;

pub(super) const INVALID_ID: &str = "this agent's id is not up to 64 letters, digits, '_' and '-', \
    and OpenClaw 2026.9.6 refuses it: rename the agent, here and in Egret's policy";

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
    env: EnvLookup<'_>,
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

/// The agents whose ids OpenClaw refuses. Its own repair renames `My Agent` to `my-agent`. Egret does
/// not follow it, because a policy's entry for the old name would then stop applying to the agent.
pub(super) fn with_invalid_ids<'a>(agents: &[(String, &'a Item)]) -> Vec<&'a Item> {
    let is_valid = |id: &str| {
        id.len() <= MAX_ID_BYTES
            && !id.starts_with('-')
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    agents.iter().filter(|(id, _)| !is_valid(id)).map(|&(_, entry)| entry).collect()
}

fn normalize(id: &str) -> String {
    id.trim().to_lowercase()
}
