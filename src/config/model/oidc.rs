//! An `oidc` credential: the identity tokens that stand for an agent.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::config::syntax::document::Node;
use crate::config::syntax::webhook_url::WebhookUrl;
use crate::policy::TextGlob;
use crate::store::Labels;
use crate::sys::digest::Digest;

const DEFAULT_MAX_TTL: Duration = Duration::from_secs(60 * 60);

pub(crate) struct OidcCredential {
    /// Changes with whatever decides which tokens are accepted.
    pub fingerprint: Arc<str>,
    pub issuer: Arc<str>,
    pub discovery: WebhookUrl,
    audience: String,
    /// Each claim must match one of its patterns.
    claims: Vec<(String, Vec<TextGlob>)>,
    /// The claim of each label.
    labels: BTreeMap<String, String>,
    pub max_ttl: Duration,
}

impl fmt::Debug for OidcCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.issuer)
    }
}

impl OidcCredential {
    pub(in crate::config) fn read(node: Node<'_>) -> Option<Self> {
        let (issuer, discovery) = node.get("issuer")?.parse(|text| {
            let issuer = text.trim();
            let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
            match parse_issuer_url(&url).filter(|_| !issuer.contains(['?', '#'])) {
                Some(discovery) => Ok((issuer, discovery)),
                None => Err("expected the tokens' iss claim, like \"https://id.example.org\""),
            }
        })?;
        let audience = node.get("audience")?.parse(|text| match text.trim() {
            "" => Err("expected the tokens' aud claim"),
            audience => Ok(audience.to_owned()),
        })?;
        let claims = read_claims(node.get("claims")?);
        let patterns = claims
            .iter()
            .map(|(name, patterns)| (name, Vec::from_iter(patterns.iter().map(TextGlob::as_str))));
        let accepted = json!([issuer, audience, BTreeMap::from_iter(patterns)]).to_string();
        let by_default = || BTreeMap::from([("sub".to_owned(), "sub".to_owned())]);
        Some(Self {
            fingerprint: Digest::of(&[accepted.as_bytes()]).to_string().into(),
            issuer: issuer.into(),
            discovery,
            audience,
            claims,
            labels: node.get("labels").map_or_else(by_default, read_labels),
            max_ttl: node.get("maxTtl").and_then(Node::duration).unwrap_or(DEFAULT_MAX_TTL),
        })
    }

    pub(crate) fn is_audience_of(&self, claims: &Value) -> bool {
        values_of(claims, "aud").contains(&self.audience)
    }

    pub(crate) fn matches(&self, claims: &Value) -> bool {
        self.claims.iter().all(|(name, patterns)| {
            let matches = |value: &String| patterns.iter().any(|pattern| pattern.matches(value));
            values_of(claims, name).iter().any(matches)
        })
    }

    /// A claim that is missing gives no label.
    pub(crate) fn labels_of(&self, claims: &Value) -> Labels {
        Labels::fitted(self.labels.iter().filter_map(|(key, claim)| {
            let values = values_of(claims, claim);
            (!values.is_empty()).then(|| (key.clone(), values.join(",")))
        }))
    }
}

/// Keys may come without TLS only from this machine.
pub(crate) fn parse_issuer_url(text: &str) -> Option<WebhookUrl> {
    text.parse().ok().filter(|url: &WebhookUrl| url.is_tls || url.address.host().is_loopback())
}

/// A name that begins with a slash is a JSON pointer.
fn values_of(claims: &Value, name: &str) -> Vec<String> {
    let claim = if name.starts_with('/') { claims.pointer(name) } else { claims.get(name) };
    let values = claim.into_iter().flat_map(|claim| match claim {
        Value::Array(items) => &items[..],
        single => std::slice::from_ref(single),
    });
    values.filter_map(text_of).collect()
}

fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn read_claims(node: Node<'_>) -> Vec<(String, Vec<TextGlob>)> {
    let read = |(name, values): (&str, Node<'_>)| {
        let texts = values.one_or_many().into_iter().filter_map(|value| text_of(&value.to_json()));
        let patterns: Vec<_> = texts.map(|text| TextGlob::new(&text)).collect();
        if patterns.is_empty() {
            values.error("write the value that this claim must have");
        }
        (name.to_owned(), patterns)
    };
    let claims: Vec<_> = node.entries().map(read).collect();
    let narrows = |(name, patterns): &(String, Vec<TextGlob>)| {
        !["iss", "aud"].contains(&name.trim_start_matches('/'))
            && !patterns.iter().any(TextGlob::matches_everything)
    };
    if !claims.iter().any(narrows) {
        node.error(
            "every customer of this issuer would be this agent: require a claim such as sub",
        );
    }
    claims
}

fn read_labels(node: Node<'_>) -> BTreeMap<String, String> {
    let claims = node.entries().filter_map(|(key, claim)| Some((key.into(), claim.text()?.into())));
    let labels: BTreeMap<String, String> = claims.collect();
    if let Err(error) = Labels::try_from(labels.clone()) {
        node.error(error);
    }
    labels
}
