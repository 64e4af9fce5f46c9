//! The console's JSON API, which reads the policy, the store and the log. Every call in this module
//! may block.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::explain::explain;
use super::feed::FeedCache;
use super::tunnels::OpenTunnels;
use crate::audit::read::{LogSource, Record};
use crate::audit::review::{RunSummary, changed_files_line};
use crate::config::{Policy, PolicyPaths, effective_settings};
use crate::control::Operator;
use crate::policy::Limits;
use crate::store::{Replica, Store, Usage};
use crate::sys::clock::millis;

const RECENT_RUNS: u32 = 100;

pub(super) struct Api {
    pub operator: Operator,
    log: LogSource,
    files: Mutex<PolicyFiles>,
    feeds: Mutex<FeedCache>,
    tunnels: Mutex<OpenTunnels>,
}

struct PolicyFiles {
    policy_paths: PolicyPaths,
    watched: crate::sys::files::WatchedFiles,
    /// The last policy that loaded successfully, which is the policy that proxies keep in force.
    policy: Option<Arc<Policy>>,
    error: Option<String>,
}

impl PolicyFiles {
    fn load(&mut self) {
        self.watched = crate::sys::files::WatchedFiles::default();
        match self.policy_paths.load(&mut self.watched) {
            Ok(policy) => (self.policy, self.error) = (Some(Arc::new(policy)), None),
            Err(error) => self.error = Some(error.to_string()),
        }
    }
}

impl Api {
    pub(super) fn new(mut operator: Operator, policy_paths: PolicyPaths) -> Self {
        operator.by += " (console)";
        let (watched, policy, error) = Default::default();
        let mut files = PolicyFiles { policy_paths, watched, policy, error };
        files.load();
        let (log, (feeds, tunnels)) = (LogSource::new(&operator.paths), Default::default());
        Self { operator, log, files: files.into(), feeds, tunnels }
    }

    pub(super) fn policy(&self) -> anyhow::Result<Arc<Policy>> {
        let mut files = self.files.lock();
        if files.watched.refreshed() != files.watched {
            files.load();
        }
        files.policy.clone().ok_or_else(|| anyhow!("the policy does not load"))
    }

    /// The data that every view shows.
    pub(super) fn overview(&self) -> anyhow::Result<Value> {
        let (policy, store) = (self.policy().ok(), self.operator.store()?);
        let suspended = store.suspended()?;
        let agents = policy.iter().flat_map(|policy| policy.layers.agents.keys());
        let agents =
            agents.map(|name| json!({ "name": name, "suspended": suspended.contains(&**name) }));
        let running = store.replicas()?.into_iter().filter(Replica::is_proxy);
        let proxies: Vec<_> = running.map(|replica| replica.instance).collect();
        let tunnels = self.tunnels.lock().poll(&self.log, &proxies)?;
        Ok(json!({
            "agents": agents.collect::<Vec<_>>(),
            "approvals": store.pending_approvals()?,
            "proxies": proxies.len(),
            "partial": tunnels["partial"],
            "tunnels": tunnels,
            "policyError": self.files.lock().error,
        }))
    }

    pub(super) fn feed(&self, query: &str) -> anyhow::Result<Value> {
        self.feeds.lock().poll(&self.log, query)
    }

    pub(super) fn agent(&self, name: &str, session: Option<&str>) -> anyhow::Result<Value> {
        let (policy, store) = (self.policy()?, self.operator.store()?);
        let effective = policy.layers.effective(name, session)?;
        let (stored, tokens) = (store.read_agent(name)?, store.live_tokens_of(name)?);
        let tokens = tokens.iter().map(|token| {
            let parent = token.delegation.as_ref().map(|delegation| &delegation.parent);
            json!({
                "id": token.id,
                "session": token.session,
                "tool": token.tool,
                "parent": parent,
                "created": token.created,
                "expires": token.expires,
            })
        });
        Ok(json!({
            "suspended": stored.suspended.contains(name),
            "sessions": policy.layers.sessions_of(name).collect::<Vec<_>>(),
            "settings": effective_settings(effective),
            "exposure": policy.exposure(name, session)?,
            "limits": effective.limits,
            "spent": budget_usage(&store, name, &effective.limits)?,
            "tokens": tokens.collect::<Vec<_>>(),
            "grants": stored.grants,
        }))
    }

    pub(super) fn runs(&self) -> anyhow::Result<Value> {
        Ok(json!(self.operator.read(|store| store.recent_runs(RECENT_RUNS))?))
    }

    /// The lines of a launch's summary.
    pub(super) fn run(&self, id: &str) -> anyhow::Result<Value> {
        let run = self.operator.run(id)?;
        let missing = || vec![("traffic", "the log here has no record of this launch".to_owned())];
        let (summary, partial) = RunSummary::of(&self.log, &run.instance)?;
        let mut lines = summary.map_or_else(missing, |summary| summary.lines());
        lines.extend((!partial.is_whole()).then(|| ("warning", partial.to_string())));
        lines.extend(changed_files_line(&run.changed_files));
        Ok(json!(lines))
    }

    /// Explains the refusal in `record`, and suggests a rule that would allow the request now.
    pub(super) fn explain(&self, record: &[u8]) -> anyhow::Result<Value> {
        let record = Record::parse(record).context("the request body is not a record")?;
        let tokens = self.operator.read(Store::all_tokens)?;
        Ok(explain(&record, self.policy().ok().as_deref(), &tokens))
    }
}

/// The bytes used in the agent's current budget window, or null if the agent has no budget.
fn budget_usage(store: &Store, agent: &str, limits: &Limits) -> anyhow::Result<Value> {
    let Some(window) = limits.budget_window() else { return Ok(Value::Null) };
    let (length, now) = (millis(window).max(1).cast_signed(), store.now());
    let start = now - now % length;
    let is_current = |usage: &Usage| usage.agent == agent && usage.length == length;
    let (up, down) = store
        .usage(now, Some(agent))?
        .into_iter()
        .find(is_current)
        .map_or((0, 0), |u| (u.up, u.down));
    Ok(json!({ "up": up, "down": down, "renews": Timestamp::from_millisecond(start + length)? }))
}
