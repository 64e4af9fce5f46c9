//! Recognising the headers and query parameters in which a client may present a credential.
//!
//! No standard lists them, so they are known by the last word of their names.

use super::case_folding::alphanumeric;
use crate::sys::text::has_word;

/// A name that ends with one of these, whatever its case and punctuation, holds a credential.
const ENDINGS: &str = "accesskey accesskeyid apikey appkey auth authentication authkey authorization \
    bearer cookie credential credentials jwt licensekey passwd password privatekey secret secretkey \
    signature subscriptionkey token";

/// These hold a credential only as the whole name of a parameter. `sort_key` does not, for example.
const PARAMETERS: &str = "appid googleaccessid key pass pwd sig";

/// A token or key with one of these in its name identifies a page or an attempt, and not an account.
const HARMLESS: &str = "continu cursor delta idempoten next page pagin resum skip sync";

/// The headers that end like a credential, and that ordinary requests need.
const HARMLESS_HEADERS: &str = "secwebsocketkey xamzserversideencryptioncustomerkey \
    xamzcopysourceserversideencryptioncustomerkey xgoogencryptionkey xmsencryptionkey";

pub(crate) fn is_credential_header(name: &str) -> bool {
    let name = alphanumeric(name);
    let is_key = name.ends_with("key") && !is_harmless(&name) && !has_word(HARMLESS_HEADERS, &name);
    // S3 stores these with an object.
    !name.starts_with("xamzmeta") && (is_key || has_credential_ending(&name))
}

pub(crate) fn is_credential_parameter(name: &str) -> bool {
    let stem = name.split(['[', '\0']).next().unwrap_or(name);
    [alphanumeric(name), alphanumeric(stem)]
        .iter()
        .any(|name| has_credential_ending(name) || has_word(PARAMETERS, name))
}

/// A browser cannot set headers on a WebSocket, so APIs take a key as the name of a subprotocol.
pub(crate) fn is_credential_subprotocol(name: &str) -> bool {
    let name = alphanumeric(name);
    ENDINGS.split_whitespace().any(|word| name.contains(word))
}

fn has_credential_ending(name: &str) -> bool {
    ENDINGS.split_whitespace().any(|ending| name.ends_with(ending)) && !is_harmless(name)
}

fn is_harmless(name: &str) -> bool {
    let is_access = ["access", "api", "auth"].iter().any(|word| name.contains(word));
    (name.ends_with("token") || name.ends_with("key"))
        && !is_access
        && HARMLESS.split_whitespace().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_what_ordinary_requests_need() {
        for (is_credential, credentials, others) in [
            (
                is_credential_header as fn(&str) -> bool,
                "authorization cookie x-api-key x_api_key api-key x-goog-api-key private-token x-auth-key \
                 x-amz-security-token ocp-apim-subscription-key dd-application-key x-vault-token",
                "idempotency-key sec-websocket-key mcp-session-id x-amz-meta-token user-agent x-page-token \
                 x-amz-server-side-encryption-customer-key anthropic-version",
            ),
            (
                is_credential_parameter,
                "key $key KEY key[] api_key apiKey access_token acceſs_token token private_token sig \
                 client_secret X-Amz-Credential AWSAccessKeyId page_access_token",
                "q pageToken continuation-token next_token $skiptoken sort_key key-marker max-keys max_tokens",
            ),
        ] {
            credentials.split(' ').for_each(|name| assert!(is_credential(name), "{name}"));
            others.split(' ').for_each(|name| assert!(!is_credential(name), "{name}"));
        }
    }
}
