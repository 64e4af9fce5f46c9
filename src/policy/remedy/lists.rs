//! Remedies that change the enabled tools or a domain list.

use std::sync::Arc;

use super::model::{Edit, Place, PolicyChange, RuleList};
use crate::policy::model::effective::EffectivePolicy;
use crate::policy::model::layer_config::{LayerConfig, Tool};
use crate::policy::model::layered::{Layer, LayeredList};
use crate::policy::model::rights::Rights;
use crate::policy::model::rule::Rule;
use crate::policy::model::rule_set::RuleSet;
use crate::policy::model::target::Target;
use crate::policy::model::verdict::Denial;

impl Rights {
    /// The list that takes a new allow rule. A tool with no list reaches any name, which a first
    /// entry in that list would end, so such a tool is passed over.
    pub(crate) fn list_to_extend(&self) -> Option<RuleList> {
        let has_list = |&tool: &Tool| self.effective.domains(tool).is_some_and(LayeredList::is_set);
        self.network_tools().find(has_list).map(RuleList::AllowedDomains)
    }

    pub(super) fn list_host(&self, rule: Rule, denial: &Denial) -> Option<Vec<Edit>> {
        let (list, rules) = match (self.list_to_extend(), self.tool) {
            (Some(list), _) => (list, vec![rule]),
            (None, None) => (RuleList::ServiceDomains, vec![rule]),
            (None, Some(bound)) => (RuleList::AllowedDomains(bound), vec![Rule::ANY, rule]),
        };
        let edits = rules.into_iter().map(|rule| self.add_rule(list, rule, denial));
        self.keeping_web_valid(edits.collect::<Option<_>>()?, denial)
    }

    /// A tool is never enabled without a list, since the tool could then reach any name.
    pub(super) fn enable_network(
        &self,
        rule: Rule,
        denial: &Denial,
        target: &Target,
    ) -> Option<Vec<Edit>> {
        let edits = match (self.idle_tool_for(target), self.tool) {
            (Some(idle), _) => vec![self.enable_tool(idle)],
            (None, None) => vec![self.add_rule(RuleList::ServiceDomains, rule, denial)?],
            (None, Some(bound)) => {
                let listing = self.add_rule(RuleList::AllowedDomains(bound), rule, denial)?;
                let enabling = (!self.effective.has_tool(bound)).then(|| self.enable_tool(bound));
                [listing].into_iter().chain(enabling).collect()
            }
        };
        self.keeping_web_valid(edits, denial)
    }

    /// A browser list is an error while `web` is enabled with no list, so `web` gets `*` with it.
    fn keeping_web_valid(&self, mut edits: Vec<Edit>, denial: &Denial) -> Option<Vec<Edit>> {
        let is_web_unlisted = self.effective.domains(Tool::Web).is_some_and(|list| !list.is_set());
        if self.tool == Some(Tool::Browser) && is_web_unlisted {
            edits.push(self.add_rule(RuleList::AllowedDomains(Tool::Web), Rule::ANY, denial)?);
        }
        Some(edits)
    }

    fn enable_tool(&self, tool: Tool) -> Edit {
        let (tools, change) = (&self.effective.tools, PolicyChange::EnableTool(tool));
        if self.effective.token_tools.as_ref().is_some_and(|token| token.allowed.is_some()) {
            return Edit { place: Place::Token, change, would_replace: false };
        }
        let layer = tools.layer().max(Layer::Agent);
        let would_replace = tools.layer() != layer && tools.items().next().is_some();
        Edit { place: Place::Layer(layer), change, would_replace }
    }

    /// The rule goes in the highest place that sets the list or that caused the denial. That is
    /// never lower than the agent, so the rule widens no other agent.
    pub(super) fn add_rule(&self, list: RuleList, rule: Rule, denial: &Denial) -> Option<Edit> {
        let effective = &self.effective;
        let current = effective.rule_list(list)?;
        let is_narrowed = denial.layer == Some(Layer::Session)
            || current.parts.iter().any(|(layer, _)| *layer == Layer::Session);
        let in_layer = |layer| (Place::Layer(layer), effective.is_written_in(layer, list));
        let (place, is_written) = match &effective.token_tools {
            Some(_) if effective.is_written_in_token(list) => (Place::Token, true),
            // The token's session need not be in the policy file, unless it sets this list.
            Some(_) if is_narrowed && !effective.is_written_in(Layer::Session, list) => {
                (Place::Token, false)
            }
            _ if is_narrowed => in_layer(Layer::Session),
            _ => in_layer(Layer::Agent),
        };
        let has_entries = current.parts.iter().any(|(_, set)| set.rules().next().is_some());
        let would_replace = has_entries && !is_written;
        Some(Edit { place, change: PolicyChange::AddRule(list, rule), would_replace })
    }

    pub(super) fn remove_denied(&self, denial: &Denial) -> Option<Edit> {
        let (layer, rule) = (denial.layer?, denial.rule.as_ref()?);
        let mut parts = self.effective.denied.parts.iter().filter(|(own, _)| *own == layer);
        let (set, entry) = parts.find_map(|(_, set)| Some((set, set.entry_for(rule)?)))?;
        let of_token = self.effective.token_tools.as_ref().and_then(|token| token.denied.as_ref());
        let is_in_token = of_token.is_some_and(|own| Arc::ptr_eq(own, set));
        let place = if is_in_token { Place::Token } else { Place::Layer(layer) };
        Some(Edit { place, change: PolicyChange::RemoveDenied(entry), would_replace: false })
    }
}

impl EffectivePolicy {
    pub(crate) fn rule_list(&self, list: RuleList) -> Option<&LayeredList<RuleSet>> {
        Some(match list {
            RuleList::AllowedDomains(Tool::Web) => &self.web,
            RuleList::AllowedDomains(Tool::Browser) => &self.browser,
            RuleList::AllowedDomains(Tool::Exec) => &self.exec,
            RuleList::AllowedDomains(Tool::Skills) => &self.skills,
            RuleList::AllowedDomains(Tool::Filesystem) => return None,
            RuleList::ServiceDomains => &self.service_domains,
            RuleList::AllowPrivate => &self.private,
        })
    }

    /// Whether `layer` itself has the key of `list`.
    pub(crate) fn is_written_in(&self, layer: Layer, list: RuleList) -> bool {
        // The browser's list begins with the parts of the web list.
        let is_from_web = |set: &Arc<RuleSet>| {
            list == RuleList::AllowedDomains(Tool::Browser)
                && self.web.parts.iter().any(|(_, web)| Arc::ptr_eq(web, set))
        };
        let mut parts = self.rule_list(list).into_iter().flat_map(|list| &list.parts);
        parts.any(|(own, set)| *own == layer && !is_from_web(set))
    }

    /// Whether the token's own `tools` have the key of `list`.
    pub(crate) fn is_written_in_token(&self, list: RuleList) -> bool {
        self.token_tools.as_ref().is_some_and(|token| sets_list(token, list))
    }
}

fn sets_list(tools: &LayerConfig, list: RuleList) -> bool {
    match list {
        RuleList::AllowedDomains(Tool::Web) => tools.web.is_some(),
        RuleList::AllowedDomains(Tool::Browser) => tools.browser.is_some(),
        RuleList::AllowedDomains(Tool::Exec) => tools.exec.is_some(),
        RuleList::AllowedDomains(Tool::Skills) => tools.skills.is_some(),
        RuleList::AllowedDomains(Tool::Filesystem) => false,
        RuleList::ServiceDomains => tools.service_domains.is_some(),
        RuleList::AllowPrivate => tools.private.is_some(),
    }
}
