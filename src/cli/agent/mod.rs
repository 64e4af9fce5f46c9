//! `egret agent`

mod exposure;
mod info;

use clap::Subcommand;
use serde::Serialize;
use serde_json::json;

use super::output::joined;
use super::{CommandResult, Context};
use crate::policy::{Mode, SandboxLevel, Tool};
use crate::store::Store;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the agents of the policy
    List,
    /// Show an agent's effective settings, the layer that set each one, and what it overrode
    Info(info::Info),
    /// List every way that data can leave an agent. Exits 1 if any is open
    Exposure(exposure::ExposureArgs),
    /// Refuse all of an agent's requests, and close its connections
    Suspend {
        /// The agent's name
        agent: String,
    },
    /// Undo a suspension
    Resume {
        /// The agent's name
        agent: String,
    },
}

#[derive(Serialize)]
struct AgentView<'a> {
    agent: &'a str,
    sandbox: SandboxLevel,
    mode: Mode,
    tools: Vec<Tool>,
    sessions: Vec<&'a str>,
    suspended: bool,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::List => list(context),
            Self::Info(info) => info.run(context),
            Self::Exposure(exposure) => exposure.run(context),
            Self::Suspend { agent } => suspend(context, &agent),
            Self::Resume { agent } => resume(context, &agent),
        }
    }
}

fn list(context: &Context) -> CommandResult {
    let policy = context.policy()?;
    let suspended = context.state(&policy).read(Store::suspended)?;
    let agents = policy.layers.agents.iter().map(|(agent, entry)| AgentView {
        agent,
        sandbox: entry.effective.sandbox.value,
        mode: entry.effective.mode.value,
        tools: entry.effective.enabled_tools().collect(),
        sessions: policy.layers.sessions_of(agent).collect(),
        suspended: suspended.contains(&**agent),
    });
    let headings = ["AGENT", "STATE", "SANDBOX", "MODE", "TOOLS", "SESSIONS"];
    context.list("agents", &agents.collect::<Vec<_>>(), headings, |row| {
        let state = if row.suspended { "suspended" } else { "active" };
        [
            row.agent.to_owned(),
            state.to_owned(),
            row.sandbox.to_string(),
            row.mode.to_string(),
            joined(&row.tools),
            joined(&row.sessions),
        ]
    })
}

fn suspend(context: &Context, agent: &str) -> CommandResult {
    let (operator, policy) = context.operator_with_fallback()?;
    context.check_one_policy_defines(agent, policy.as_ref())?;
    operator.suspend(agent, policy.as_ref())?;
    context
        .result(&json!({ "agent": agent, "suspended": true }), format_args!("{agent} is suspended"))
}

fn resume(context: &Context, agent: &str) -> CommandResult {
    let policy = context.policy_for(agent)?;
    context.state(&policy).resume(agent, &policy)?;
    context
        .result(&json!({ "agent": agent, "suspended": false }), format_args!("{agent} is active"))
}
