//! `GET /policy`: where the caller may go, and nothing about any other caller.

use std::sync::Arc;

use http::HeaderName;
use serde_json::{Value, json};

use crate::identity::Caller;
use crate::limits::Direction;
use crate::policy::{
    Account, DenyReason, Facts, Host, LayeredList, ModelService, Pattern, Placement,
    RequestPattern, Rights, Rule, RuleSet, ServiceKind, Target,
};

/// A longer list is of no use to a model, and is costly to send.
const MAX_RULES: usize = 1000;

/// How many rules of a sub-agent's list are authorized, to find those that are within its reach.
const MAX_AUTHORIZED: usize = 2 * MAX_RULES;

pub(super) fn to_json(caller: &Caller) -> Value {
    let Caller { rights, counters, budget, .. } = caller;
    let (effective, mut truncated) = (&rights.effective, false);
    let mut format_rules = |rules: &mut dyn Iterator<Item = &Rule>| {
        let mut seen = foldhash::HashSet::default();
        let mut rules: Vec<_> = rules
            .filter(|&rule| seen.insert(rule))
            .take(MAX_RULES + 1)
            .map(Rule::to_string)
            .collect();
        truncated |= rules.len() > MAX_RULES;
        rules.truncate(MAX_RULES);
        rules
    };
    let delegated = rights.own_lists().rfind(|list| !list.matches_everything());
    let allowed = match delegated {
        Some(list) => {
            let given = rights.services().filter(|service| rights.has_key_of(service));
            let candidates = given
                .flat_map(|service| service.hosts.rules())
                .chain(list.rules())
                .take(MAX_AUTHORIZED);
            format_rules(&mut candidates.filter(|rule| !is_out_of_reach(rights, rule)))
        }
        None if rights.reaches_any_name() => vec!["*".to_owned()],
        None => {
            let grants = rights.grants.iter().filter(|_| rights.network_tools().next().is_some());
            format_rules(
                &mut rights.lists().flat_map(sets).chain(grants).flat_map(|set| set.rules()),
            )
        }
    };
    let denied = format_rules(&mut sets(&effective.denied).flat_map(|set| set.rules()));
    let patterns =
        |list: &[RequestPattern]| list.iter().map(RequestPattern::to_json).collect::<Vec<_>>();
    let request_rules = effective.request_rules.items().map(|rule| {
        without_nulls(json!({
            "domains": format_rules(&mut rule.domains.rules()),
            "allow": rule.allow.as_deref().map(patterns),
            "deny": patterns(&rule.deny),
        }))
    });
    let request_rules: Vec<_> = request_rules.collect();
    let secrets = rights.secrets().map(|secret| {
        let mut fields = json!({
            "name": secret.name,
            "domains": format_rules(&mut secret.domains.rules()),
            "paths": secret.paths.as_deref().map(texts),
            "header": secret.placement.header().map(HeaderName::as_str),
            "env": secret.variables.first(),
            "variables": secret.placeholders().collect::<Value>(),
            "placeholder": secret.placeholder,
            "onlyPlaceholder": secret.only_placeholder.then_some(true),
            "exclusive": secret.exclusive.then_some(true),
        });
        match &secret.placement {
            Placement::Header(_) | Placement::Login => {}
            Placement::Query(name) => fields["query"] = json!(name),
            Placement::Path(slot) => fields["path"] = json!(slot.to_string()),
            Placement::Aws(aws) => {
                fields["aws"] =
                    json!({ "services": texts(&aws.services), "regions": texts(&aws.regions) });
            }
        }
        without_nulls(fields)
    });
    let secrets: Vec<_> = secrets.collect();
    let services = rights.services().map(|service| {
        let mut settings = service.settings.clone();
        settings["name"] = json!(service.name);
        settings["hosts"] = json!(format_rules(&mut service.hosts.rules()));
        if service.account == Account::Key {
            settings["key"] = json!(rights.has_key_of(service));
        }
        if let ServiceKind::Model(ModelService { limits: Some(limits), .. }) = &service.kind {
            let tokens = &counters.service(&service.name).tokens;
            let [input, output] = [Direction::Up, Direction::Down]
                .map(|own| tokens.budget(limits.per).used(tokens, own));
            settings["used"] = json!({ "inputTokens": input, "outputTokens": output });
        }
        settings
    });
    let services: Vec<_> = services.collect();
    truncated |= delegated.is_some_and(|list| list.rules().nth(MAX_AUTHORIZED).is_some());
    let used = |direction| budget.as_ref().map(|budget| budget.used(&counters.bytes, direction));
    without_nulls(json!({
        "agent": caller.agent,
        "session": caller.session,
        "tool": rights.tool,
        "credential": caller.id,
        "labels": caller.labels.if_any(),
        "parent": caller.lineage.last(),
        "actor": caller.actor.as_ref().map(|actor| &actor.agent),
        "actsFor": Some(caller.acts_for()).filter(|agents| !agents.is_empty()),
        "expires": caller.expires,
        "tools": effective.enabled_tools().collect::<Vec<_>>(),
        "sandbox": effective.sandbox.value,
        "mode": effective.mode.value,
        "allowedDomains": allowed,
        "deniedDomains": denied,
        "requestRules": (!request_rules.is_empty()).then_some(request_rules),
        "secrets": (!secrets.is_empty()).then_some(secrets),
        "services": (!services.is_empty()).then_some(services),
        "variables": Some(rights.service_placeholders().collect::<Value>()).filter(|own| *own != json!({})),
        "persistentHome": rights.has_persistent_home().then_some(true),
        "narrowed": rights.is_narrowed().then_some(true),
        "linkedAssets": rights.loads_linked_assets().then_some(true),
        "opensTls": caller.needs_ca().then_some(true),
        "truncated": truncated.then_some(true),
        "allowedPorts": effective.ports.is_set().then(|| effective.ports.items().collect::<Vec<_>>()),
        "allowedCommands": effective.commands.is_set().then(|| effective.commands.items().collect::<Vec<_>>()),
        "limits": effective.limits,
        "jobLimits": caller.job.as_ref().map(|job| job.limits),
        "uploadedBytes": used(Direction::Up),
        "downloadedBytes": used(Direction::Down),
    }))
}

fn texts(items: &[impl ToString]) -> Vec<String> {
    items.iter().map(ToString::to_string).collect()
}

fn sets(list: &LayeredList<RuleSet>) -> impl Iterator<Item = &Arc<RuleSet>> {
    list.parts.iter().map(|(_, set)| set)
}

/// Whether a sub-agent's rule names one host, to which its parent may not go.
fn is_out_of_reach(rights: &Rights, rule: &Rule) -> bool {
    let Pattern::Exact(name) = rule.pattern() else { return false };
    let target = Target::new(Host::Name(name.clone()), rule.port().unwrap_or(443));
    rights.authorize(&Facts::new(&target)).is_err_and(|denial| {
        !denial.askable && (rule.port().is_some() || denial.reason != DenyReason::PortNotAllowed)
    })
}

fn without_nulls(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
    }
    value
}
