//! Lists each effective setting by its policy key, with the layer that set it and the values that
//! it overrode.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::policy::{
    EffectivePolicy, Layer, LayeredList, LayeredValue, RequestPattern, RequestRule, RuleSet, Tool,
};

/// One key of the `tools` block.
#[derive(Serialize)]
pub(crate) struct Effective {
    pub key: &'static str,
    /// Null for a list that no layer sets.
    pub value: Value,
    pub layer: Layer,
    /// The entries that each layer contributed to a list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrode: Vec<Part>,
    /// What it means for this list to be unset.
    #[serde(skip)]
    pub unset: &'static str,
}

#[derive(Serialize)]
pub(crate) struct Part {
    pub layer: Layer,
    pub value: Value,
}

pub(crate) fn effective_settings(effective: &EffectivePolicy) -> Vec<Effective> {
    let rules = |key, list: &LayeredList<RuleSet>, unset| {
        Effective::list(key, list, unset, |set| set.entries().map(Value::from).collect())
    };
    let domains = [
        (Tool::Web, rules("web.allowedDomains", &effective.web, "any name")),
        (Tool::Browser, rules("browser.allowedDomains", &effective.browser, "any name")),
        (Tool::Exec, rules("exec.allowedDomains", &effective.exec, "nowhere")),
        (Tool::Skills, rules("skills.allowedDomains", &effective.skills, "nowhere")),
    ];
    let always = [
        Effective::list("allowed", &effective.tools, "no tools", values),
        Effective::single("sandbox", &effective.sandbox),
        Effective::single("network.mode", &effective.mode),
        Effective::list("network.allowedPorts", &effective.ports, "any port", values),
    ];
    let if_set = [
        rules("network.serviceDomains", &effective.service_domains, ""),
        Effective::list("network.services", &effective.services, "", |services| {
            services.iter().map(|service| Value::from(&*service.name)).collect()
        }),
        rules("network.deniedDomains", &effective.denied, ""),
        rules("network.allowPrivate", &effective.private, ""),
        rules("network.quietDomains", &effective.quiet, ""),
        Effective::list("network.requestRules", &effective.request_rules, "", |rules| {
            rules.iter().map(Value::from).collect()
        }),
        rules("network.inspectDomains", &effective.intercepted, ""),
        Effective::list("network.secrets", &effective.secrets, "", |secrets| {
            secrets.iter().map(|secret| Value::from(&*secret.name)).collect()
        }),
        Effective::single("exec.workdir", &effective.workdir),
        Effective::list("exec.allowedCommands", &effective.commands, "", values),
        Effective::list("filesystem.readable", &effective.readable, "", values),
        Effective::list("filesystem.writable", &effective.writable, "", values),
        Effective::single("filesystem.workspace", &effective.workspace),
        Effective::list("filesystem.hidden", &effective.hidden, "", values),
        Effective::list("filesystem.readOnly", &effective.read_only, "", values),
        Effective::single("run.command", &effective.run.command),
        // The values are left out, because one may be a secret.
        Effective::list("run.env", &effective.run.env, "", |variables| {
            variables.iter().map(|(name, _)| Value::from(&**name)).collect()
        }),
        Effective::list("run.inheritEnv", &effective.run.inherit_env, "", values),
        Effective::list("run.publish", &effective.run.publish, "", values),
        Effective::list("run.sockets", &effective.run.sockets, "", values),
        Effective::list("run.devices", &effective.run.devices, "", values),
    ];
    let if_changed = [
        Effective::single("browser.linkedAssets", &effective.browsing.linked_assets),
        Effective::single("browser.linkedAssetsPerHour", &effective.browsing.linked_per_hour),
        Effective::single("browser.blockPage", &effective.browsing.block_page),
        Effective::single("run.home", &effective.run.home),
        Effective::single("run.limits", &effective.run.limits),
    ];
    let domains =
        domains.into_iter().filter(|(tool, _)| effective.has_tool(*tool)).map(|(_, list)| list);
    always
        .into_iter()
        .chain(domains)
        .chain(if_set.into_iter().filter(|s| !s.value.is_null()))
        .chain(if_changed.into_iter().filter(|setting| setting.layer != Layer::Default))
        .collect()
}

/// Converts the rule to the syntax of the policy file.
impl From<&RequestRule> for Value {
    fn from(rule: &RequestRule) -> Self {
        let mut entry = json!({ "domains": rule.domains.entries().collect::<Vec<_>>() });
        let deny = Some(&rule.deny).filter(|deny| !deny.is_empty());
        for (key, patterns) in [("allow", rule.allow.as_ref()), ("deny", deny)] {
            if let Some(patterns) = patterns {
                entry[key] = patterns.iter().map(RequestPattern::to_json).collect();
            }
        }
        entry
    }
}

fn values<T: Serialize>(items: &[T]) -> Vec<Value> {
    items.iter().map(|item| serde_json::to_value(item).unwrap_or_default()).collect()
}

impl Effective {
    fn single<T: Serialize>(key: &'static str, setting: &LayeredValue<T>) -> Self {
        let value = |value: &T| serde_json::to_value(value).unwrap_or_default();
        let overrode =
            setting.overrode.iter().map(|(layer, old)| Part { layer: *layer, value: value(old) });
        Self {
            key,
            value: value(&setting.value),
            layer: setting.layer,
            parts: Vec::new(),
            overrode: overrode.collect(),
            unset: "",
        }
    }

    fn list<T: ?Sized>(
        key: &'static str,
        list: &LayeredList<T>,
        unset: &'static str,
        entries: impl Fn(&T) -> Vec<Value>,
    ) -> Self {
        let parts = |parts: &[(Layer, Arc<T>)]| {
            parts
                .iter()
                .map(|(layer, items)| Part { layer: *layer, value: entries(items).into() })
                .collect()
        };
        let value = list
            .is_set()
            .then(|| list.parts.iter().flat_map(|(_, items)| entries(items)).collect::<Vec<_>>());
        Self {
            key,
            value: value.into(),
            layer: list.layer(),
            parts: parts(&list.parts),
            overrode: parts(&list.replaced),
            unset,
        }
    }
}
