//! `egret approvals`

#[cfg(unix)]
mod watch;

use std::num::NonZeroU32;
use std::time::Duration;

use clap::Subcommand;

use super::output::{or_dash, time};
use super::{CommandResult, Context};
use crate::config::parse_duration;
use crate::control::Approved;
use crate::store::{ApprovalRecord, ApprovalRequest, ApprovalScope, Store};
use crate::sys::text::notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// List the pending approvals
    List,
    /// Ask about each pending approval in this terminal: one key allows it once, allows it for an hour, or denies it
    Watch,
    /// Approve the held requests that `approvals list` has shown, or else the oldest one
    Approve {
        /// The approval's id, as shown by `approvals list`
        id: String,
        /// Also grant the destination for this long [default: allow only the held requests]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
        /// Approve this many of the oldest held requests, whatever has been listed
        #[arg(long, value_name = "N", conflicts_with = "ttl")]
        requests: Option<NonZeroU32>,
    },
    /// Deny the held requests, and for a day refuse the same destination without asking
    Deny {
        /// The approval's id, as shown by `approvals list`
        id: String,
    },
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let (operator, policy) = context.operator_with_fallback()?;
        match self {
            Self::List => {
                let pending = operator.read(list)?;
                let headings =
                    ["ID", "AGENT", "SESSION", "TARGET", "REQUESTS", "EXPIRES", "LABELS"];
                context.list("pending approvals", &pending, headings, |approval| {
                    let ApprovalRequest { agent, session, labels, host, port, expires } =
                        approval.question.clone();
                    let (target, requests) =
                        (format!("{host}:{port}"), approval.requests.to_string());
                    let expires =
                        time(if approval.is_held() { expires } else { approval.kept_until });
                    let (session, labels) = (or_dash(session), or_dash(labels.if_any()));
                    [approval.id.clone(), agent, session, target, requests, expires, labels]
                })
            }
            #[cfg(unix)]
            Self::Watch => watch::run(context, &operator),
            #[cfg(not(unix))]
            Self::Watch => {
                anyhow::bail!("`approvals watch` needs a Unix terminal: use `egret console`")
            }
            Self::Approve { id, ttl, requests } => {
                let scope = requests.map_or(ApprovalScope::Listed, ApprovalScope::Oldest);
                let approved = operator.approve(&id, scope, ttl, policy.as_ref())?;
                context.result(&approved, describe(&approved))
            }
            Self::Deny { id } => {
                let approval = operator.deny(&id)?;
                context.result(&approval, describe_denial(&approval))
            }
        }
    }
}

/// Returns the pending approvals, and notes in the store that the operator has seen them. A store
/// that cannot be written is still listed.
fn list(store: &Store) -> anyhow::Result<Vec<ApprovalRecord>> {
    let pending = store.pending_approvals()?;
    if let Err(error) = store.mark_listed(&pending) {
        notice(format_args!(
            "warning: cannot save this listing, so give `approvals approve` the number of requests with --requests: {error:#}"
        ));
    }
    Ok(pending)
}

fn describe(approved: &Approved) -> String {
    let ApprovalRequest { agent, host, port, .. } = &approved.approval.question;
    if let Some(grant) = &approved.grant {
        let (rule, expires, id) = (&grant.rule, time(grant.expires), &grant.id);
        return format!("approved: {agent} is granted {rule} until {expires}, as {id}");
    }
    let times = match approved.approval.requests {
        1 => "once".to_owned(),
        count => format!("{count} times"),
    };
    let others = match approved.still_pending {
        0 => String::new(),
        1 => "; 1 later request is still pending: see `egret approvals list`".to_owned(),
        count => format!("; {count} later requests are still pending: see `egret approvals list`"),
    };
    format!("approved: {agent} may reach {host}:{port} {times}{others}")
}

fn describe_denial(approval: &ApprovalRecord) -> String {
    let ApprovalRequest { agent, host, port, .. } = &approval.question;
    let (id, until) = (&approval.id, time(approval.kept_until));
    format!(
        "denied {id}: {agent} is refused {host}:{port} without asking until {until}, unless you use `egret grant add`"
    )
}
