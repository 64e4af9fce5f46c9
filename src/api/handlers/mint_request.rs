//! The body of `POST /v1/tokens`. No field of it can widen the agent's rights.

use std::time::Duration;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::error::{ApiError, ApiResult};
use crate::config::{Policy, parse_duration, parse_size};
use crate::identity::TokenSecret;
use crate::policy::Limits;
use crate::store::{JobRestrictions, Labels, Token};
use crate::sys::clock;

const DEFAULT_TTL: Duration = Duration::from_secs(60 * 60);

/// A job's first request compiles its list, in each process and after each change of its rights.
const MAX_RULES: usize = 256;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(in crate::api) struct MintRequest {
    pub agent: String,
    /// The token's lifetime. The default is an hour.
    #[schema(example = "30m")]
    ttl: Option<String>,
    labels: Option<Labels>,
    /// A request must match these rules as well as the agent's. An empty list allows no host.
    #[schema(max_items = 256, example = json!(["docs.example.org"]))]
    allowed_domains: Option<Vec<String>>,
    limits: Option<JobLimits>,
}

/// These count for the job and its sub-agents alone. The agent's own limits apply as well.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct JobLimits {
    requests_per_minute: Option<u64>,
    connections: Option<u64>,
    upload_bytes: Option<Size>,
    download_bytes: Option<Size>,
    /// The window of the byte budgets. By default, they never renew.
    #[schema(example = "1h")]
    per: Option<String>,
}

/// A number of bytes, or text such as `10MiB`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "a size must be a whole number of bytes, or text such as \"10MiB\"")]
enum Size {
    Bytes(u64),
    Text(String),
}

impl MintRequest {
    pub(super) fn into_token(self, policy: &Policy, secret: &TokenSecret) -> ApiResult<Token> {
        let Self { agent, ttl, labels, allowed_domains, limits } = self;
        let ttl =
            ttl.as_deref().map(parse_duration).transpose().map_err(ApiError::in_field("ttl"))?;
        if let Some(domains) = &allowed_domains {
            check_domains(domains, policy).map_err(ApiError::in_field("allowedDomains"))?;
        }
        let limits =
            limits.map(JobLimits::parse).transpose().map_err(ApiError::in_field("limits"))?;
        let limits = limits.filter(|own| *own != Limits::default()).map(Box::new);
        Ok(Token {
            labels: labels.unwrap_or_default(),
            expires: Some(clock::after(ttl.unwrap_or(DEFAULT_TTL))),
            job: JobRestrictions { domains: allowed_domains, limits, oidc: None },
            ..Token::new("tok", secret.digest(), &agent)
        })
    }
}

fn check_domains(domains: &[String], policy: &Policy) -> Result<(), String> {
    if domains.len() > MAX_RULES {
        return Err(format!("there are more than {MAX_RULES} rules"));
    }
    policy.layers.definitions.read_delegated(domains).map(drop)
}

impl JobLimits {
    fn parse(self) -> Result<Limits, String> {
        let limits = Limits {
            requests_per_minute: self.requests_per_minute,
            connections: self.connections,
            upload_bytes: self.upload_bytes.map(Size::parse).transpose()?,
            download_bytes: self.download_bytes.map(Size::parse).transpose()?,
            per: self.per.as_deref().map(parse_duration).transpose()?,
        };
        match limits.per {
            Some(_) if limits.budget_window().is_none() => {
                Err("per needs uploadBytes or downloadBytes".into())
            }
            Some(per) if per.subsec_nanos() > 0 => {
                Err("per must be a whole number of seconds".into())
            }
            _ => Ok(limits),
        }
    }
}

impl Size {
    fn parse(self) -> Result<u64, String> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::Text(text) => parse_size(&text),
        }
    }
}
