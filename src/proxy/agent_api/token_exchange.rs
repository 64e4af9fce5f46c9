//! `POST /token`: exchanges an identity token for one of Egret's own, which can outlive it.

use std::sync::Arc;

use http::StatusCode;
use serde::Deserialize;
use serde_json::Value;

use super::error::AgentApiError;
use super::sessions::{Sessions, read_body, unavailable};
use crate::config::parse_duration;
use crate::flow_control::IncomingBody;
use crate::identity::{CredentialKey, TokenSecret, Workload};
use crate::proxy::exchange::Exchange;
use crate::store::{JobRestrictions, Token};
use crate::sys::clock;

/// The live tokens of one `oidc` credential. A workload can obtain any number of identity tokens.
const MAX_LIVE: u64 = 10_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ExchangeRequest {
    ttl: Option<String>,
}

pub(super) async fn create(
    sessions: &Sessions,
    exchange: &Arc<Exchange>,
    body: IncomingBody,
) -> Result<Value, AgentApiError> {
    let (body, caller) = (read_body(exchange, body).await?, exchange.caller());
    let CredentialKey::Workload(workload) = &caller.key else {
        let error = "only an OIDC identity token can be exchanged";
        return Err(AgentApiError(StatusCode::FORBIDDEN, error.into()));
    };
    let secret = TokenSecret::generate().map_err(|_| unavailable("randomness"))?;
    let token = new_token(&body, workload, &secret)
        .map_err(|error| AgentApiError(StatusCode::BAD_REQUEST, error))?;
    let stored = token.clone();
    let added = sessions
        .control
        .with_store(Some(&caller.agent), move |store| store.add_exchanged_token(&stored, MAX_LIVE));
    if !added.await.map_err(|_| unavailable("the store"))? {
        let error = format!("{MAX_LIVE} exchanged tokens are live already: wait for one to expire");
        return Err(AgentApiError(StatusCode::TOO_MANY_REQUESTS, error));
    }
    sessions.hand_over(exchange, "create", &token, &secret).await
}

fn new_token(body: &[u8], workload: &Workload, secret: &TokenSecret) -> Result<Token, String> {
    let request = match body.trim_ascii() {
        [] => ExchangeRequest::default(),
        body => serde_json::from_slice(body)
            .map_err(|error| format!(r#"{error}: send nothing, or JSON like {{"ttl": "30m"}}"#))?,
    };
    let ttl = request.ttl.as_deref().map(parse_duration).transpose();
    let ttl = ttl.map_err(|error| format!("ttl: {error}"))?.unwrap_or(workload.max_ttl);
    if ttl > workload.max_ttl {
        return Err(format!("ttl: the credential's maxTtl is {}s", workload.max_ttl.as_secs()));
    }
    let fingerprint = workload.fingerprint.to_string();
    Ok(Token {
        labels: workload.labels.clone(),
        expires: Some(clock::after(ttl)),
        api_key: Some(format!("oidc:{}", fingerprint.get(..12).unwrap_or_default())),
        job: JobRestrictions { oidc: Some(fingerprint), ..JobRestrictions::default() },
        ..Token::new("tok", secret.digest(), &workload.agent)
    })
}
