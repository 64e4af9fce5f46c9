//! One way in which data can leave an agent.

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct WayOut {
    pub class: Class,
    pub kind: &'static str,
    pub target: String,
    /// The agent whose way this is, if that is one in `actsFor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
    /// The setting that would close the way.
    pub fix: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Class {
    /// The way is not known to be narrow.
    Open,
    /// The way leads only to the operator's own account, or carries only the choice of what to download.
    Narrow,
}

impl Class {
    pub(crate) fn way(
        self,
        kind: &'static str,
        target: impl ToString,
        fix: impl ToString,
    ) -> WayOut {
        WayOut {
            class: self,
            kind,
            target: target.to_string(),
            through: None,
            fix: fix.to_string(),
        }
    }
}
