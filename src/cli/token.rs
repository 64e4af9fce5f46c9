//! `egret token`

use std::time::Duration;

use anyhow::anyhow;
use clap::{Args, Subcommand};
use serde_json::json;

use super::labels::LabelArgs;
use super::output::{self, or_dash, time};
use super::{CommandResult, Context, SUCCESS};
use crate::config::{Policy, ProxyUrl, check_label, parse_duration, parse_tool};
use crate::control::TokenView;
use crate::identity::TokenSecret;
use crate::policy::Tool;
use crate::store::{Store, Token};
use crate::sys::clock;
use crate::sys::text::notice;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a token. Its secret is shown only once
    Create(Create),
    /// List live tokens, including those of sub-agents
    List {
        /// Also list revoked and expired tokens
        #[arg(long)]
        all: bool,
    },
    /// Revoke a token and its sub-agents' tokens, and close their connections
    Revoke {
        /// The token's id, as shown by `token list`
        id: String,
    },
}

#[derive(Args)]
pub(super) struct Create {
    /// The agent that the token authenticates
    #[arg(long)]
    pub agent: String,
    /// One of the agent's sessions, or a new session if --tools is given
    #[arg(long)]
    pub session: Option<String>,
    /// Restrict the token to this tool's list of domains
    #[arg(long, value_parser = parse_tool)]
    pub tool: Option<Tool>,
    /// The token's lifetime, such as 12h [default: until it is revoked]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub ttl: Option<Duration>,
    /// A tools block to apply on top of the agent's and the session's settings
    #[arg(long, value_name = "JSON5")]
    pub tools: Option<String>,
    #[command(flatten)]
    pub labels: LabelArgs,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::Create(create) => create.run(context),
            Self::List { all } => {
                list(context, if all { Store::all_tokens } else { Store::live_tokens })
            }
            Self::Revoke { id } => revoke(context, id.trim()),
        }
    }
}

pub(super) struct IssuedToken {
    pub token: Token,
    pub secret: TokenSecret,
    pub proxy: ProxyUrl,
}

impl IssuedToken {
    pub(super) fn url(&self) -> String {
        self.secret.proxy_url(&self.token.agent, &self.token.id, &self.proxy)
    }
}

impl Create {
    pub(super) fn issue(self, context: &Context, policy: &Policy) -> anyhow::Result<IssuedToken> {
        let secret = TokenSecret::generate()?;
        let token = self.build_token(policy, &secret)?;
        let proxy = context.state(policy).add_token(&token, policy)?;
        Ok(IssuedToken { token, secret, proxy })
    }

    fn run(self, context: &Context) -> CommandResult {
        let issued = self.issue(context, &context.policy()?)?;
        let (url, IssuedToken { token, secret, .. }) = (issued.url(), issued);
        if context.json {
            output::json(&TokenView {
                token: Some(secret.reveal()),
                proxy_url: Some(&url),
                ..TokenView::from(&token)
            })?;
        } else {
            let expires = token.expires.map_or("never".to_owned(), time);
            let rows = [
                ("id", &*token.id),
                ("agent", &token.agent),
                ("expires", &expires),
                ("token", secret.reveal()),
                ("proxyUrl", &url),
            ];
            output::columns(rows.map(|(name, value)| [name.to_owned(), value.to_owned()]))?;
        }
        SUCCESS
    }

    fn build_token(self, policy: &Policy, secret: &TokenSecret) -> anyhow::Result<Token> {
        let Self { agent, session, tool, ttl, tools, labels } = self;
        let declared = policy.layers.effective(&agent, session.as_deref());
        let effective = match &tools {
            Some(tools) => {
                session.as_deref().map(check_label).transpose().map_err(|error| anyhow!(error))?;
                policy.layers.effective_with(&agent, session.as_deref(), tools)?
            }
            None => declared.clone()?.clone(),
        };
        if let Some(tool) = tool.filter(|&tool| effective.domains(tool).is_none()) {
            notice(format_args!(
                "warning: {tool} is not a network tool of this agent, so the token cannot reach any host"
            ));
        }
        Ok(Token {
            session_declared: session.is_some() && declared.is_ok(),
            session,
            tool: tool.map(|tool| tool.to_string()),
            tools,
            labels: labels.to_labels()?,
            expires: ttl.map(clock::after),
            ..Token::new("tok", secret.digest(), &agent)
        })
    }
}

fn list(context: &Context, read: fn(&Store) -> anyhow::Result<Vec<Token>>) -> CommandResult {
    let tokens = context.operator_with_fallback()?.0.read(read)?;
    let views: Vec<_> = tokens.iter().map(TokenView::from).collect();
    context.list(
        "tokens",
        &views,
        ["ID", "AGENT", "SESSION", "TOOL", "PARENT", "CREATED", "ENDS", "LABELS"],
        |token| {
            let ends =
                token.revoked.map(|at| format!("revoked {}", time(at))).or(token.expires.map(time));
            let [session, tool, parent] = [token.session, token.tool, token.parent].map(or_dash);
            [
                token.id.to_owned(),
                token.agent.to_owned(),
                session,
                tool,
                parent,
                time(token.created),
                or_dash(ends),
                or_dash(token.labels),
            ]
        },
    )
}

fn revoke(context: &Context, id: &str) -> CommandResult {
    let revoked_tokens = context.operator_with_fallback()?.0.revoke_token(id)?;
    let ids: Vec<_> = revoked_tokens.iter().map(|token| &token.id).collect();
    context.result(
        &json!({ "id": id, "revoked": ids }),
        format_args!("revoked {}", output::joined(&ids)),
    )
}
