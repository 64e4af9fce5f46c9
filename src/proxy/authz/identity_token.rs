//! Authenticates a workload by the identity token that its CI system or its cluster gave it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::identity::{PresentedCredentials, Snapshot, Workload};
use crate::policy::Detail;
use crate::protocol::jwt::Jwt;
use crate::sys::digest::Digest;
use crate::upstream::IssuerKeys;

/// How far the issuer's clock may be ahead.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// Bounds the work for a token that names no key.
const MAX_TRIED_KEYS: usize = 8;

pub(super) async fn verify(
    issuer_keys: &IssuerKeys,
    snapshot: &Arc<Snapshot>,
    header: &[u8],
) -> Result<Workload, Detail> {
    let mut candidates: Vec<_> = snapshot.policy.oidc_credentials().collect();
    candidates.first().ok_or(Detail::UnknownSecret)?;
    let (user, secret) = PresentedCredentials::split(header).ok_or(Detail::UnknownSecret)?;
    let token = Jwt::parse(&secret).ok_or(Detail::UnknownSecret)?;
    let claims = &token.claims;
    candidates.retain(|(_, own)| claims["iss"] == *own.issuer);
    let (_, first) = candidates.first().ok_or(Detail::UnknownIssuer)?;
    let keys = issuer_keys.get(first, &token, snapshot).await.ok_or(Detail::IssuerUnavailable)?;
    let mut named = keys.iter().filter(|key| token.names(key)).take(MAX_TRIED_KEYS);
    if !named.any(|key| token.is_signed_by(key)) {
        return Err(Detail::BadSignature);
    }

    let time = |name: &str| Timestamp::from_second(claims[name].as_f64()? as i64).ok();
    let now = Timestamp::now();
    let has_begun = claims["nbf"].is_null()
        || time("nbf").is_some_and(|start| start.duration_since(now) <= CLOCK_SKEW);
    let expires =
        time("exp").filter(|end| has_begun && now < *end).ok_or(Detail::IdentityNotCurrent)?;

    candidates.retain(|(_, own)| own.is_audience_of(claims));
    candidates.first().ok_or(Detail::WrongAudience)?;
    candidates.retain(|(_, own)| own.matches(claims));
    candidates.first().ok_or(Detail::ClaimsMatchNoAgent)?;
    let named_agent = user.filter(|user| snapshot.policy.layers.agents.contains_key(&**user));
    candidates.retain(|(agent, _)| named_agent.as_deref().is_none_or(|user| *user == ***agent));
    let &(agent, credential) = candidates.first().ok_or(Detail::UserNameMismatch)?;
    if candidates.iter().any(|(other, _)| *other != agent) {
        return Err(Detail::ClaimsMatchSeveralAgents);
    }
    Ok(Workload {
        id: format!("oidc:{}", Digest::of(&[&secret]).short()).into(),
        agent: Arc::clone(agent),
        fingerprint: Arc::clone(&credential.fingerprint),
        labels: credential.labels_of(claims),
        expires,
        max_ttl: credential.max_ttl,
    })
}
