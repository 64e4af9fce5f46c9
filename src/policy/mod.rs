//! Who may go where. Nothing in this folder does I/O, reads a clock, shares state or logs.
//!
//! [`model`] holds the values. The [`LayerConfig`]s of a policy merge into an [`EffectivePolicy`],
//! and [`Rights`] adds what belongs to one credential. [`check`] has one file for each check, and
//! [`Rights::authorize`] runs the checks in order. [`remedy`] finds the change that would lift a
//! denial.

mod authorize;
mod check;
mod exposure;
mod model;
mod remedy;

pub(crate) use authorize::{Allow, AssetHandling, Facts, Obligations, OngoingObligations};
pub(crate) use check::address::Permit;
pub(crate) use check::host::{AGENT_API_HOST, AllowedName, Approval};
pub(crate) use check::service::dispatch::ServiceUse;
pub(crate) use exposure::{Class, Exposure};
pub(crate) use model::browsing::BrowsingConfig;
pub(crate) use model::conditions::{
    Conditions, JsonCondition, OperationType, Scalar, ValuePattern,
};
pub(crate) use model::detail::Detail;
pub(crate) use model::effective::EffectivePolicy;
pub(crate) use model::glob::TextGlob;
pub(crate) use model::inspection::{Inspected, Inspection};
pub(crate) use model::layer_config::{
    Floor, LayerConfig, Limits, Mode, SandboxLevel, Tool, WorkspaceAccess,
};
pub(crate) use model::layered::{Layer, LayeredList, LayeredValue, ListEdit};
pub(crate) use model::path_pattern::PathPattern;
pub(crate) use model::protocol::Protocol;
pub(crate) use model::proxy_addresses::ProxyAddresses;
pub(crate) use model::request::{Overrides, RequestFacts};
pub(crate) use model::request_path::RequestPath;
pub(crate) use model::request_rule::{RequestPattern, RequestRule};
pub use model::rights::Rights;
pub(crate) use model::rule::{Pattern, Rule};
pub(crate) use model::rule_set::RuleSet;
pub(crate) use model::run::{Home, RunConfig, RunLimits, RunSettings};
pub(crate) use model::scheme::Scheme;
pub(crate) use model::secret::{AwsScope, AwsSignature, PathSlot, Placement, SecretRule};
pub(crate) use model::service::definition::{Account, DownloadService, Service, ServiceKind};
pub(crate) use model::service::git::{
    Access, GitService, Github, RefUpdate, Repository, RepositoryRule, WriteKind,
};
pub(crate) use model::service::mcp::{McpFeature, McpMethod, McpRule, McpService};
pub(crate) use model::service::model::{ModelService, TokenLimits, Vendor, provider_tool_kind};
pub(crate) use model::service::operation::{McpSubject, ModelCall, ModelUse, Operation};
pub(crate) use model::service::request::{
    Inference, Link, ReplyFormat, ServiceDenial, ServiceRequest,
};
pub(crate) use model::service::url::ServiceUrl;
pub(crate) use model::target::{Host, Name};
pub use model::target::{Target, TargetError};
pub use model::verdict::Verdict;
pub(crate) use model::verdict::{AllowReason, Denial, DenyReason, HostMatch};
pub(crate) use remedy::{Ascii, Remedy, RuleList};
#[cfg(test)]
pub(crate) use remedy::{Edit, Place, PolicyChange};
