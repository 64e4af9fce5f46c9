//! The changes that an operator makes while agents run, from a command or through the API.
//!
//! A change that adds rights is written to the audit log inside its transaction, so it takes effect
//! only if it is recorded. A change that removes rights is recorded afterwards, so it takes effect
//! even if recording fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use utoipa::ToSchema;

use super::CommandExport;
use super::grant_request::new_grant;
use crate::audit::{ApiKeyChange, ChainWriter, Change, Event, operator};
use crate::config::StatePaths;
use crate::config::{AuditSettings, Layers, Policy, ProxyUrl};
use crate::policy::SandboxLevel;
use crate::store::{
    ApiKey, ApprovalRecord, ApprovalRequest, ApprovalScope, Grant, RunRecord, Store, Token,
};
use crate::sys::digest::Digest;
use crate::sys::interfaces::connectable_address;

const NOT_RECORDED: &str = "the change took effect, but could not be written to the audit log";

/// The locations of the store and the audit log, the log's settings, and the operator's name.
#[derive(Clone)]
pub(crate) struct Operator {
    pub paths: StatePaths,
    pub audit: AuditSettings,
    pub by: String,
    /// Not needed in a proxy, which exports every chain in its folder.
    pub export: Option<Arc<CommandExport>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Approved {
    #[serde(flatten)]
    pub approval: ApprovalRecord,
    /// The number of later requests, which were not approved.
    pub still_pending: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<Grant>,
}

/// An approval is not in the state that its answer needs.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NotAnswerable(String);

impl Operator {
    pub(crate) fn new(paths: StatePaths, audit: AuditSettings) -> Self {
        Self { paths, audit, by: operator(), export: None }
    }

    pub(crate) fn store(&self) -> anyhow::Result<Store> {
        self.paths.open_store()
    }

    /// Calls `read` on the store. Returns the default value if the store does not exist yet.
    pub(crate) fn read<T: Default>(
        &self,
        read: impl FnOnce(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let found = Store::open_if_present(&self.paths.store)?.as_ref().map(read).transpose();
        Ok(found.context("cannot read the store")?.unwrap_or_default())
    }

    /// Writes `events` to the audit log as a separate chain.
    pub(crate) fn record<'a>(
        &self,
        store: &Store,
        command: &str,
        events: impl IntoIterator<Item = Event<'a>>,
    ) -> anyhow::Result<()> {
        let writer = ChainWriter::new(&self.paths, &self.audit)?;
        let chain = writer.own_chain();
        let written = writer.write_chain(store, command, events);
        self.export.iter().for_each(|export| export.start(&self.paths.audit, Some(chain.clone())));
        written
    }

    /// Approves the held requests in `scope`. With a `ttl`, also grants their destination for that
    /// long, which allows every held request.
    pub(crate) fn approve(
        &self,
        id: &str,
        scope: ApprovalScope,
        ttl: Option<Duration>,
        policy: Option<&Policy>,
    ) -> anyhow::Result<Approved> {
        let (store, by) = (self.store()?, &self.by);
        store.atomically(|| {
            let scope = if ttl.is_some() { ApprovalScope::All } else { scope };
            let pending = store.pending_approval(id.trim())?.ok_or_else(|| not_pending(id))?;
            let (approval, still_pending) =
                store.approve(pending, scope)?.ok_or_else(|| not_held(id))?;
            let tokens = store.live_tokens_with_tools(&approval.question.agent)?;
            let rule = narrowest_rule(&approval.question, policy, &tokens);
            let ApprovalRequest { agent, session, .. } = approval.question.clone();
            let grant = ttl.map(|ttl| new_grant(agent, session, rule, ttl));
            grant.iter().try_for_each(|grant| store.add_grant(grant))?;
            let approval_event =
                Event::Approval(Change { by, ..Change::of_approval("approve", &approval) });
            let grant_events = grant.iter().map(|grant| {
                Event::Grant(Change {
                    by,
                    approval: Some(&approval.id),
                    ..Change::of_grant("add", grant)
                })
            });
            self.record(
                &store,
                "approvals approve",
                std::iter::once(approval_event).chain(grant_events),
            )?;
            Ok(Approved { approval, still_pending, grant })
        })
    }

    pub(crate) fn deny(&self, id: &str) -> anyhow::Result<ApprovalRecord> {
        let (store, by) = (self.store()?, &self.by);
        let approval = store.deny(id.trim())?.ok_or_else(|| not_pending(id))?;
        let event = Event::Approval(Change { by, ..Change::of_approval("deny", &approval) });
        self.record(&store, "approvals deny", [event]).context(NOT_RECORDED)?;
        Ok(approval)
    }

    /// Returns the proxy to which the token's holder should connect.
    pub(crate) fn add_token(&self, token: &Token, policy: &Policy) -> anyhow::Result<ProxyUrl> {
        let (store, by) = (self.store()?, &self.by);
        let proxy = proxy_url(policy, &store)?;
        store.atomically(|| {
            store.prune_minted_tokens()?;
            store.add_token(token)?;
            let event = Event::Token(Change { by, ..Change::of_token("create", token) });
            self.record(&store, "token create", [event])
        })?;
        Ok(proxy)
    }

    /// Revokes a token and its descendants, and returns them all.
    pub(crate) fn revoke_token(&self, id: &str) -> anyhow::Result<Vec<Token>> {
        ensure!(
            !id.starts_with("egret_"),
            "the argument is the token itself: give its id, from `egret token list`"
        );
        let (store, by) = (self.store()?, &self.by);
        let revoked_tokens = store.revoke_token(id)?;
        ensure!(!revoked_tokens.is_empty(), "there is no token {id:?}: see `egret token list`");
        let events = revoked_tokens
            .iter()
            .map(|t| Event::Token(Change { by, ..Change::of_token("revoke", t) }));
        self.record(&store, "token revoke", events).context(NOT_RECORDED)?;
        Ok(revoked_tokens)
    }

    pub(crate) fn run(&self, id: &str) -> anyhow::Result<RunRecord> {
        let run = self.read(|store| store.run(id.trim()))?;
        run.with_context(|| format!("there is no run {id:?}: see `egret runs list`"))
    }

    /// Tells a launch to stop, unless it has ended. Its process may take a moment to do so.
    pub(crate) fn stop_run(&self, id: &str) -> anyhow::Result<RunRecord> {
        let (run, store) = (self.run(id)?, self.store()?);
        if store.stop_run(&run.id, &self.by)? {
            let change = Change {
                action: "stop",
                by: &self.by,
                credential: Some(&run.id),
                agent: &run.agent,
                session: run.session.as_deref(),
                labels: run.labels.if_any(),
                ..Change::default()
            };
            self.record(&store, "runs stop", [Event::RunStop(change)]).context(NOT_RECORDED)?;
        }
        Ok(run)
    }

    pub(crate) fn add_api_key(&self, key: &ApiKey, digest: Digest) -> anyhow::Result<()> {
        let store = self.store()?;
        store.atomically(|| {
            ensure!(
                store.add_api_key(key, digest)?,
                "a key is already named {:?}: choose another name, or revoke that key",
                key.name
            );
            let event = Event::ApiKey(ApiKeyChange::new("create", &self.by, key));
            self.record(&store, "api-key create", [event])
        })
    }

    pub(crate) fn revoke_api_key(&self, id_or_name: &str) -> anyhow::Result<ApiKey> {
        ensure!(
            !id_or_name.starts_with("egret_"),
            "the argument is the key itself: give its id or name, from `egret api-key list`"
        );
        let store = self.store()?;
        let keys = store.api_keys()?;
        let named = keys.iter().filter(|key| key.id == id_or_name || key.name == id_or_name);
        let key = store.revoke_api_keys(named.map(|key| &key.id))?.pop().with_context(|| {
            format!("there is no live API key {id_or_name:?}: see `egret api-key list`")
        })?;
        let event = Event::ApiKey(ApiKeyChange::new("revoke", &self.by, &key));
        self.record(&store, "api-key revoke", [event]).context(NOT_RECORDED)?;
        Ok(key)
    }

    pub(crate) fn add_grant(&self, grant: &Grant) -> anyhow::Result<()> {
        let (store, by) = (self.store()?, &self.by);
        store.atomically(|| {
            store.add_grant(grant)?;
            let event = Event::Grant(Change { by, ..Change::of_grant("add", grant) });
            self.record(&store, "grant add", [event])
        })
    }

    pub(crate) fn revoke_grant(&self, id: &str) -> anyhow::Result<Grant> {
        let (store, by) = (self.store()?, &self.by);
        let grant = store
            .revoke_grant(id)?
            .with_context(|| format!("there is no grant {id:?}: see `egret grant list`"))?;
        let event = Event::Grant(Change { by, ..Change::of_grant("revoke", &grant) });
        self.record(&store, "grant revoke", [event]).context(NOT_RECORDED)?;
        Ok(grant)
    }

    /// If there is no `policy` to check the agent's name against, any name is accepted.
    pub(crate) fn suspend(&self, agent: &str, policy: Option<&Policy>) -> anyhow::Result<()> {
        policy.map(|policy| policy.layers.agent(agent)).transpose()?;
        let store = self.store()?;
        if store.suspend(agent)? {
            let change = Change { action: "suspend", by: &self.by, agent, ..Change::default() };
            self.record(&store, "agent suspend", [Event::Agent(change)]).context(NOT_RECORDED)?;
        }
        Ok(())
    }

    pub(crate) fn resume(&self, agent: &str, policy: &Policy) -> anyhow::Result<()> {
        let store = self.store()?;
        store.atomically(|| match (store.resume(agent)?, policy.layers.agent(agent)) {
            (true, _) => {
                let change = Change { action: "resume", by: &self.by, agent, ..Change::default() };
                self.record(&store, "agent resume", [Event::Agent(change)])
            }
            (false, Ok(_)) => Ok(()),
            (false, Err(unknown)) => bail!(unknown),
        })
    }
}

/// The public URL if the policy sets one, or else the address of a running proxy that uses this
/// store, or else the policy's first listen address.
fn proxy_url(policy: &Policy, store: &Store) -> anyhow::Result<ProxyUrl> {
    if let Some(public) = &policy.settings.public_url {
        return Ok(public.clone());
    }
    let running = store.reachable_listeners()?;
    let configured = &policy.settings.listen;
    let address = configured
        .iter()
        .find(|address| running.contains(address))
        .or(running.first())
        .or(configured.first());
    Ok(connectable_address(*address.context("the policy names no listener")?).into())
}

/// The narrowest rule that allows the requested destination. The rule names the port, except under
/// `strict`. There a named port allows any protocol, whereas a bare name allows only TLS and HTTP
/// on the configured ports. `tokens` are the agent's live tokens that have their own `tools`.
fn narrowest_rule(question: &ApprovalRequest, policy: Option<&Policy>, tokens: &[Token]) -> String {
    let ApprovalRequest { agent, session, host, port, .. } = question;
    let is_bare_narrower = |layers: &Layers| {
        // A grant with no session applies to every session, and to tokens that have their own
        // `tools`.
        let applies_to = |other: Option<&str>| session.is_none() || session.as_deref() == other;
        let declared = layers.sessions_of(agent).map(Some).chain([None]).filter(|&s| applies_to(s));
        let declared =
            declared.filter_map(|session| layers.effective(agent, session).ok().cloned());
        let live = tokens.iter().filter(|token| applies_to(token.session.as_deref()));
        let from_tokens = live.filter_map(|token| {
            layers.effective_with(agent, token.session.as_deref(), token.tools.as_deref()?).ok()
        });
        let all: Vec<_> = declared.chain(from_tokens).collect();
        all.iter().all(|effective| effective.ports.is_set())
            && all.iter().any(|effective| effective.sandbox.value == SandboxLevel::Strict)
    };
    match policy {
        Some(policy) if is_bare_narrower(&policy.layers) => host.clone(),
        _ => format!("{host}:{port}"),
    }
}

fn not_pending(id: &str) -> NotAnswerable {
    NotAnswerable(format!(
        "no approval {id:?} is pending: it may have been decided, or be over a day old"
    ))
}

fn not_held(id: &str) -> NotAnswerable {
    NotAnswerable(format!(
        "the requests of {id:?} are no longer held: to allow the next ones, approve it for a time, as with --ttl 1h"
    ))
}
