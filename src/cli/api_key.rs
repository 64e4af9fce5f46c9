//! `egret api-key`

use clap::Subcommand;
use serde::Serialize;

use super::output::{self, or_dash, time};
use super::{CommandResult, Context, SUCCESS};
use crate::audit::read::AgentScope;
use crate::config::check_label;
use crate::identity::TokenSecret;
use crate::store::{ApiKey, ApiRole, Store, new_id};
use crate::sys::clock;
use crate::sys::text::{notice, plural};

const MAX_NAME: usize = 64;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Create a key. Its secret is shown only once
    Create {
        /// The name under which the key's changes are recorded
        #[arg(long, value_parser = parse_name)]
        name: String,
        /// What the key may do
        #[arg(long)]
        role: ApiRole,
        /// Limit the key to the agents that match, where * is any text. May be repeated
        #[arg(long, value_name = "GLOB", default_value = "*", value_parser = parse_glob)]
        agents: Vec<String>,
    },
    /// List live keys
    List {
        /// Also list revoked keys
        #[arg(long)]
        all: bool,
    },
    /// Revoke a key
    Revoke {
        /// The key's id or name, as shown by `api-key list`
        id: String,
        /// Also revoke the tokens that it minted
        #[arg(long)]
        tokens: bool,
    },
}

#[derive(Serialize)]
struct Created<'a> {
    #[serde(flatten)]
    stored: &'a ApiKey,
    key: &'a str,
}

impl Command {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match self {
            Self::Create { name, role, agents } => {
                let (id, created) = (new_id("key"), clock::now());
                create(context, &ApiKey { id, name, role, agents, created, revoked: None })
            }
            Self::List { all } => {
                let mut keys = context.operator_with_fallback()?.0.read(Store::api_keys)?;
                keys.retain(|key| all || key.revoked.is_none());
                let headings = ["ID", "NAME", "ROLE", "AGENTS", "CREATED", "REVOKED"];
                context.list("API keys", &keys, headings, |key| {
                    let ApiKey { id, name, role, agents, created, revoked } = key.clone();
                    [
                        id,
                        name,
                        role.to_string(),
                        output::joined(agents),
                        time(created),
                        or_dash(revoked.map(time)),
                    ]
                })
            }
            Self::Revoke { id, tokens } => {
                let operator = context.operator_with_fallback()?.0;
                let is_revoked =
                    |key: &ApiKey| tokens && key.revoked.is_some() && key.id == id.trim();
                let key = match operator.read(Store::api_keys)?.into_iter().find(is_revoked) {
                    Some(key) => key,
                    None => operator.revoke_api_key(id.trim())?,
                };
                let minted = operator.read(|store| store.live_tokens_minted_by(&key.id))?;
                if tokens {
                    minted
                        .iter()
                        .try_for_each(|token| operator.revoke_token(&token.id).map(drop))?;
                } else if !minted.is_empty() {
                    let count = plural(minted.len(), "live token");
                    notice(format_args!(
                        "the key leaves {count}: see `egret api-key revoke {} --tokens`",
                        key.id
                    ));
                }
                context.result(&key, format_args!("revoked {} ({})", key.id, key.name))
            }
        }
    }
}

fn create(context: &Context, key: &ApiKey) -> CommandResult {
    let (policy, secret) = (context.policy()?, TokenSecret::generate()?);
    context.state(&policy).add_api_key(key, secret.digest())?;
    for glob in &key.agents {
        let scope = AgentScope::new(std::slice::from_ref(glob));
        if !policy.layers.agents.keys().any(|agent| scope.has(agent)) {
            notice(format_args!("warning: no agent in the policy matches {glob:?}"));
        }
    }
    if context.json {
        output::json(&Created { stored: key, key: secret.reveal() })?;
    } else {
        let rows = [
            ("id", key.id.clone()),
            ("name", key.name.clone()),
            ("role", key.role.to_string()),
            ("agents", output::joined(&key.agents)),
            ("key", secret.reveal().to_owned()),
        ];
        output::columns(rows.map(|(name, value)| [name.to_owned(), value]))?;
    }
    SUCCESS
}

/// A name is one word, so that `audit events --by NAME` finds it, and is never like an id or a secret.
fn parse_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
    if !(1..=MAX_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(format!(
            "a name must be 1 to {MAX_NAME} letters, digits, dots, dashes, underscores or @"
        ));
    }
    match ["key_", "egret_"].into_iter().find(|prefix| name.starts_with(prefix)) {
        Some(prefix) => Err(format!("a name must not begin with {prefix}")),
        None => Ok(name.to_owned()),
    }
}

fn parse_glob(text: &str) -> Result<String, String> {
    check_label(text).map(|()| text.to_owned())
}
