//! Settings in OpenClaw's file that do not do what the operator may expect of them.

use super::tree::{Item, ItemValue};
use crate::config::syntax::diagnostic::Diagnostic;

/// The keys under `agents` whose values are objects, and are not agents.
const NOT_AGENTS: [&str; 2] = ["defaults", "entries"];

pub(super) fn check(root: &Item) -> Result<Vec<Diagnostic>, Diagnostic> {
    let mut warnings = Vec::new();
    for (key, item) in root.at("agents")?.map(Item::fields).transpose()?.into_iter().flatten() {
        if matches!(item.content, ItemValue::Object(_)) && !NOT_AGENTS.contains(&key.as_str()) {
            warnings.push(item.warning(
                "this is not read as an agent, and OpenClaw refuses it: move it into agents.entries",
            ));
        }
    }
    if let Some(enabled) = root.at("secrets.egressProxy.enabled")?
        && enabled.flag()?
    {
        warnings.push(enabled.warning(
            "OpenClaw's own egress proxy takes the traffic of commands, and connects to its \
             bypassHosts directly, past Egret unless the gateway is in a jail: turn it off, and \
             declare the secrets in Egret's policy",
        ));
    }
    warnings.extend(root.at("tools.gatewayPolicy")?.map(|policy| {
        policy.warning(
            "Egret does not read this setting, and OpenClaw 2026.9.6 refuses it: use tools.allow \
             or tools.deny",
        )
    }));
    Ok(warnings)
}
