//! `egret agent info`: each effective setting, with its layer and the values that it overrode.

use std::fmt::Display;

use clap::Args;
use serde_json::{Value, json};
use strum::VariantArray;

use crate::cli::output::{self, joined, time};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::config::{Effective, effective_settings};
use crate::policy::{EffectivePolicy, Layer, Tool};

/// How many entries of a list a table shows. The JSON output has every entry.
const MAX_LIST_ENTRIES: usize = 12;

#[derive(Args)]
pub(in crate::cli) struct Info {
    /// The agent's name
    agent: String,
    /// Show the settings for this session
    #[arg(long)]
    session: Option<String>,
    /// Also list every tool, whether it is enabled, and the destinations that it may reach
    #[arg(long)]
    show_tools: bool,
}

impl Info {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let Self { agent, session, show_tools } = self;
        let policy = context.policy()?;
        let effective = policy.layers.effective(&agent, session.as_deref())?;
        let mut stored = context.state(&policy).read(|store| store.read_agent(&agent))?;
        stored.grants.retain(|g| g.session.is_none() || g.session == session);
        let (settings, suspended) =
            (effective_settings(effective), stored.suspended.contains(&agent));
        let sessions: Vec<_> = policy.layers.sessions_of(&agent).collect();
        let rights = policy.rights(&agent, session.as_deref())?;
        let acts_for = policy.layers.acted_for(&agent, session.as_deref(), &rights);
        if context.json {
            output::json(&json!({
                "agent": agent,
                "session": session,
                "suspended": suspended,
                "sandbox": effective.sandbox.value,
                "tools": effective.enabled_tools().collect::<Vec<_>>(),
                "settings": settings,
                "services": effective.services.items().map(|own| (&*own.name, own.settings.clone())).collect::<Value>(),
                "limits": effective.limits,
                "grants": stored.grants,
                "sessions": sessions,
                "actsFor": acts_for,
            }))?;
            return SUCCESS;
        }

        let about = [
            ("agent", Some(if suspended { format!("{agent} (SUSPENDED)") } else { agent })),
            ("sessions", (session.is_none() && !sessions.is_empty()).then(|| joined(sessions))),
            ("session", session),
            ("acts for", (!acts_for.is_empty()).then(|| joined(acts_for))),
            ("limits", Some(json!(effective.limits).to_string()).filter(|limits| limits != "{}")),
        ];
        output::columns(
            about.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])),
        )?;
        output::line("")?;
        let grants = stored.grants.iter().map(|grant| {
            row("grant", Layer::Grant, &grant.rule, format!("until {}", time(grant.expires)))
        });
        output::columns(
            [row("SETTING", "LAYER", "VALUE", "NOTE")]
                .into_iter()
                .chain(settings.iter().flat_map(Effective::rows))
                .chain(grants),
        )?;
        if effective.services.items().next().is_some() {
            output::line("")?;
            let services = effective
                .services
                .items()
                .map(|own| [own.name.to_string(), own.settings.to_string()]);
            output::columns(
                [["SERVICE", "SETTINGS"].map(str::to_owned)].into_iter().chain(services),
            )?;
        }
        if show_tools {
            output::line("")?;
            let tools = Tool::VARIANTS.iter().map(|&tool| describe_tool(effective, tool));
            output::columns(
                [["TOOL", "ENABLED", "MAY GO TO"].map(str::to_owned)].into_iter().chain(tools),
            )?;
        }
        SUCCESS
    }
}

impl Effective {
    fn rows(&self) -> Vec<[String; 4]> {
        let overridden = joined(
            self.overrode
                .iter()
                .rev()
                .map(|old| format!("{}: {}", old.layer, format_value(&old.value))),
        );
        let note = match (self.layer, self.parts.is_empty()) {
            (Layer::Deploy, true) => format!("raised by forceSandbox, from {overridden}"),
            _ if self.overrode.is_empty() => String::new(),
            (_, true) => format!("overrode {overridden}"),
            (_, false) => format!("replaced (did not extend) {overridden}"),
        };
        let Some((first, rest)) = self.parts.split_first() else {
            let value = if self.value.is_null() {
                format!("({})", self.unset)
            } else {
                format_value(&self.value)
            };
            return vec![row(self.key, self.layer, value, note)];
        };
        let rest = rest
            .iter()
            .map(|part| row("", part.layer, format_value(&part.value), "added to the above"));
        std::iter::once(row(self.key, first.layer, format_value(&first.value), note))
            .chain(rest)
            .collect()
    }
}

fn row(key: &str, layer: impl Display, value: impl Display, note: impl Display) -> [String; 4] {
    [key.to_owned(), layer.to_string(), value.to_string(), note.to_string()]
}

fn format_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.len() > MAX_LIST_ENTRIES => {
            format!(
                "{} and {} more",
                joined(items.iter().take(MAX_LIST_ENTRIES).map(format_value)),
                items.len() - MAX_LIST_ENTRIES
            )
        }
        Value::Array(items) => joined(items.iter().map(format_value)),
        other => other.to_string(),
    }
}

fn describe_tool(effective: &EffectivePolicy, tool: Tool) -> [String; 3] {
    let reach = match effective.domains(tool) {
        Some(list) if list.is_set() => {
            format_value(&list.parts.iter().flat_map(|(_, set)| set.entries()).collect())
        }
        Some(_) => "(any name)".to_owned(),
        None => "(nowhere)".to_owned(),
    };
    [tool.to_string(), if effective.has_tool(tool) { "yes" } else { "no" }.to_owned(), reach]
}
