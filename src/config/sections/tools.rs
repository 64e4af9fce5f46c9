//! `tools`: the settings of one layer.

use super::lists::{list_edit, path_pattern, port};
use super::request_rules::read_request_rules;
use super::run::read_run;
use super::secrets::read_secret_names;
use super::services::read_service_names;
use crate::config::model::definitions::{Definitions, ListPurpose};
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::policy::{BrowsingConfig, LayerConfig, Limits, Mode};

/// Reads the layer of `owner`, which is the root of the file, an agent or a session.
pub(in crate::config) fn read_layer(owner: Node<'_>, definitions: &Definitions) -> LayerConfig {
    let mut layer =
        owner.get("tools").map(|tools| read_tools(tools, definitions)).unwrap_or_default();
    if let Some(v1) = owner.get("allowedTools") {
        if layer.allowed.is_some() {
            v1.report_key(Severity::Error, "tools.allowed is also set: remove allowedTools");
        } else {
            v1.report_key(
                Severity::Warning,
                "this is the version 1 spelling of tools.allowed: \
                 run `egret config migrate --from v1 --to v2`",
            );
        }
        let tools = v1.items().filter_map(Node::keyword).collect();
        layer.allowed = Some(list_edit(owner.at("tools.extend"), tools));
    }
    layer
}

pub(in crate::config) fn read_tools(tools: Node<'_>, definitions: &Definitions) -> LayerConfig {
    // Finds a list and the `extend` flag that applies to it.
    let list = |section: &str, key: &str| {
        let section = tools.get(section)?;
        Some((section.get(key)?, section.get("extend").or(tools.get("extend"))))
    };
    let rules = |section, key, purpose| {
        list(section, key)
            .map(|(node, extend)| list_edit(extend, definitions.read_list(node, purpose)))
    };
    let domains = |tool| rules(tool, "allowedDomains", ListPurpose::Allow);
    let paths = |key| {
        list("filesystem", key)
            .map(|(node, extend)| list_edit(extend, node.items().filter_map(Node::path).collect()))
    };
    let patterns = |key| tools.at(key).map(|list| list.items().filter_map(path_pattern).collect());
    LayerConfig {
        allowed: tools.get("allowed").map(|node| {
            list_edit(tools.get("extend"), node.items().filter_map(Node::keyword).collect())
        }),
        sandbox: tools.get("sandbox").and_then(Node::keyword),
        web: domains("web"),
        browser: domains("browser"),
        browsing: tools.get("browser").map(|node| browsing(node, definitions)).unwrap_or_default(),
        exec: domains("exec"),
        skills: domains("skills"),
        workdir: tools.at("exec.workdir").and_then(Node::path),
        commands: list("exec", "allowedCommands")
            .map(|(node, extend)| list_edit(extend, node.items().filter_map(command).collect())),
        writable: paths("writable"),
        readable: paths("readable"),
        workspace: tools.at("filesystem.workspace").and_then(Node::keyword),
        hidden: patterns("filesystem.hidden"),
        read_only: patterns("filesystem.readOnly"),
        run: tools
            .get("run")
            .map(|run| read_run(run, run.get("extend").or(tools.get("extend"))))
            .unwrap_or_default(),
        service_domains: rules("network", "serviceDomains", ListPurpose::Allow),
        services: list("network", "services")
            .map(|(node, extend)| list_edit(extend, read_service_names(node, definitions))),
        denied: tools
            .at("network.deniedDomains")
            .map(|node| definitions.read_list(node, ListPurpose::Deny))
            .filter(|denied| denied.rules().next().is_some()),
        ports: list("network", "allowedPorts")
            .map(|(node, extend)| list_edit(extend, node.items().filter_map(port).collect())),
        private: rules("network", "allowPrivate", ListPurpose::AllowPrivate),
        quiet: rules("network", "quietDomains", ListPurpose::Deny),
        request_rules: tools
            .at("network.requestRules")
            .map(|node| read_request_rules(node, definitions)),
        intercepted: rules("network", "inspectDomains", ListPurpose::Deny),
        secrets: list("network", "secrets")
            .map(|(node, extend)| list_edit(extend, read_secret_names(node, &definitions.secrets))),
        mode: tools.at("network.mode").and_then(|node| mode(node, definitions)),
        limits: tools.at("network.limits").map(limits).unwrap_or_default(),
    }
}

fn command(node: Node<'_>) -> Option<String> {
    node.parse(|text| match text.trim() {
        "" => Err("the command is empty".to_owned()),
        path if path.contains('/') => Ok(path.to_owned()),
        words => match words.split_once([' ', ',']) {
            Some((first, _)) => Err(format!("{words:?} must name one program: write {first:?}")),
            None => Ok(words.to_owned()),
        },
    })
}

fn mode(node: Node<'_>, definitions: &Definitions) -> Option<Mode> {
    let mode = node.keyword()?;
    if mode == Mode::Report && definitions.floor.require_allowed_domains {
        node.error(
            "\"report\" allows any name, which the deployment's requireAllowedDomains \
             forbids: use \"enforce\" or \"ask\"",
        );
    }
    Some(mode)
}

fn browsing(node: Node<'_>, definitions: &Definitions) -> BrowsingConfig {
    let linked_assets = node.get("linkedAssets");
    if let Some(key) = linked_assets
        .filter(|key| key.boolean() == Some(true) && definitions.floor.require_allowed_domains)
    {
        key.error("this allows hosts that no list names, which the deployment's requireAllowedDomains forbids");
    }
    BrowsingConfig {
        linked_assets: linked_assets.and_then(Node::boolean),
        linked_per_hour: node.get("linkedAssetsPerHour").and_then(Node::integer),
        block_page: node.get("blockPage").and_then(Node::boolean),
    }
}

fn limits(node: Node<'_>) -> Limits {
    Limits {
        requests_per_minute: node.get("requestsPerMinute").and_then(Node::integer),
        connections: node.get("connections").and_then(Node::integer),
        upload_bytes: node.get("uploadBytes").and_then(Node::size),
        download_bytes: node.get("downloadBytes").and_then(Node::size),
        per: node.get("per").and_then(Node::window),
    }
}
