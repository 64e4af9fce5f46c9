//! `egret grant`

use std::time::Duration;

use clap::Subcommand;

use super::output::{or_dash, time};
use super::{CommandResult, Context};
use crate::config::parse_duration;
use crate::control::GrantRequest;
use crate::store::{Grant, Store};
use crate::sys::text::notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Add a rule to an agent's lists. A grant does not override a deny list, the address guard or the floor
    Add {
        /// The agent that receives the grant
        #[arg(long)]
        agent: String,
        /// Limit the grant to this session [default: all sessions]
        #[arg(long)]
        session: Option<String>,
        /// The grant's lifetime, such as 10m
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Duration,
        /// A rule, as in allowedDomains
        rule: String,
    },
    /// List the active grants
    List,
    /// Revoke a grant, and close the connections that only this grant allowed
    Revoke {
        /// The grant's id, as shown by `grant list`
        id: String,
    },
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::Add { agent, session, ttl, rule } => {
                add(context, GrantRequest { agent, session, rule, ttl })
            }
            Self::List => {
                let grants = context.operator_with_fallback()?.0.read(Store::live_grants)?;
                context.list(
                    "grants",
                    &grants,
                    ["ID", "AGENT", "SESSION", "RULE", "EXPIRES"],
                    |grant| {
                        let Grant { id, agent, session, rule, expires, .. } = grant.clone();
                        [id, agent, or_dash(session), rule, time(expires)]
                    },
                )
            }
            Self::Revoke { id } => revoke(context, id.trim()),
        }
    }
}

fn add(context: &Context, request: GrantRequest) -> CommandResult {
    let policy = context.policy()?;
    let operator = context.state(&policy);
    let tokens = operator.read(|store| store.live_tokens_with_tools(&request.agent))?;
    let (grant, warnings) = request.check(&policy, &tokens).map_err(anyhow::Error::msg)?;
    warnings.iter().for_each(|warning| notice(format_args!("warning: {warning}")));
    operator.add_grant(&grant)?;
    let Grant { id, agent, rule, expires, .. } = &grant;
    context.result(&grant, format_args!("{id}: {agent} has {rule} until {}", time(*expires)))
}

fn revoke(context: &Context, id: &str) -> CommandResult {
    let grant = context.operator_with_fallback()?.0.revoke_grant(id)?;
    context.result(&grant, format_args!("revoked {id}"))
}
