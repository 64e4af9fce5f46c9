//! The agents whose records and state somebody may see.

use std::sync::Arc;

use crate::policy::TextGlob;

/// By default, every agent.
#[derive(Clone, Debug, Default)]
pub(crate) struct AgentScope(Option<Arc<[TextGlob]>>);

impl AgentScope {
    pub(crate) fn new(globs: &[String]) -> Self {
        let globs: Arc<[_]> = globs.iter().map(|glob| TextGlob::new(glob)).collect();
        Self(Some(globs).filter(|globs| !globs.iter().any(TextGlob::matches_everything)))
    }

    pub(crate) fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    pub(crate) fn has(&self, agent: &str) -> bool {
        self.0.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.matches(agent)))
    }

    /// What concerns no agent, such as a reload, is only for those who may see every agent.
    pub(crate) fn covers(&self, agent: Option<&str>) -> bool {
        agent.map_or(self.is_everything(), |agent| self.has(agent))
    }

    /// The agents' names, if no glob has a wildcard.
    pub(super) fn names(&self) -> Option<Vec<&str>> {
        let names = self.0.as_ref()?.iter().map(TextGlob::as_str);
        names.map(|name| Some(name).filter(|name| !name.contains('*'))).collect()
    }
}
