//! Suggests the rules that would allow refused and reported requests.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::candidate::{Assessment, Candidate, ListLocation};
use super::downloads::SuggestedDownload;
use super::encoded::looks_encoded;
use super::page_requests::{PageHosts, PageRequests};
use super::recorded;
use super::recorded_rights::RecordedRights;
use super::service_additions::{AdditionResult, ServiceAdditions};
use super::skip_reason::SkipReason;
use crate::audit::read::Record;
use crate::config::{Policy, Preset};
use crate::policy::{DenyReason, Host, Layer, Pattern, Rights, Rule, Target};
use crate::store::Token;

/// More destinations than anyone would add to a policy by hand. Any beyond this are only counted.
const MAX_DESTINATIONS: usize = 10_000;

/// The maximum number of distinct addresses checked for one destination.
const MAX_ADDRESSES: usize = 256;

/// The maximum number of remedies shown for one destination.
const MAX_REMEDIES: usize = 10;

/// How many names must be directly under one domain before a wildcard is mentioned.
const MIN_NAMES_FOR_WILDCARD: usize = 4;

/// A custom preset with more rules than this is too broad to suggest, and is probably a block list.
const MAX_PRESET_RULES: usize = 100;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Suggestion {
    pub agent: String,
    pub additions: Vec<Addition>,
    pub services: ServiceAdditions,
    /// New services, for the agent's own `network.services`.
    pub downloads: Vec<SuggestedDownload>,
    /// The pages that needed the hosts in `additions` and `downloads`.
    pub pages: Vec<PageHosts>,
    /// Names that look like encoded data. No rule is suggested for them.
    pub flagged: Vec<SkippedTarget>,
    /// Destinations that no allow-list entry could, or should, allow.
    pub left_out: Vec<SkippedTarget>,
    /// The number of requests to destinations beyond [`MAX_DESTINATIONS`].
    pub unexamined: u64,
    /// The number of requests that the current policy already allows.
    pub allowed_by_now: u64,
}

/// Entries for one list of the agent, or of one of its sessions.
#[skip_serializing_none]
#[derive(Serialize)]
pub(crate) struct Addition {
    pub session: Option<String>,
    pub block: &'static str,
    pub list: &'static str,
    /// The layer has no such list yet, and without `extend` a new list would replace the inherited
    /// one.
    pub extend: bool,
    /// The inherited entries to repeat. Used instead of `extend` in a block where `extend` would
    /// also widen other lists.
    pub inherited: Vec<String>,
    pub rules: Vec<SuggestedRule>,
    /// Wildcards are only mentioned, never included in `rules`: no list of shared-hosting domains
    /// is complete, and the agent chose the names.
    pub wildcards: Vec<SuggestedRule>,
}

#[derive(Serialize)]
pub(crate) struct SuggestedRule {
    pub rule: String,
    pub requests: u64,
    /// The destinations that the rule is needed for.
    pub covers: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct SkippedTarget {
    pub target: String,
    pub requests: u64,
    pub why: SkipReason,
    /// The changes that would allow the requests, although the snippet cannot hold them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub remedies: BTreeSet<String>,
}

/// What the decisions about one destination add up to.
#[derive(Default)]
struct Evidence {
    requests: u64,
    addresses: BTreeSet<IpAddr>,
    remedies: BTreeSet<String>,
}

/// The rules missing from one list. Each names one destination, and is stored with its target and
/// request count.
#[derive(Default)]
struct MissingRules {
    rules_needed: BTreeMap<String, (Rule, Target, u64)>,
}

impl Suggestion {
    /// Whether there is nothing to add to the policy.
    pub(crate) fn is_empty(&self) -> bool {
        self.additions.is_empty() && self.services.0.is_empty() && self.downloads.is_empty()
    }

    /// `decisions` must belong to `agent`. Requests that `policy` already allows get no rule.
    pub(crate) fn from_decisions(
        policy: &Policy,
        tokens: &[Token],
        agent: &str,
        decisions: impl IntoIterator<Item = Record>,
    ) -> anyhow::Result<Self> {
        let mut credentials = RecordedRights::new(policy, tokens, agent)?;
        let mut suggestion = Self { agent: agent.to_owned(), ..Self::default() };
        let mut candidates = HashMap::<_, Evidence>::default();
        let mut skipped = [BTreeMap::<_, Evidence>::new(), BTreeMap::new()];
        let mut page_requests = PageRequests::default();
        for decision in decisions {
            page_requests.add(&decision);
            if recorded::deny_reason(&decision) == Some(DenyReason::OperationNotAllowed) {
                match (suggestion.services.add(&decision, &mut credentials), decision.target()) {
                    (AdditionResult::Added, _) => {}
                    (AdditionResult::AlreadyAllowed, _) => suggestion.allowed_by_now += 1,
                    (AdditionResult::NoSetting, Some(target))
                        if skipped[1].len() < MAX_DESTINATIONS =>
                    {
                        skipped[1]
                            .entry((target.to_string(), SkipReason::NoServiceSetting))
                            .or_default()
                            .requests += 1;
                    }
                    (AdditionResult::NoSetting | AdditionResult::TooMany, _) => {
                        suggestion.unexamined += 1
                    }
                }
                continue;
            }
            let Some(candidate) = Candidate::of(&decision, &mut credentials) else { continue };
            if candidates.len() >= MAX_DESTINATIONS && !candidates.contains_key(&candidate) {
                suggestion.unexamined += 1;
                continue;
            }
            let more = recorded::addresses(&decision, &candidate.target, policy);
            let remedy = candidate.request_remedy(&decision, &mut credentials);
            let Evidence { requests, addresses, remedies } =
                candidates.entry(candidate).or_default();
            if remedies.len() < MAX_REMEDIES {
                remedies.extend(remedy.map(|remedy| remedy.to_string()));
            }
            *requests += 1;
            if addresses.len() < MAX_ADDRESSES {
                addresses.extend(more);
            }
        }
        let mut missing_by_list = BTreeMap::<_, MissingRules>::new();
        let (mut suspect_domains, mut needed) = (HashSet::default(), BTreeMap::new());
        for (candidate, Evidence { requests, addresses, mut remedies }) in candidates {
            let assessment = candidate.assess(&Vec::from_iter(addresses), &mut credentials);
            let target = candidate.target.clone();
            let encoded = looks_encoded(&target.host().to_string());
            match (encoded, assessment) {
                (_, Assessment::AlreadyAllowed) => suggestion.allowed_by_now += requests,
                (_, Assessment::NeedsRule(..))
                    if page_requests.needs_only_linked_assets(&target) =>
                {
                    suggestion.allowed_by_now += requests;
                }
                (Some(why), _) | (None, Assessment::Skipped(why)) => {
                    if let Host::Name(name) = target.host() {
                        suspect_domains.extend(name.parents().map(str::to_owned));
                    }
                    let kind = &mut skipped[usize::from(encoded.is_none())];
                    let total = kind.entry((target.to_string(), why)).or_default();
                    total.requests += requests;
                    if encoded.is_none() {
                        let remedy = candidate.host_remedy(why, &mut credentials);
                        remedies.extend(remedy.map(|remedy| remedy.to_string()));
                        total.remedies.append(&mut remedies);
                    }
                }
                (None, Assessment::NeedsRule(location, rule)) => {
                    needed.insert(rule.to_string(), target.clone());
                    if let Some(query) = page_requests.download_parameters(&target)
                        && candidate.has_agents_services()
                        && suggestion.add_download(
                            policy,
                            SuggestedDownload::new(&target, &rule, query.clone(), requests),
                        )
                    {
                        continue;
                    }
                    let rules_needed =
                        &mut missing_by_list.entry(location).or_default().rules_needed;
                    rules_needed.entry(rule.to_string()).or_insert((rule, target, 0)).2 += requests;
                }
            }
        }
        for (ListLocation { session, block, list, extend, inherited }, mut missing) in
            missing_by_list
        {
            let mut rules = missing.take_presets(policy, &credentials.agent_rights);
            let wildcards = missing.wildcards(policy, &suspect_domains);
            rules.extend(missing.rules_needed.into_iter().map(|(rule, (.., requests))| {
                SuggestedRule { covers: vec![rule.clone()], rule, requests }
            }));
            let addition = Addition { session, block, list, extend, inherited, rules, wildcards };
            suggestion.additions.push(addition);
        }
        suggestion.pages = page_requests.group(&needed);
        suggestion.list_downloads(&credentials.agent_rights);
        [suggestion.flagged, suggestion.left_out] = skipped.map(|kind| {
            let each = kind.into_iter();
            let skipped = each.map(|((target, why), Evidence { requests, remedies, .. })| {
                let remedies = remedies.into_iter().take(MAX_REMEDIES).collect();
                SkippedTarget { target, requests, why, remedies }
            });
            skipped.collect()
        });
        Ok(suggestion)
    }

    /// Returns `false` if the service's name is taken.
    fn add_download(&mut self, policy: &Policy, download: SuggestedDownload) -> bool {
        let is_free = !policy.layers.definitions.services.contains_key(&*download.name)
            && self.downloads.iter().all(|other| other.name != download.name);
        self.downloads.extend(is_free.then_some(download));
        is_free
    }

    /// Adds the new services to the agent's list.
    fn list_downloads(&mut self, rights: &Rights) {
        self.downloads.sort_by(|one, other| one.name.cmp(&other.name));
        let rules =
            self.downloads.iter().map(|SuggestedDownload { name, domain, requests, .. }| {
                SuggestedRule {
                    rule: name.clone(),
                    requests: *requests,
                    covers: vec![domain.clone()],
                }
            });
        let services = &rights.effective.services;
        let inherited = services
            .items()
            .filter(|_| services.layer() < Layer::Agent)
            .map(|own| own.name.to_string());
        let addition = Addition {
            session: None,
            block: "network",
            list: "services",
            extend: false,
            inherited: inherited.collect(),
            rules: rules.collect(),
            wildcards: Vec::new(),
        };
        if !addition.rules.is_empty() {
            self.additions.insert(0, addition);
        }
    }
}

impl MissingRules {
    fn take_presets(&mut self, policy: &Policy, rights: &Rights) -> Vec<SuggestedRule> {
        let definitions = &policy.layers.definitions;
        let denied: HashSet<_> =
            rights.effective.denied.parts.iter().flat_map(|(_, s)| s.entries()).collect();
        let presets = definitions.presets.iter().filter(|preset| {
            let entry = format!("preset:{}", preset.name);
            preset.rules.rules().nth(MAX_PRESET_RULES).is_none()
                && !denied.contains(&entry)
                && preset.rules.rules().all(|rule| definitions.is_narrow(rule))
        });
        let presets: Vec<_> = presets.collect();
        let mut rules = Vec::new();
        while let Some((preset, covered)) = self.best_preset(&presets) {
            rules.push(self.take(format!("preset:{}", preset.name), covered));
        }
        rules
    }

    /// No wildcard is proposed for one of `suspect_domains`, which are the parent domains of
    /// skipped targets, or for a domain under another proposed wildcard.
    fn wildcards(&self, policy: &Policy, suspect_domains: &HashSet<String>) -> Vec<SuggestedRule> {
        let mut siblings = HashMap::<_, usize>::default();
        for (rule, ..) in self.rules_needed.values() {
            if let Some(parent) =
                parents(rule).next().filter(|parent| !suspect_domains.contains(*parent))
            {
                *siblings.entry((parent, rule.port())).or_default() += 1;
            }
        }
        let format_wildcard = |domain, port: Option<u16>| {
            format!("*.{domain}{}", port.map(|port| format!(":{port}")).unwrap_or_default())
        };
        let is_narrow =
            |text: String| text.parse().is_ok_and(|r| policy.layers.definitions.is_narrow(&r));
        siblings.retain(|&(domain, port), count| {
            *count >= MIN_NAMES_FOR_WILDCARD
                && domain.contains('.')
                && is_narrow(format_wildcard(domain, port))
        });
        let mut wildcards = BTreeMap::<_, (u64, Vec<_>)>::new();
        for (key, (rule, _, requests)) in &self.rules_needed {
            let above =
                parents(rule).filter(|&parent| siblings.contains_key(&(parent, rule.port())));
            if let Some(widest) = above.last() {
                let (total, covers) =
                    wildcards.entry(format_wildcard(widest, rule.port())).or_default();
                *total += requests;
                covers.push(key.clone());
            }
        }
        let each = wildcards.into_iter();
        each.map(|(rule, (requests, covers))| SuggestedRule { rule, requests, covers }).collect()
    }

    /// Returns the preset that covers the most missing rules. A preset qualifies if it covers
    /// several, or if at least half of its rules are needed.
    fn best_preset<'a>(&self, presets: &[&'a Preset]) -> Option<(&'a Preset, BTreeSet<String>)> {
        let matches = presets.iter().map(|&preset| {
            let covered = self.rules_needed.iter().filter(|(_, (rule, target, _))| {
                let found = preset.rules.find(target);
                found.is_some_and(|found| rule.port().is_none() || found.port().is_some())
            });
            let covered: BTreeSet<_> = covered.map(|(key, _)| key.clone()).collect();
            (preset, covered, preset.rules.rules().count())
        });
        let fitting = matches
            .filter(|(_, covered, size)| covered.len() >= 2 || covered.len() == 1 && *size <= 2);
        let best =
            fitting.max_by_key(|(_, covered, size)| (covered.len(), std::cmp::Reverse(*size)));
        best.map(|(preset, covered, _)| (preset, covered))
    }

    fn take(&mut self, rule: String, covered: BTreeSet<String>) -> SuggestedRule {
        let rules_needed = covered.iter().filter_map(|key| self.rules_needed.remove(key));
        let requests = rules_needed.map(|(.., requests)| requests).sum();
        SuggestedRule { rule, requests, covers: covered.into_iter().collect() }
    }
}

/// The parent domains of the name in `rule`, nearest first.
fn parents(rule: &Rule) -> impl Iterator<Item = &str> {
    let name = if let Pattern::Exact(name) = rule.pattern() { Some(name) } else { None };
    name.into_iter().flat_map(|name| name.parents())
}
