//! TLS with clients, on the proxy's own listener and in intercepted tunnels, and the CA that signs
//! the certificates for intercepted hosts.

mod authority;
mod ca_files;
mod framed;
mod leaf_cache;
mod listener;
mod server_configs;
mod transport;

pub(crate) use authority::CertificateAuthority;
pub(crate) use ca_files::CaFiles;
pub(crate) use framed::{FrameKind, read_frame};
pub(crate) use leaf_cache::LeafCache;
pub(crate) use listener::{ClientCertificate, ListenerTls};
pub(crate) use server_configs::ServerConfigs;
pub(crate) use transport::MaybeTls;
