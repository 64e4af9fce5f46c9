//! Types that several sections share: named definitions, and the sources of credentials.

pub(super) mod credential_source;
pub(super) mod definitions;
pub(in crate::config) mod oidc;
pub(super) mod secret;
pub(super) mod suffixes;
