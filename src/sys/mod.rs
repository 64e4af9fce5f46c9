//! Operating system interfaces, and utilities that are independent of policies and proxies.

pub(crate) mod cert_verifier;
pub(crate) mod clock;
pub(crate) mod descriptors;
pub(crate) mod diagnostics;
pub(crate) mod digest;
pub(crate) mod expiring_map;
pub(crate) mod files;
pub(crate) mod host_command;
pub(crate) mod interfaces;
#[cfg(unix)]
pub(crate) mod keyboard;
pub(crate) mod memory;
pub(crate) mod pki;
pub(crate) mod priority;
pub(crate) mod program;
pub(crate) mod resolved_path;
pub(crate) mod signals;
pub(crate) mod text;
