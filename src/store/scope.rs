//! The part of the store that a process needs.

use super::Token;

#[derive(Clone, Debug)]
pub(crate) enum StateScope {
    All,
    /// One agent's grants, suspension and approvals. The only tokens are those of the sub-agents
    /// under `root`.
    Agent {
        agent: String,
        root: Option<String>,
    },
    /// Every agent's grants, suspension and approvals, for a launch that acts for other agents. The
    /// only tokens are those under `root`.
    Actor {
        root: String,
    },
}

impl StateScope {
    pub(crate) fn agent(&self) -> Option<&str> {
        match self {
            Self::All | Self::Actor { .. } => None,
            Self::Agent { agent, .. } => Some(agent),
        }
    }

    pub(super) fn root(&self) -> Option<&String> {
        match self {
            Self::All => None,
            Self::Agent { root, .. } => root.as_ref(),
            Self::Actor { root } => Some(root),
        }
    }

    pub(super) fn has_token(&self, token: &Token) -> bool {
        matches!(self, Self::All)
            || token.delegation.as_ref().is_some_and(|child| Some(&child.root) == self.root())
    }
}
