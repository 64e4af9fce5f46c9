//! Loads a [`Policy`] from its files.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;

use super::floor::Deployment;
use super::model::definitions::Definitions;
use super::openclaw::OpenClaw;
use super::policy::Policy;
use super::schema::keys;
use super::schema::validate::{ForeignKeys, validate};
use super::sections::agents::Layers;
use super::sections::audit_export::ExportSettings;
use super::sections::settings::Settings;
use super::sections::tests::{PolicyUnderTest, run_tests};
use super::sections::{credentials, presets, proxy, secrets, services};
use super::syntax::diagnostic::{Diagnostic, LoadError};
use super::syntax::document::{Document, Node};
use crate::policy::{Floor, ProxyAddresses, SandboxLevel};
use crate::sys::digest::Digest;
use crate::sys::files::WatchedFiles;
use crate::sys::host_command::HostCommand;
use crate::sys::resolved_path::ResolvedPath;

const FLOOR_NAME: &str = "deploy.config.json";
const SYSTEM_FOLDER: &str = "/etc/egret";

impl Policy {
    /// Loads the policy at `path` and the deployment files that apply to it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        PolicyPaths::new(path.as_ref().to_owned(), None).load(&mut WatchedFiles::default())
    }

    /// Reads a policy from JSON5 text, with no deployment floor. Relative paths are resolved
    /// against the current folder.
    pub fn parse(text: &str) -> Result<Self, LoadError> {
        compile(&PathBuf::from("policy"), text, Default::default(), &mut WatchedFiles::default())
    }
}

/// Where the policy and its deployment files are.
#[derive(Clone, Debug)]
pub(crate) struct PolicyPaths {
    pub policy: PathBuf,
    deployment_files: [PathBuf; 2],
    /// Deployment files that were named explicitly or loaded earlier. These must exist, so that
    /// deleting one cannot lower the floor.
    required: Vec<PathBuf>,
    /// The policy was only found in the current folder, so its author may be anyone.
    pub was_found: bool,
    /// The folders that the jail of this `egret run` can write.
    pub launch_writable: Vec<PathBuf>,
}

impl PolicyPaths {
    pub(crate) fn new(policy: PathBuf, deploy: Option<PathBuf>) -> Self {
        let local = deploy.clone().unwrap_or_else(|| policy.with_file_name(FLOOR_NAME));
        let deployment_files = [Path::new(SYSTEM_FOLDER).join(FLOOR_NAME), local];
        let required = deploy.into_iter().collect();
        Self { policy, deployment_files, required, was_found: false, launch_writable: Vec::new() }
    }

    pub(crate) fn check_may_run_commands(&self) -> Result<(), String> {
        if self.was_found {
            return Err(format!(
                "a policy that was only found in the current folder may not run commands: if you \
                 trust {}, name it with -c or EGRET_CONFIG",
                self.policy.display()
            ));
        }
        Ok(())
    }

    /// Prepares a command of `policy` to run outside the jail, if it is safe to run.
    pub(crate) fn resolve_command(
        &self,
        policy: &Policy,
        argv: &[String],
    ) -> Result<HostCommand, String> {
        self.check_may_run_commands()?;
        let jailed =
            policy.effective_policies().filter(|own| own.sandbox.value > SandboxLevel::None);
        let listed: HashSet<_> =
            jailed.flat_map(|effective| effective.writable_folders(None)).collect();
        let writable = listed.into_iter().map(|folder| ResolvedPath::resolve(folder).real_path);
        // A jail has its own root folder, and never shares the host's.
        let writable =
            writable.chain(self.launch_writable.clone()).filter(|path| path.parent().is_some());
        let folder = ResolvedPath::resolve(
            self.policy.parent().unwrap_or(Path::new("")).join(".").as_path(),
        );
        HostCommand::resolve(argv, &folder.real_path, &writable.collect::<Vec<_>>())
    }

    pub(crate) fn deployment_files(&self) -> &[PathBuf] {
        &self.deployment_files
    }

    /// The floor that the deployment files set now, or `None` if they have errors.
    pub(crate) fn floor(&self) -> Option<Floor> {
        let deployment = self.deployment(&mut WatchedFiles::default());
        (!deployment.diagnostics.iter().any(Diagnostic::is_error)).then_some(deployment.floor)
    }

    fn deployment(&self, watched: &mut WatchedFiles) -> Deployment {
        let mut deployment = Deployment::default();
        self.deployment_files
            .iter()
            .for_each(|path| deployment.read(path, &self.required, watched));
        deployment
    }

    pub(crate) fn load(&mut self, watched: &mut WatchedFiles) -> Result<Policy, LoadError> {
        let text = self.read_policy(watched)?;
        self.load_text(&text, watched)
    }

    pub(crate) fn read_policy(&self, watched: &mut WatchedFiles) -> Result<String, LoadError> {
        watched.read(&self.policy).map_err(|error| {
            let message = match error.kind() {
                ErrorKind::NotFound => {
                    "there is no such file: name a policy with -c, or write one with `egret init`"
                        .to_owned()
                }
                _ => format!("cannot read the policy: {error}"),
            };
            Diagnostic::in_file(&self.policy, message).into()
        })
    }

    /// Loads `text` as if it were in the policy file.
    pub(crate) fn load_text(
        &mut self,
        text: &str,
        watched: &mut WatchedFiles,
    ) -> Result<Policy, LoadError> {
        let mut deployment = self.deployment(watched);
        let seen = std::mem::take(&mut deployment.files);
        let policy = compile(&self.policy, text, deployment, watched)?;
        // Even a command that sends no traffic would hand the user's variables and files to the collector.
        let has_secret = |export: &ExportSettings| {
            export.credential_sources().any(|source| source.secret_source().is_some())
        };
        if self.was_found && policy.settings.audit.export.as_deref().is_some_and(has_secret) {
            let message = "a policy that was only found in the current folder may not send a variable or a file \
                           to a collector: if you trust it, name it with -c or EGRET_CONFIG";
            return Err(Diagnostic::in_file(&self.policy, message.to_owned()).into());
        }
        self.required = seen;
        Ok(policy)
    }
}

pub(super) fn compile(
    file: &Path,
    text: &str,
    deployment: Deployment,
    watched: &mut WatchedFiles,
) -> Result<Policy, LoadError> {
    let Deployment { floor, mut diagnostics, mut fingerprint, .. } = deployment;
    let document = match Document::parse(file, text) {
        Ok(document) => document,
        Err(diagnostic) => {
            diagnostics.push(diagnostic);
            return Err(LoadError { diagnostics });
        }
    };
    let root = document.root();
    validate(root, &keys::POLICY, ForeignKeys::Warn);
    root.fingerprint(&mut fingerprint);

    let mut definitions = Definitions {
        floor,
        presets: Default::default(),
        secrets: Default::default(),
        services: Default::default(),
        suffixes: proxy::read_suffixes(root, watched).unwrap_or_default(),
        allow_suffix_wildcards: root.at("proxy.allowSuffixWildcards").and_then(Node::boolean)
            == Some(true),
    };
    if let Some(node) = root.get("presets") {
        presets::read(node, &mut definitions, watched, &mut fingerprint);
    }
    if let Some(node) = root.get("secrets") {
        definitions.secrets = secrets::read_secrets(node, &definitions);
    }
    services::read_services(root, &mut definitions);
    let openclaw = root.get("openclaw").and_then(Node::path);
    let openclaw = match openclaw.map(|path| OpenClaw::read(&path, watched)).transpose() {
        Ok(openclaw) => openclaw.unwrap_or_default(),
        // Stop here. Without OpenClaw's agents, every reference to one would be an error too.
        Err(diagnostic) => {
            diagnostics.extend(document.diagnostics().into_iter().chain([diagnostic]));
            return Err(LoadError { diagnostics });
        }
    };
    openclaw.fingerprint(&mut fingerprint);
    diagnostics.extend(openclaw.warnings.iter().cloned());
    let settings = Settings::read(root, &definitions, watched);
    let folder = file.parent().unwrap_or(Path::new(""));
    let mut policy = Policy {
        digest: Digest::of(&[fingerprint.as_bytes()]).short(),
        layers: Layers::read(root, definitions, openclaw, folder),
        settings,
        warnings: Vec::new(),
        tests_passed: 0,
        listeners: Arc::default(),
    };
    policy.listeners = Arc::new(ProxyAddresses::new(policy.listen_addresses(), Vec::new()));
    check_listener_conflicts(root, &policy);
    credentials::check_certificates(root, policy.settings.listener.as_ref());
    // Skip the tests if there are errors: a partly read policy would fail correct tests.
    if let Some(tests) = root.get("tests").filter(|_| !document.has_errors()) {
        let Policy { layers, settings, listeners, .. } = &policy;
        policy.tests_passed = run_tests(tests, &PolicyUnderTest { layers, settings, listeners });
    }
    diagnostics.extend(document.diagnostics());
    policy.warnings = LoadError::check(diagnostics)?;
    Ok(policy)
}

fn check_listener_conflicts(root: Node<'_>, policy: &Policy) {
    let settings = &policy.settings;
    let mut taken: HashSet<_> = settings.listen.iter().copied().collect();
    let mut claim = |address: SocketAddr, node: Node<'_>| {
        if address.port() != 0 && !taken.insert(address) {
            node.error(format!(
                "{address} is already used by another listener: choose a free port"
            ));
        }
    };
    if let Some((listener, node)) = settings.listener.as_ref().zip(root.at("proxy.tls.listen")) {
        listener.listen.iter().for_each(|&address| claim(address, node));
    }
    settings
        .admin
        .zip(root.at("proxy.admin"))
        .into_iter()
        .for_each(|(address, node)| claim(address, node));
    for (name, node) in root.get("agents").into_iter().flat_map(Node::entries) {
        let port = policy.layers.agents.get(name).and_then(|agent| agent.port.as_ref());
        if let Some((port, node)) = port.zip(node.get("listen")) {
            claim(port.address, node);
        }
    }
}
