//! A token as the command line and the API show it.

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::policy::Limits;
use crate::store::{Labels, Token};

#[skip_serializing_none]
/// Only the answer to its creation has a token's `token` and `proxyUrl`.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Token)]
pub(crate) struct TokenView<'a> {
    pub id: &'a str,
    pub token: Option<&'a str>,
    pub agent: &'a str,
    pub proxy_url: Option<&'a str>,
    pub session: Option<&'a str>,
    pub tool: Option<&'a str>,
    pub tools: Option<&'a str>,
    pub parent: Option<&'a str>,
    pub actor: Option<&'a str>,
    pub name: Option<&'a str>,
    pub labels: Option<&'a Labels>,
    pub allowed_domains: Option<&'a [String]>,
    #[schema(value_type = Option<Object>)]
    pub limits: Option<&'a Limits>,
    /// The id of the API key that minted the token.
    pub api_key: Option<&'a str>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
}

impl<'a> From<&'a Token> for TokenView<'a> {
    fn from(token: &'a Token) -> Self {
        let delegation = token.delegation.as_ref();
        Self {
            id: &token.id,
            token: None,
            agent: &token.agent,
            proxy_url: None,
            session: token.session.as_deref(),
            tool: token.tool.as_deref(),
            tools: token.tools.as_deref(),
            parent: delegation.map(|delegation| delegation.parent.as_str()),
            actor: delegation.and_then(|delegation| delegation.actor.as_deref()),
            name: delegation.and_then(|delegation| delegation.name.as_deref()),
            labels: token.labels.if_any(),
            allowed_domains: token.job.domains.as_deref(),
            limits: token.job.limits.as_deref(),
            api_key: token.api_key.as_deref(),
            created: token.created,
            expires: token.expires,
            revoked: token.revoked,
        }
    }
}
