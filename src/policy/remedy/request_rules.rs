//! Remedies that change an entry of `network.requestRules`.

use std::sync::Arc;

use super::model::{Edit, Place, PolicyChange, Remedy};
use super::pattern;
use crate::policy::authorize::Facts;
use crate::policy::model::detail::Detail;
use crate::policy::model::request_rule::RequestRule;
use crate::policy::model::rights::Rights;
use crate::policy::model::rule::Rule;
use crate::policy::model::target::{Host, Target};
use crate::policy::model::verdict::Denial;

/// A remedy is also sent in a header, so a longer entry is left to `GET /policy`.
const MAX_QUOTED_ENTRY: usize = 400;

const WEB_PORTS: [u16; 2] = [80, 443];

impl Rights {
    pub(super) fn change_request_rule(&self, denial: &Denial, facts: &Facts<'_>) -> Option<Edit> {
        let (layer, domain) = (denial.layer?, denial.rule.clone()?);
        let mut entries = self.request_rules(facts.target).map(|(_, entry)| entry);
        let change = match denial.detail? {
            Detail::NoAllowRuleMatched | Detail::AmbiguousPath => {
                PolicyChange::AllowRequest { domain, pattern: pattern::allowing(facts.request?)? }
            }
            Detail::DenyRuleMatched => {
                PolicyChange::RemoveDenyPattern { domain, pattern: denial.request_rule.clone()? }
            }
            Detail::UnreadableRequests => {
                let first = self.request_rules(facts.target).next()?.1;
                self.narrow(first, domain, facts.target)?
            }
            _ => return None,
        };
        let of_token = self.effective.token_tools.as_ref().and_then(|t| t.request_rules.as_ref());
        let is_in_token = of_token.is_some_and(|of_token| {
            let refusing = entries.find(|entry| facts.request.is_none_or(|r| entry.refuses(r)));
            refusing.is_some_and(|entry| of_token.iter().any(|own| std::ptr::eq(own, entry)))
        });
        let place = if is_in_token { Place::Token } else { Place::Layer(layer) };
        Some(Edit { place, change, would_replace: false })
    }

    pub(super) fn unmet_conditions(&self, denial: &Denial, target: &Target) -> Option<Remedy> {
        let text = denial.request_rule.as_ref()?;
        let mut patterns =
            self.request_rules(target).flat_map(|(_, rule)| rule.allow.iter().flatten());
        let entry =
            patterns.find(|pattern| Arc::ptr_eq(&pattern.text, text))?.to_json().to_string();
        (entry.len() <= MAX_QUOTED_ENTRY).then_some(Remedy::MeetConditions(entry))
    }

    /// No remedy takes the rules off a web port, or off a port that they were written for.
    fn narrow(&self, entry: &RequestRule, domain: Rule, target: &Target) -> Option<PolicyChange> {
        let port = target.port();
        if WEB_PORTS.contains(&port) || domain.port().is_some() || domain == Rule::ANY {
            return None;
        }
        let mut kept: Vec<_> = self.effective.ports.items().chain(&WEB_PORTS).copied().collect();
        kept.extend(self.named_ports(target.host()));
        kept.retain(|&kept| kept != port);
        kept.sort_unstable();
        kept.dedup();
        let narrowed = kept.into_iter().map(|port| domain.on_port(port)).collect();
        let preset = entry.domains.entry_for(&domain).filter(|text| *text != domain.to_string());
        Some(PolicyChange::NarrowRequestRule { domain, narrowed, preset })
    }

    /// The ports on which an allow rule lets this credential reach `host`.
    fn named_ports(&self, host: &Host) -> Vec<u16> {
        let mut ports = Vec::new();
        for (_, set) in self.lists().flat_map(|list| &list.parts) {
            set.visit(host, &mut |rule| ports.extend(rule.port()));
        }
        ports.retain(|&port| {
            let target = Target::new(host.clone(), port);
            self.own_lists().all(|set| set.find(&target).is_some())
        });
        ports
    }
}
