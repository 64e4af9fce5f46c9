//! A policy and a credential as JSON, which a test edits just as a remedy says.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::config::tests::load_over;
use crate::policy::{
    Denial, Edit, Facts, Layer, Place, PolicyChange, Protocol, Remedy, RequestFacts, RequestPath,
    Rights, Target, Tool,
};

/// The rules of `preset:pair`.
const PAIR: [&str; 2] = ["a.test", "b.test"];

/// Each `Value` is a `tools` block, or null.
#[derive(Clone, Debug, Default)]
pub(super) struct Scenario {
    pub global: Value,
    pub agent: Value,
    pub session: Value,
    pub token: Value,
    pub denied_by_deployment: Vec<String>,
    pub tool: Option<Tool>,
    pub delegated: Vec<Vec<String>>,
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub target: Target,
    pub addresses: Vec<IpAddr>,
    pub line: Option<(String, Arc<RequestPath>)>,
    pub protocol: Option<Protocol>,
}

impl Request {
    pub(super) fn to(target: &str) -> Self {
        let addresses = vec![IpAddr::from([8, 8, 8, 8])];
        Self { target: target.parse().unwrap(), addresses, line: None, protocol: None }
    }

    pub(super) fn at(self, addresses: &[&str]) -> Self {
        Self { addresses: addresses.iter().map(|text| text.parse().unwrap()).collect(), ..self }
    }

    pub(super) fn sending(self, method: &str, path: &str) -> Self {
        Self { line: Some((method.to_owned(), Arc::new(RequestPath::new(path)))), ..self }
    }

    pub(super) fn speaking(self, protocol: Protocol) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    pub(super) fn facts(&self) -> Facts<'_> {
        let line = self.line.as_ref();
        Facts {
            request: line.map(|(method, path)| RequestFacts::new(method, path)),
            addresses: Some(&self.addresses),
            protocol: self.protocol.as_ref(),
            ..Facts::new(&self.target)
        }
    }
}

impl Scenario {
    /// The error is the message of a policy or a token that does not load.
    pub(super) fn rights(&self) -> Result<Rights, String> {
        let block = |tools: &Value| if tools.is_null() { json!({}) } else { tools.clone() };
        let mut text = json!({
            "presets": { "pair": PAIR },
            "tools": block(&self.global),
            "agents": { "a": { "tools": block(&self.agent) } },
        });
        if !self.session.is_null() {
            text["sessions"]["s"] = json!({ "agent": "a", "tools": self.session });
        }
        let floor = json!({ "deniedDomains": self.denied_by_deployment });
        let policy = load_over(&floor.to_string(), &text.to_string()).map_err(|e| e.to_string())?;
        let mut rights = policy.rights("a", (!self.session.is_null()).then_some("s")).unwrap();
        if !self.token.is_null() {
            let effective = policy.layers.effective_with("a", Some("s"), &self.token.to_string());
            rights.effective = effective.map_err(|error| error.to_string())?;
        }
        let definitions = &policy.layers.definitions;
        let lists = self.delegated.iter().map(|list| definitions.read_delegated(list).unwrap());
        Ok(Rights { tool: self.tool, delegated: lists.map(Arc::new).collect(), ..rights })
    }

    pub(super) fn denial(&self, request: &Request) -> Option<Denial> {
        self.rights().unwrap().authorize(&request.facts()).err()
    }

    pub(super) fn remedy(&self, request: &Request) -> Option<Remedy> {
        self.rights().unwrap().remedy(&self.denial(request)?, &request.facts())
    }

    pub(super) fn apply(&mut self, remedy: &Remedy) {
        match remedy {
            Remedy::Edit(edits) => {
                let before = self.rights().unwrap();
                edits.iter().for_each(|edit| self.edit(edit, &before));
            }
            Remedy::Delegate(rule) => {
                self.delegated.iter_mut().for_each(|list| list.push(rule.to_string()));
            }
            Remedy::AddToService(..) => panic!("these scenarios have no services"),
            Remedy::UseNetworkCredential => self.tool = None,
            Remedy::UseAgentApiUrl | Remedy::MeetConditions(_) | Remedy::MeetArguments { .. } => {
                panic!("this remedy changes the request")
            }
        }
    }

    fn edit(&mut self, edit: &Edit, before: &Rights) {
        let tools = match (edit.place, &edit.change) {
            (Place::Layer(Layer::Deploy), PolicyChange::RemoveDenied(entry)) => {
                assert!(self.denied_by_deployment.contains(entry));
                return self.denied_by_deployment.retain(|own| own != entry);
            }
            (Place::Layer(Layer::Global), _) => &mut self.global,
            (Place::Layer(Layer::Agent), _) => &mut self.agent,
            (Place::Layer(Layer::Session), _) if !self.session.is_null() => &mut self.session,
            (Place::Token, _) if !self.token.is_null() => &mut self.token,
            _ => panic!("there is no such place: {edit:?}"),
        };
        let add = |list: &mut Value, entry: String, inherited: Vec<String>| {
            if list.is_null() {
                *list = json!(if edit.would_replace { inherited } else { Vec::new() });
            }
            list.as_array_mut().unwrap().push(entry.into());
        };
        match &edit.change {
            PolicyChange::EnableTool(tool) => {
                let inherited = before.effective.tools.items().map(Tool::to_string).collect();
                add(&mut tools["allowed"], tool.to_string(), inherited);
            }
            PolicyChange::AddRule(list, rule) => {
                let parts = &before.effective.rule_list(*list).unwrap().parts;
                let inherited = parts.iter().flat_map(|(_, set)| set.entries()).collect();
                let (block, key) = list.keys();
                add(&mut tools[block][key], rule.to_string(), inherited);
            }
            PolicyChange::RemoveDenied(entry) => {
                assert!(replace(&mut tools["network"]["deniedDomains"], entry, &[]));
            }
            PolicyChange::AllowRequest { domain, pattern } => {
                change_entries(tools, domain, |entry| {
                    let allow = entry.get_mut("allow").and_then(Value::as_array_mut);
                    allow.map(|allow| allow.push(json!(pattern))).is_some()
                })
            }
            PolicyChange::RemoveDenyPattern { domain, pattern } => {
                change_entries(tools, domain, |entry| {
                    entry.get_mut("deny").is_some_and(|deny| replace(deny, pattern, &[]))
                });
            }
            PolicyChange::NarrowRequestRule { domain, narrowed, preset } => {
                let narrowed: Vec<_> = narrowed.iter().map(ToString::to_string).collect();
                change_entries(tools, domain, |entry| {
                    if let Some(preset) = preset {
                        replace(&mut entry["domains"], preset, &PAIR.map(str::to_owned));
                    }
                    replace(&mut entry["domains"], &domain.to_string(), &narrowed)
                });
            }
        }
    }
}

/// Returns whether `list` had `old`.
fn replace(list: &mut Value, old: &str, new: &[String]) -> bool {
    let list = list.as_array_mut().unwrap();
    let had_old = list.contains(&json!(old));
    list.retain(|entry| entry != old);
    list.extend(new.iter().filter(|_| had_old).map(|entry| json!(entry)));
    had_old
}

/// Calls `change` with each entry of `requestRules` for `domain`. At least one must change.
fn change_entries(tools: &mut Value, domain: &impl ToString, change: impl Fn(&mut Value) -> bool) {
    let domain = domain.to_string();
    let is_domain =
        |own: &Value| *own == domain || own == "preset:pair" && PAIR.contains(&&*domain);
    let entries = tools["network"]["requestRules"].as_array_mut().unwrap().iter_mut();
    let entries = entries.filter(|e| e["domains"].as_array().unwrap().iter().any(is_domain));
    assert!(entries.map(change).filter(|&changed| changed).count() > 0);
}
