//! Everything that a snapshot is built from, except the store.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::static_credentials::StaticCredential;
use crate::config::Policy;
use crate::policy::Floor;
use crate::secrets::Vault;
use crate::store::Token;

pub(crate) struct SnapshotInputs {
    pub policy: Arc<Policy>,
    /// The deployment files as they are now, if they have changed and the policy no longer loads.
    pub raised_floor: Option<Floor>,
    /// The credentials and the secrets that the policy refers to.
    pub credentials: Vec<StaticCredential>,
    pub vault: Arc<Vault>,
    /// Tokens that are valid only in this process.
    pub local_tokens: Vec<Token>,
    /// Where this process listens.
    pub bound: Vec<SocketAddr>,
    pub local_addresses: Vec<IpAddr>,
}
