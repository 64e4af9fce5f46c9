//! `agents` and `sessions`: merges the global, OpenClaw, agent and session layers of a policy.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::agents_listen::{AgentPort, read_port};
use super::credentials::{Credential, read_credential};
use super::tools::{read_layer, read_tools};
use crate::config::model::definitions::Definitions;
use crate::config::openclaw::OpenClaw;
use crate::config::schema::keys;
use crate::config::schema::validate::{ForeignKeys, validate};
use crate::config::syntax::diagnostic::{Diagnostic, LoadError, Severity};
use crate::config::syntax::document::{Document, Node};
use crate::config::syntax::label::check_label;
use crate::policy::{EffectivePolicy, Floor, Layer, LayerConfig, ListEdit, Mode, Rights};
use crate::sys::text::unknown;

#[derive(Debug)]
pub(crate) struct Layers {
    pub definitions: Definitions,
    pub agents: BTreeMap<Arc<str>, Agent>,
    pub sessions: BTreeMap<Arc<str>, Session>,
    pub openclaw: OpenClaw,
    global: LayerConfig,
    /// The folder against which relative paths are resolved.
    folder: PathBuf,
}

#[derive(Debug)]
pub(crate) struct Agent {
    pub effective: Arc<EffectivePolicy>,
    pub credentials: Vec<Credential>,
    pub port: Option<AgentPort>,
    /// The names in `actsFor` that are agents.
    pub acts_for: Vec<Arc<str>>,
    layer: LayerConfig,
}

#[derive(Debug)]
pub(crate) struct Session {
    pub agent: Arc<str>,
    pub effective: Arc<EffectivePolicy>,
    layer: LayerConfig,
}

/// The policy has no such agent, or the agent has no such session.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct LookupError(String);

impl Layers {
    pub(in crate::config) fn read(
        root: Node<'_>,
        definitions: Definitions,
        openclaw: OpenClaw,
        folder: &Path,
    ) -> Self {
        let global = read_layer(root, &definitions);
        let (agents, sessions) = Default::default();
        let mut layers =
            Self { definitions, agents, sessions, openclaw, global, folder: folder.to_owned() };
        for (name, node) in root.get("agents").into_iter().flat_map(Node::entries) {
            let layer = read_layer(node, &layers.definitions);
            let effective = layers.with_layers(name, &[(Layer::Agent, &layer)]);
            check_entry(name, node, &effective);
            layers.check_case(name, node);
            let credentials = node.get("credentials").into_iter().flat_map(Node::items);
            let credentials = credentials.filter_map(read_credential).collect();
            let port = node.get("listen").and_then(read_port);
            let disabled_tool =
                port.as_ref().and_then(|port| port.tool).filter(|&tool| !effective.has_tool(tool));
            if let Some((tool, node)) = disabled_tool.zip(node.get("listen")) {
                node.report(
                    Severity::Warning,
                    format!("this listener cannot reach any host: add \"{tool}\" to tools.allowed"),
                );
            }
            let agent = Agent { effective, credentials, port, acts_for: Vec::new(), layer };
            layers.agents.insert(name.into(), agent);
        }
        if let Some(node) = root.get("openclaw") {
            layers.add_openclaw_agents(node);
        }
        for (name, node) in root.get("agents").into_iter().flat_map(Node::entries) {
            let acts_for = read_acts_for(node, &layers);
            layers.agents.entry(name.into()).and_modify(|agent| agent.acts_for = acts_for);
        }
        for (name, node) in root.get("sessions").into_iter().flat_map(Node::entries) {
            let layer = read_layer(node, &layers.definitions);
            let owner = node.get("agent").and_then(|agent| agent.parse(|name| layers.agent(name)));
            let Some((agent, owner)) = owner else { continue };
            let effective = layers
                .with_layers(agent, &[(Layer::Agent, &owner.layer), (Layer::Session, &layer)]);
            check_entry(name, node, &effective);
            let session = Session { agent: Arc::clone(agent), effective, layer };
            layers.sessions.insert(name.into(), session);
        }
        layers
    }

    /// Rejects a name that differs from an OpenClaw agent's id only in case. The entry's
    /// restrictions would not apply to that agent.
    fn check_case(&self, name: &str, node: Node<'_>) {
        let id = name.to_lowercase();
        if id != name && self.openclaw.agents.contains_key(&id) {
            node.report_key(
                Severity::Error,
                format!("OpenClaw's ids are lower case: write {id:?}"),
            );
        }
    }

    /// Adds the OpenClaw agents that have no entry in the policy. Their diagnostics are reported at
    /// `node`.
    fn add_openclaw_agents(&mut self, node: Node<'_>) {
        for name in self.openclaw.agents.keys() {
            if self.agents.contains_key(name.as_str()) {
                continue;
            }
            let effective = self.with_layers(name, &[]);
            if let Some((severity, message)) = check_effective_policy(&effective) {
                node.report_key(severity, format!("agent {name:?}: {message}"));
            }
            let (credentials, port, acts_for, layer) = Default::default();
            let agent = Agent { effective, credentials, port, acts_for, layer };
            self.agents.insert(name.as_str().into(), agent);
        }
    }

    fn with_layers(&self, agent: &str, upper: &[(Layer, &LayerConfig)]) -> Arc<EffectivePolicy> {
        let allowed = self.openclaw.agents.get(agent).cloned().map(ListEdit::Replace);
        let openclaw = LayerConfig { allowed, ..LayerConfig::default() };
        let lower = [(Layer::Global, &self.global), (Layer::OpenClaw, &openclaw)];
        let layers = [&lower, upper].concat();
        Arc::new(EffectivePolicy::from_layers(&layers, &self.definitions.floor))
    }

    pub(crate) fn agent(&self, name: &str) -> Result<(&Arc<str>, &Agent), LookupError> {
        let names = self.agents.keys().map(|name| &**name);
        self.agents.get_key_value(name).ok_or_else(|| LookupError(unknown("agent", name, names)))
    }

    /// The agents that a credential of `agent` may act for. A credential that a session, a tool,
    /// its own `tools` or a sub-agent's list narrows has none, or it could escape through them.
    pub(crate) fn acted_for(
        &self,
        agent: &str,
        session: Option<&str>,
        rights: &Rights,
    ) -> &[Arc<str>] {
        let is_narrowed = session.is_some() || rights.tool.is_some() || rights.is_narrowed();
        self.agents.get(agent).filter(|_| !is_narrowed).map_or(&[], |agent| &agent.acts_for)
    }

    pub(crate) fn sessions_of(&self, agent: &str) -> impl Iterator<Item = &str> + Clone {
        self.sessions.iter().filter(move |(_, s)| *s.agent == *agent).map(|(name, _)| &**name)
    }

    /// The declared session `name`, if there is one. Fails if the session belongs to another agent.
    fn session(&self, agent: &str, name: &str) -> Result<Option<&Session>, LookupError> {
        match self.sessions.get(name) {
            Some(session) if *session.agent != *agent => Err(LookupError(format!(
                "session {name:?} belongs to agent {:?}, not {agent:?}",
                session.agent
            ))),
            session => Ok(session),
        }
    }

    pub(crate) fn effective(
        &self,
        agent: &str,
        session: Option<&str>,
    ) -> Result<&Arc<EffectivePolicy>, LookupError> {
        let (_, owner) = self.agent(agent)?;
        let Some(name) = session else { return Ok(&owner.effective) };
        let missing = || LookupError(unknown("session", name, self.sessions_of(agent)));
        Ok(&self.session(agent, name)?.ok_or_else(missing)?.effective)
    }

    /// Applies a token's `tools` block on top of an agent, and of `session` if the policy declares
    /// it.
    pub(crate) fn effective_with(
        &self,
        agent: &str,
        session: Option<&str>,
        tools: &str,
    ) -> anyhow::Result<Arc<EffectivePolicy>> {
        self.effective_under(agent, session, tools, None)
    }

    /// Like [`Self::effective_with`], but also fails if `raised_floor` forbids the `tools` block.
    pub(crate) fn effective_under(
        &self,
        agent: &str,
        session: Option<&str>,
        tools: &str,
        raised_floor: Option<&Floor>,
    ) -> anyhow::Result<Arc<EffectivePolicy>> {
        const NAME: &str = "--tools";
        let (_, owner) = self.agent(agent)?;
        let session = session.map(|name| self.session(agent, name)).transpose()?.flatten();
        let file = self.folder.join(NAME);
        let renamed = |diagnostic| Diagnostic { file: NAME.to_owned(), ..diagnostic };
        let document = Document::parse(&file, tools).map_err(|p| LoadError::from(renamed(p)))?;
        validate(document.root(), &keys::TOOLS, ForeignKeys::Warn);
        for key in ["run", "filesystem.workspace", "filesystem.hidden", "filesystem.readOnly"] {
            if let Some(node) = document.root().at(key) {
                node.report_key(
                    Severity::Error,
                    format!("a token cannot set {key}: set it for the agent or a session"),
                );
            }
        }
        let layer = read_tools(document.root(), &self.definitions);
        anyhow::ensure!(
            !raised_floor.is_some_and(|floor| floor.forbids_layer(&layer)),
            "the deployment's requireAllowedDomains forbids these tools"
        );
        let mut upper = vec![(Layer::Agent, &owner.layer)];
        upper.extend(session.map(|session| (Layer::Session, &session.layer)));
        upper.push((Layer::Session, &layer));
        let mut effective = self.with_layers(agent, &upper);
        Arc::make_mut(&mut effective).token_tools = Some(Arc::new(layer));
        report_effective_policy(document.root(), &effective);
        LoadError::check(document.diagnostics().into_iter().map(renamed).collect())?;
        Ok(effective)
    }
}

/// An unknown name is only a warning. If it were an error, removing an agent from OpenClaw's file
/// would leave the last valid policy, and so that agent, in force.
fn read_acts_for(agent: Node<'_>, layers: &Layers) -> Vec<Arc<str>> {
    let find = |node: Node<'_>| {
        let found = layers.agent(node.text()?);
        let found = found.inspect_err(|error| node.report(Severity::Warning, error));
        Some(Arc::clone(found.ok()?.0))
    };
    let names = agent.get("actsFor").into_iter().flat_map(Node::items).filter_map(find);
    names.collect::<BTreeSet<_>>().into_iter().collect()
}

fn check_entry(name: &str, node: Node<'_>, effective: &Arc<EffectivePolicy>) {
    if let Err(message) = check_label(name) {
        node.report_key(Severity::Error, message);
    }
    report_effective_policy(node, effective);
}

fn report_effective_policy(node: Node<'_>, effective: &Arc<EffectivePolicy>) {
    if let Some((severity, message)) = check_effective_policy(effective) {
        node.report_key(severity, message);
    }
}

/// Finds an error or a warning that is visible only after the layers are merged.
fn check_effective_policy(effective: &Arc<EffectivePolicy>) -> Option<(Severity, &'static str)> {
    let rights = Rights::new(Arc::clone(effective), Arc::default());
    if effective.browser_list_is_moot() {
        Some((
            Severity::Error,
            "browser has a domain list but web does not, so any name is reachable: \
             set web.allowedDomains too, or take \"web\" out of tools.allowed",
        ))
    } else if rights.reaches_any_name() {
        Some((Severity::Warning, "can reach any name: set allowedDomains to restrict the agent"))
    } else if effective.mode.value == Mode::Report && rights.network_tools().next().is_some() {
        Some((Severity::Warning, "can reach any name, as network.mode is \"report\""))
    } else {
        None
    }
}
