//! Loads policy files into validated values, and reports each error with its position.
//!
//! A file is parsed by [`syntax`] and validated against [`schema`], which lists each key once.
//! The readers in [`sections`] then have only values left to check. [`load`] runs these steps.
//!
//! Each module imports only from modules earlier in this order: `syntax`, `schema`, `presets`,
//! `openclaw`, `model`, `sections`, `floor`, `policy`, `load`, `state_paths`, `effective`, `exposure`,
//! `migrate`.

mod effective;
mod exposure;
mod floor;
mod load;
mod migrate;
mod model;
mod openclaw;
mod policy;
mod presets;
mod schema;
mod sections;
mod state_paths;
mod syntax;

pub(crate) use effective::{Effective, effective_settings};
#[cfg(target_os = "linux")]
pub(crate) use floor::FLOOR_PLACEHOLDER;
pub(crate) use load::PolicyPaths;
pub(crate) use migrate::migrate_v1;
pub(crate) use model::credential_source::CredentialSource;
pub(crate) use model::oidc::{OidcCredential, parse_issuer_url};
pub(crate) use model::secret::{SecretConfig, ValueSource};
pub(crate) use openclaw::{AgentListKey, OpenClawInstallation, ProviderServer};
pub use policy::Policy;
pub(crate) use presets::{Preset, Presets};
pub(crate) use schema::json_schema::json_schema;
pub(crate) use sections::agents::Layers;
pub use sections::agents::LookupError;
pub(crate) use sections::agents_listen::AgentPort;
pub(crate) use sections::audit::{AuditSettings, Durability, Retention};
pub(crate) use sections::audit_export::ExportSettings;
pub(crate) use sections::proxy::{ProxyLimits, Timeouts};
pub(crate) use sections::proxy_api::ApiConfig;
pub(crate) use sections::proxy_memory::MemoryLimits;
pub(crate) use sections::proxy_notify::{NotifyConfig, NotifyEvent, ReceiverConfig};
pub(crate) use sections::proxy_tls::TlsListenerConfig;
pub(crate) use sections::proxy_upstream::ParentProxyConfig;
pub(crate) use sections::settings::Settings;
pub(crate) use sections::tls::TlsSettings;
pub(crate) use state_paths::{StatePaths, default_state_folder, user_policy_file};
pub(crate) use syntax::address::parse_listen_address;
pub use syntax::diagnostic::LoadError;
pub(crate) use syntax::label::check_label;
pub(crate) use syntax::proxy_url::ProxyUrl;
pub(crate) use syntax::units::{parse_duration, parse_size, parse_tool};
pub(crate) use syntax::webhook_url::WebhookUrl;

#[cfg(test)]
mod tests;
