//! Merging layers into the settings that apply to an agent or a session.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use strum::VariantArray;

use super::browsing::BrowsingSettings;
use super::layer_config::{Floor, LayerConfig, Limits, Mode, SandboxLevel, Tool, WorkspaceAccess};
use super::layered::{Layer, LayeredList, LayeredValue, ListEdit};
use super::request_rule::RequestRule;
use super::rule_set::RuleSet;
use super::run::RunSettings;
use super::secret::SecretRule;
use super::service::definition::Service;
use super::target::Target;

const STRICT_PORTS: [u16; 2] = [80, 443];

/// The effective settings of one agent or session, with the deployment floor applied.
#[derive(Clone, Debug)]
pub(crate) struct EffectivePolicy {
    pub tools: LayeredList<[Tool]>,
    pub sandbox: LayeredValue<SandboxLevel>,
    pub web: LayeredList<RuleSet>,
    pub browser: LayeredList<RuleSet>,
    pub browsing: BrowsingSettings,
    pub exec: LayeredList<RuleSet>,
    pub skills: LayeredList<RuleSet>,
    pub workdir: LayeredValue<Option<PathBuf>>,
    pub commands: LayeredList<[String]>,
    pub writable: LayeredList<[PathBuf]>,
    pub readable: LayeredList<[PathBuf]>,
    pub workspace: LayeredValue<Option<WorkspaceAccess>>,
    /// This and `read_only` are patterns for paths. A relative one starts at the workspace.
    pub hidden: LayeredList<[PathBuf]>,
    pub read_only: LayeredList<[PathBuf]>,
    pub run: RunSettings,
    pub service_domains: LayeredList<RuleSet>,
    pub services: LayeredList<[Arc<Service>]>,
    /// The hosts of `services`, as an allow list.
    pub service_hosts: LayeredList<RuleSet>,
    /// The services that applied below a session or a token's own `tools`. Their hosts stay
    /// restricted even if that layer drops them.
    pub inherited_services: Vec<Arc<Service>>,
    pub denied: LayeredList<RuleSet>,
    /// Unset means any port.
    pub ports: LayeredList<[u16]>,
    pub private: LayeredList<RuleSet>,
    pub quiet: LayeredList<RuleSet>,
    pub request_rules: LayeredList<[RequestRule]>,
    pub intercepted: LayeredList<RuleSet>,
    pub secrets: LayeredList<[Arc<SecretRule>]>,
    /// The exclusive secrets that applied below a session or a token's own `tools`. Neither can
    /// lift their restrictions by dropping them.
    pub inherited_exclusive: Vec<Arc<SecretRule>>,
    pub mode: LayeredValue<Mode>,
    pub limits: Limits,
    /// A token's own `tools`, which are already merged into the settings above.
    pub token_tools: Option<Arc<LayerConfig>>,
}

impl EffectivePolicy {
    /// Applies `layers` to the defaults, lowest first.
    pub(crate) fn from_layers(layers: &[(Layer, &LayerConfig)], floor: &Floor) -> Self {
        let mut effective = Self::defaults();
        for &(layer, block) in layers {
            effective.apply(layer, block, floor);
        }
        for (layer, services) in &effective.services.parts {
            services.iter().for_each(|service| {
                effective.service_hosts.add(*layer, Arc::clone(&service.hosts))
            });
        }
        effective.apply_floor(floor);
        effective.default_to_level_ports(effective.sandbox.value);
        // The browser starts from the finished web list, so that narrowing `web` narrows it too.
        effective.browser.parts = effective.web.parts.clone();
        for &(layer, block) in layers {
            effective.browser.edit(layer, block.browser.as_ref());
        }
        effective
    }

    /// These settings under a floor that was raised after they were merged. A setting that would not
    /// load under that floor allows nothing.
    pub(crate) fn over(&self, floor: &Floor) -> Self {
        let mut effective = self.clone();
        effective.apply_floor(floor);
        effective.default_to_level_ports(effective.sandbox.value);
        if !effective.browser.is_set() {
            effective.browser.parts = effective.web.parts.clone();
        }
        if floor.require_allowed_domains {
            effective.require_listed_domains();
        }
        effective
    }

    /// Removes every way to reach a host that no list names: `*`, a /0 range, the `report` mode and linked assets.
    fn require_listed_domains(&mut self) {
        let Self { web, browser, exec, skills, service_domains, service_hosts, private, .. } = self;
        for list in [web, browser, exec, skills, service_domains, service_hosts, private] {
            for (_, rules) in &mut list.parts {
                *rules = rules.without_unbounded_rules();
            }
        }
        if self.browsing.linked_assets.value {
            self.browsing.linked_assets.set(Layer::Deploy, Some(false));
        }
        if self.mode.value == Mode::Report {
            self.mode.set(Layer::Deploy, Some(Mode::Enforce));
        }
    }

    fn defaults() -> Self {
        Self {
            tools: LayeredList::default(),
            sandbox: LayeredValue::by_default(SandboxLevel::Strict),
            web: LayeredList::default(),
            browser: LayeredList::default(),
            browsing: BrowsingSettings::defaults(),
            exec: LayeredList::default(),
            skills: LayeredList::default(),
            workdir: LayeredValue::by_default(None),
            commands: LayeredList::default(),
            writable: LayeredList::default(),
            readable: LayeredList::default(),
            workspace: LayeredValue::by_default(None),
            hidden: LayeredList::default(),
            read_only: LayeredList::default(),
            run: RunSettings::defaults(),
            service_domains: LayeredList::default(),
            services: LayeredList::default(),
            service_hosts: LayeredList::default(),
            inherited_services: Vec::new(),
            denied: LayeredList::default(),
            ports: LayeredList::default(),
            private: LayeredList::default(),
            quiet: LayeredList::default(),
            request_rules: LayeredList::default(),
            intercepted: LayeredList::default(),
            secrets: LayeredList::default(),
            inherited_exclusive: Vec::new(),
            mode: LayeredValue::by_default(Mode::Enforce),
            limits: Limits::default(),
            token_tools: None,
        }
    }

    fn apply(&mut self, layer: Layer, block: &LayerConfig, floor: &Floor) {
        self.tools.edit(layer, block.allowed.as_ref());
        self.sandbox.set(layer, block.sandbox);
        self.web.edit(layer, block.web.as_ref());
        self.browsing.apply(layer, block.browsing);
        self.exec.edit(layer, block.exec.as_ref());
        self.skills.edit(layer, block.skills.as_ref());
        self.workdir.set(layer, block.workdir.clone().map(Some));
        self.commands.edit(layer, block.commands.as_ref());
        self.writable.edit(layer, block.writable.as_ref());
        self.readable.edit(layer, block.readable.as_ref());
        self.workspace.set(layer, block.workspace.map(Some));
        self.hidden.parts.extend(block.hidden.clone().map(|hidden| (layer, hidden)));
        self.read_only.parts.extend(block.read_only.clone().map(|paths| (layer, paths)));
        self.run.apply(layer, &block.run);
        self.service_domains.edit(layer, block.service_domains.as_ref());
        self.denied.parts.extend(block.denied.clone().map(|denied| (layer, denied)));
        if let Some(ListEdit::Extend(_)) = block.ports {
            self.default_to_level_ports(self.sandbox.value.max(floor.sandbox));
        }
        self.ports.edit(layer, block.ports.as_ref());
        self.private.edit(layer, block.private.as_ref());
        self.quiet.edit(layer, block.quiet.as_ref());
        self.request_rules.parts.extend(block.request_rules.clone().map(|rules| (layer, rules)));
        self.intercepted.edit(layer, block.intercepted.as_ref());
        if layer >= Layer::Session {
            self.inherited_exclusive.extend(self.secrets.items().filter(|s| s.exclusive).cloned());
            self.inherited_services.extend(self.services.items().cloned());
        }
        self.services.edit(layer, block.services.as_ref());
        self.secrets.edit(layer, block.secrets.as_ref());
        self.mode.set(layer, block.mode);
        self.limits = block.limits.over(self.limits);
    }

    fn apply_floor(&mut self, floor: &Floor) {
        if self.sandbox.value < floor.sandbox {
            self.sandbox.set(Layer::Deploy, Some(floor.sandbox));
        }
        if floor.require_allowed_domains && !self.web.is_set() {
            self.web.add(Layer::Deploy, Arc::default());
        }
        self.denied.parts.extend(floor.denied.iter().map(|set| (Layer::Deploy, Arc::clone(set))));
    }

    fn default_to_level_ports(&mut self, level: SandboxLevel) {
        if level == SandboxLevel::Strict && !self.ports.is_set() {
            self.ports.add(Layer::Default, Arc::new(STRICT_PORTS));
        }
    }

    /// The folders that a jail lets the agent write, as the policy names them. `launch_folder` is the
    /// folder in which `egret run` is started.
    pub(crate) fn writable_folders<'a>(
        &'a self,
        launch_folder: Option<&'a Path>,
    ) -> impl Iterator<Item = &'a Path> {
        let by_default = launch_folder.filter(|_| self.sandbox.value < SandboxLevel::Strict);
        let workdir = self.workdir.value.as_deref().or(by_default);
        workdir
            .into_iter()
            .chain(self.writable.items().map(PathBuf::as_path))
            .filter(|_| self.may_write())
    }

    pub(crate) fn may_write(&self) -> bool {
        self.has_tool(Tool::Filesystem)
            || self.sandbox.value < SandboxLevel::Strict && self.has_tool(Tool::Exec)
    }

    pub(crate) fn has_tool(&self, tool: Tool) -> bool {
        self.tools.items().any(|&own| own == tool)
    }

    pub(crate) fn enabled_tools(&self) -> impl Iterator<Item = Tool> {
        Tool::VARIANTS.iter().copied().filter(|&tool| self.has_tool(tool))
    }

    /// The allow list of `tool`, or `None` if the tool is not enabled or not a network tool.
    /// An unset list means any name that the level permits.
    pub(crate) fn domains(&self, tool: Tool) -> Option<&LayeredList<RuleSet>> {
        self.list_of(tool).filter(|_| self.has_tool(tool))
    }

    /// The allow list that `tool` would have if it were enabled.
    pub(in crate::policy) fn list_of(&self, tool: Tool) -> Option<&LayeredList<RuleSet>> {
        match tool {
            Tool::Web => Some(&self.web),
            Tool::Browser => Some(&self.browser),
            Tool::Exec => Some(&self.exec).filter(|list| list.is_set()),
            Tool::Skills => Some(&self.skills).filter(|list| list.is_set()),
            Tool::Filesystem => None,
        }
    }

    /// Whether a refusal of `target` is expected, so that nobody is told of it.
    pub(crate) fn is_quiet(&self, target: &Target) -> bool {
        self.quiet.find(target).is_some()
    }

    pub(crate) fn allows_port(&self, port: u16) -> bool {
        !self.ports.is_set() || self.ports.items().any(|&allowed| allowed == port)
    }

    /// A browser list restricts nothing while the `web` tool may reach any name.
    pub(crate) fn browser_list_is_moot(&self) -> bool {
        self.domains(Tool::Web).is_some_and(|list| !list.is_set())
            && self.domains(Tool::Browser).is_some_and(LayeredList::is_set)
    }
}
