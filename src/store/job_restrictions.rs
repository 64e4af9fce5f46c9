//! The list and the limits that a minted or exchanged token has of its own.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::policy::Limits;

/// Stands in the `tool` column of a token with [`JobRestrictions`]. A proxy of store format 1 would
/// ignore the restrictions, but it refuses a token whose tool it does not know.
pub(super) const RESTRICTED: &str = "(restricted)";

/// What binds a token and its sub-agents, on top of all that binds their agent.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JobRestrictions {
    pub domains: Option<Vec<String>>,
    pub limits: Option<Box<Limits>>,
    /// The fingerprint of an `oidc` credential that the agent must still have.
    pub oidc: Option<String>,
}
