//! The settings of one layer of a policy, before the layers are merged.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_with::skip_serializing_none;
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

use super::browsing::BrowsingConfig;
use super::layered::ListEdit;
use super::request_rule::RequestRule;
use super::rule_set::RuleSet;
use super::run::RunConfig;
use super::secret::SecretRule;
use super::service::definition::Service;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum Tool {
    Web,
    Browser,
    Exec,
    Skills,
    Filesystem,
}

/// A sandbox level. A greater level is stricter.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum SandboxLevel {
    #[default]
    None,
    Normal,
    Strict,
}

/// What happens to a name that no list allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum Mode {
    Enforce,
    Report,
    Ask,
}

/// `filesystem.workspace`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum WorkspaceAccess {
    Read,
    Write,
}

/// A `tools` block. `None` means that the layer does not set that key.
#[derive(Clone, Debug, Default)]
pub(crate) struct LayerConfig {
    pub allowed: Option<ListEdit<[Tool]>>,
    pub sandbox: Option<SandboxLevel>,
    pub web: Option<ListEdit<RuleSet>>,
    pub browser: Option<ListEdit<RuleSet>>,
    pub browsing: BrowsingConfig,
    pub exec: Option<ListEdit<RuleSet>>,
    pub skills: Option<ListEdit<RuleSet>>,
    pub workdir: Option<PathBuf>,
    pub commands: Option<ListEdit<[String]>>,
    pub writable: Option<ListEdit<[PathBuf]>>,
    pub readable: Option<ListEdit<[PathBuf]>>,
    pub workspace: Option<WorkspaceAccess>,
    pub hidden: Option<Arc<[PathBuf]>>,
    pub read_only: Option<Arc<[PathBuf]>>,
    pub run: RunConfig,
    pub service_domains: Option<ListEdit<RuleSet>>,
    pub services: Option<ListEdit<[Arc<Service>]>>,
    pub denied: Option<Arc<RuleSet>>,
    pub ports: Option<ListEdit<[u16]>>,
    pub private: Option<ListEdit<RuleSet>>,
    pub quiet: Option<ListEdit<RuleSet>>,
    pub request_rules: Option<Arc<[RequestRule]>>,
    pub intercepted: Option<ListEdit<RuleSet>>,
    pub secrets: Option<ListEdit<[Arc<SecretRule>]>>,
    pub mode: Option<Mode>,
    pub limits: Limits,
}

/// `network.limits`. `None` means no limit.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Limits {
    pub requests_per_minute: Option<u64>,
    pub connections: Option<u64>,
    pub upload_bytes: Option<u64>,
    pub download_bytes: Option<u64>,
    #[serde(serialize_with = "serialize_duration", deserialize_with = "deserialize_duration")]
    pub per: Option<Duration>,
}

fn serialize_duration<S: Serializer>(
    duration: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    duration.map(|duration| humantime::format_duration(duration).to_string()).serialize(to)
}

fn deserialize_duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    humantime::parse_duration(&String::deserialize(from)?).map(Some).map_err(de::Error::custom)
}

impl Limits {
    /// The window of the byte budgets, if there are any.
    pub(crate) fn budget_window(&self) -> Option<Duration> {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        self.upload_bytes.or(self.download_bytes).map(|_| self.per.unwrap_or(DAY))
    }

    pub(in crate::policy) fn over(self, inherited: Self) -> Self {
        Self {
            requests_per_minute: self.requests_per_minute.or(inherited.requests_per_minute),
            connections: self.connections.or(inherited.connections),
            upload_bytes: self.upload_bytes.or(inherited.upload_bytes),
            download_bytes: self.download_bytes.or(inherited.download_bytes),
            per: self.per.or(inherited.per),
        }
    }
}

/// The minimum that the deployment files impose on every layer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Floor {
    pub sandbox: SandboxLevel,
    pub require_allowed_domains: bool,
    pub denied: Vec<Arc<RuleSet>>,
}

impl Floor {
    /// Whether an allow list with these rules would fail to load under this floor.
    pub(crate) fn forbids_rules(&self, rules: &RuleSet) -> bool {
        self.require_allowed_domains && rules.has_unbounded_rule()
    }

    /// Whether a `tools` block would fail to load under this floor.
    pub(crate) fn forbids_layer(&self, layer: &LayerConfig) -> bool {
        let LayerConfig { web, browser, exec, skills, service_domains, private, mode, .. } = layer;
        let mut lists =
            [web, browser, exec, skills, service_domains, private].into_iter().flatten();
        let mut services = layer
            .services
            .iter()
            .flat_map(|(ListEdit::Replace(own) | ListEdit::Extend(own))| own.iter());
        services.any(|service| self.forbids_rules(&service.hosts))
            || self.require_allowed_domains && *mode == Some(Mode::Report)
            || self.require_allowed_domains && layer.browsing.linked_assets == Some(true)
            || lists.any(|(ListEdit::Replace(rules) | ListEdit::Extend(rules))| {
                self.forbids_rules(rules)
            })
    }
}
