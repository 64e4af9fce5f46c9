//! Authentication. A [`Snapshot`] in memory maps a header, a port or a certificate to a [`Caller`].

mod builder;
mod caller;
mod compiled;
mod credentials;
mod header;
mod inputs;
mod invalid_token;
mod rights;
mod snapshot;
mod static_credentials;
mod token_secret;

pub(crate) use builder::{Applied, SnapshotBuilder};
pub(crate) use caller::{Caller, CredentialKey, Workload};
pub(crate) use header::PresentedCredentials;
pub(crate) use inputs::SnapshotInputs;
pub(crate) use invalid_token::InvalidToken;
pub(crate) use rights::RightsBuilder;
pub(crate) use snapshot::{AgentListener, AuthnError, ListenerAuth, Peer, PeerTls, Snapshot};
pub(crate) use static_credentials::{MissingFile, StaticCredential, read_credentials};
pub(crate) use token_secret::{TokenSecret, contains_token};
