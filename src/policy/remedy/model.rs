//! Remedies as values.

use std::sync::Arc;

use crate::policy::model::layer_config::Tool;
use crate::policy::model::layered::Layer;
use crate::policy::model::rule::Rule;

/// Its `Display` is a sentence in printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// The operator makes all of these edits.
    Edit(Vec<Edit>),
    /// The client meets the conditions of this `allow` entry, which is in JSON.
    MeetConditions(String),
    /// The operator merges these settings into the service.
    AddToService(Arc<str>, serde_json::Value),
    /// The client sends arguments that meet these conditions, which are in JSON.
    MeetArguments { conditions: String, key: String },
    /// This rule is added to the list of the sub-agent, and of any sub-agent above it.
    Delegate(Rule),
    /// The client calls the agent API with plain HTTP on port 80.
    UseAgentApiUrl,
    /// The client uses a credential that is not bound to the `filesystem` tool.
    UseNetworkCredential,
}

/// One change to a policy, and where to make it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Edit {
    pub place: Place,
    pub change: PolicyChange,
    /// The place does not have the list yet, and a new list would replace inherited entries.
    pub would_replace: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// A layer of the policy file, or the deployment file.
    Layer(Layer),
    /// The token's own `tools`. A token cannot change, so the operator creates a new one.
    Token,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PolicyChange {
    EnableTool(Tool),
    AddRule(RuleList, Rule),
    /// Removes this entry, which is a rule or a preset, from `deniedDomains`.
    RemoveDenied(String),
    /// Adds `pattern` to the `allow` list of the `requestRules` entries for `domain`.
    AllowRequest {
        domain: Rule,
        pattern: String,
    },
    /// Removes `pattern` from the `deny` list of the `requestRules` entries for `domain`.
    RemoveDenyPattern {
        domain: Rule,
        pattern: Arc<str>,
    },
    /// Replaces `domain` in `requestRules` with rules that leave out the target's port. `preset` is
    /// the entry that holds `domain`, if the list does not name `domain` itself.
    NarrowRequestRule {
        domain: Rule,
        narrowed: Vec<Rule>,
        preset: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuleList {
    AllowedDomains(Tool),
    ServiceDomains,
    AllowPrivate,
}

impl Edit {
    /// Drops what a client is not told: a preset's name, and whether `allowPrivate` has entries.
    pub(super) fn redact(&mut self) {
        match &mut self.change {
            PolicyChange::AddRule(RuleList::AllowPrivate, _) => self.would_replace = false,
            PolicyChange::NarrowRequestRule { preset, .. } => *preset = None,
            _ => {}
        }
    }
}

impl RuleList {
    /// The block of `tools` that holds the list, and the list's key in that block.
    pub(crate) fn keys(self) -> (&'static str, &'static str) {
        match self {
            Self::AllowedDomains(tool) => (tool.into(), "allowedDomains"),
            Self::ServiceDomains => ("network", "serviceDomains"),
            Self::AllowPrivate => ("network", "allowPrivate"),
        }
    }
}
