//! Reads domain lists: parses rules, resolves preset references, and reports overly broad rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::secret::Secrets;
use super::suffixes::{Ownership, Suffixes};
use crate::config::presets::Presets;
use crate::config::syntax::diagnostic::Severity;
use crate::config::syntax::document::Node;
use crate::policy::{Floor, Pattern, Rule, RuleSet, Service};

/// What a list is used for, which determines the rules that are too broad for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::config) enum ListPurpose {
    Allow,
    Deny,
    AllowPrivate,
    /// The hosts that receive a secret.
    InjectSecret,
    /// A sub-agent's list, which can only narrow the rights of the delegating agent.
    Delegate,
    /// The hosts that are reached without the upstream proxy.
    Bypass,
}

impl ListPurpose {
    /// Whether a host gains anything by being in the list.
    fn widens_access(self) -> bool {
        match self {
            Self::Allow | Self::AllowPrivate | Self::InjectSecret | Self::Bypass => true,
            Self::Deny | Self::Delegate => false,
        }
    }
}

/// The definitions needed to read a rule under one policy, whether the rule comes from the policy
/// file or from elsewhere.
#[derive(Debug, Default)]
pub(crate) struct Definitions {
    pub floor: Floor,
    pub presets: Presets,
    /// This includes the keys of services, under names that no layer can cite.
    pub secrets: Secrets,
    pub services: BTreeMap<Arc<str>, Arc<Service>>,
    pub(in crate::config) suffixes: Suffixes,
    pub(in crate::config) allow_suffix_wildcards: bool,
}

#[derive(Default)]
struct Entries {
    rules: Vec<Rule>,
    presets: Vec<(String, Arc<RuleSet>)>,
}

impl Definitions {
    /// Reads a list in a file.
    pub(in crate::config) fn read_list(
        &self,
        node: Node<'_>,
        purpose: ListPurpose,
    ) -> Arc<RuleSet> {
        let mut entries = Entries::default();
        for item in node.items() {
            let Some(text) = item.text() else { continue };
            self.read_entry(text, purpose, &mut entries, &mut |severity, message| {
                item.report(severity, message);
            });
        }
        Arc::new(RuleSet::new(entries.rules, entries.presets))
    }

    /// Reads a list that must have at least one entry.
    pub(in crate::config) fn read_nonempty_list(
        &self,
        node: Node<'_>,
        purpose: ListPurpose,
    ) -> Arc<RuleSet> {
        if node.value.as_array().is_some_and(|list| list.elements.is_empty()) {
            node.error("name at least one domain");
        }
        self.read_list(node, purpose)
    }

    /// Reads the rule of a grant, and returns it with any warnings.
    pub(crate) fn read_grant(&self, text: &str) -> Result<(RuleSet, Vec<String>), String> {
        self.read_texts([text], ListPurpose::Allow)
    }

    /// Reads the list that an agent gives a sub-agent.
    pub(crate) fn read_delegated(&self, texts: &[String]) -> Result<RuleSet, String> {
        Ok(self.read_texts(texts.iter().map(String::as_str), ListPurpose::Delegate)?.0)
    }

    fn read_texts<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
        purpose: ListPurpose,
    ) -> Result<(RuleSet, Vec<String>), String> {
        let (mut entries, mut errors, mut warnings) = (Entries::default(), Vec::new(), Vec::new());
        for text in texts {
            self.read_entry(text, purpose, &mut entries, &mut |severity, message| match severity {
                Severity::Error => errors.push(message),
                Severity::Warning => warnings.push(message),
            });
        }
        match errors.into_iter().next() {
            Some(error) => Err(error),
            None => Ok((RuleSet::new(entries.rules, entries.presets), warnings)),
        }
    }

    fn read_entry(
        &self,
        text: &str,
        purpose: ListPurpose,
        entries: &mut Entries,
        report: &mut dyn FnMut(Severity, String),
    ) {
        match Presets::referenced_name(text).map(|name| self.presets.get(name)) {
            Some(Ok(preset)) if preset.is_block_list && purpose.widens_access() => {
                let message = format!(
                    "preset {:?} is a block list in hosts format: use it in deniedDomains. To allow \
                     its names, write them without the addresses",
                    preset.name
                );
                report(Severity::Error, message);
            }
            Some(Ok(preset)) => {
                let rules_to_check = match purpose {
                    ListPurpose::InjectSecret => preset.rules.rules(),
                    _ => Box::new(preset.broad_rules.iter()),
                };
                for (severity, message) in
                    rules_to_check.filter_map(|rule| self.check_breadth(rule, purpose))
                {
                    report(severity, format!("in preset {:?}, {message}", preset.name));
                }
                entries.presets.push((preset.name.clone(), Arc::clone(&preset.rules)));
            }
            Some(Err(message)) => report(Severity::Error, message),
            None => match text.parse() {
                Ok(rule) => {
                    if let Some((severity, message)) = self.check_breadth(&rule, purpose) {
                        report(severity, message);
                    }
                    entries.rules.push(rule);
                }
                Err(message) => report(Severity::Error, message),
            },
        }
    }

    /// Whether `rule` matches only one name, one address, or the names of one owner.
    pub(crate) fn is_narrow(&self, rule: &Rule) -> bool {
        match rule.pattern() {
            Pattern::Any => false,
            Pattern::Exact(_) => true,
            Pattern::Range(range) => range.prefix_len() == range.max_prefix_len(),
            Pattern::Subdomains(base) | Pattern::NameAndSubdomains(base) => {
                self.suffixes.ownership(base) == Ownership::OneOwner
            }
        }
    }

    /// Returns an error or a warning if `rule` is too broad for a list with this `purpose`.
    pub(in crate::config) fn check_breadth(
        &self,
        rule: &Rule,
        purpose: ListPurpose,
    ) -> Option<(Severity, String)> {
        let diagnostic = |severity, reason: &str| Some((severity, format!("\"{rule}\" {reason}")));
        match (purpose, rule.pattern()) {
            (ListPurpose::Allow | ListPurpose::AllowPrivate, _)
                if self.floor.require_allowed_domains && rule.is_unbounded() =>
            {
                diagnostic(
                    Severity::Error,
                    "matches everything, which the deployment's requireAllowedDomains forbids: \
                     list the hosts that are needed",
                )
            }
            (ListPurpose::InjectSecret, _) if !self.is_narrow(rule) => diagnostic(
                Severity::Error,
                "covers hosts of other owners, who would receive the secret: list the names",
            ),
            (ListPurpose::Allow, Pattern::Subdomains(base) | Pattern::NameAndSubdomains(base)) => {
                match self.suffixes.ownership(base) {
                    Ownership::PublicSuffix if !self.allow_suffix_wildcards => diagnostic(
                        Severity::Error,
                        "covers a public suffix, where anyone can register a name: list the \
                         domains, or set proxy.allowSuffixWildcards",
                    ),
                    Ownership::SharedHosting => diagnostic(
                        Severity::Warning,
                        "covers shared hosting, where anyone can get a name and receive data",
                    ),
                    Ownership::PublicSuffix | Ownership::OneOwner => None,
                }
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::presets::built_in;

    #[test]
    fn every_built_in_rule_parses_and_none_is_too_broad() {
        for rule in built_in::ALL.iter().flat_map(|preset| preset.rules) {
            assert_eq!(
                Definitions::default().check_breadth(&rule.parse().unwrap(), ListPurpose::Allow),
                None
            );
        }
    }
}
