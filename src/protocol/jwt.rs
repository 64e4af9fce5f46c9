//! Signed JSON Web Tokens (RFC 7519), and the public keys that verify them (RFC 7517).

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER;
pub(crate) use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Header, dangerous, decode_header};
use serde_json::Value;

const MAX_TOKEN: usize = 16 << 10;

/// Nothing in it can be trusted before [`Self::is_signed_by`] has returned true.
pub(crate) struct Jwt<'a> {
    /// `None` if it is malformed or names an unknown algorithm, such as `none`. A token's own `jku`,
    /// `jwk` and `x5u` are never used.
    header: Option<Header>,
    pub claims: Value,
    signed: &'a str,
    signature: &'a str,
}

impl<'a> Jwt<'a> {
    pub(crate) fn parse(token: &'a [u8]) -> Option<Self> {
        let token = str::from_utf8(token).ok().filter(|token| token.len() <= MAX_TOKEN)?;
        let (signed, signature) = token.rsplit_once('.')?;
        let claims = dangerous::insecure_decode_claims(token).ok()?;
        Some(Self { header: decode_header(token).ok(), claims, signed, signature })
    }

    /// A token without a key id names every key.
    pub(crate) fn names(&self, key: &Jwk) -> bool {
        let id = self.header.as_ref().and_then(|header| header.kid.as_ref());
        id.is_none() || id == key.common.key_id.as_ref()
    }

    pub(crate) fn is_signed_by(&self, key: &Jwk) -> bool {
        let Some(Header { alg, crit: None, .. }) = self.header else { return false };
        // The crate's own `verify` panics in a program that has also enabled its other provider.
        let verifier = |key| (DEFAULT_PROVIDER.verifier_factory)(&alg, &key);
        is_key_for(key, alg)
            && DecodingKey::from_jwk(key).and_then(verifier).is_ok_and(|verifier| {
                let signature = BASE64_URL_SAFE_NO_PAD.decode(self.signature);
                signature.is_ok_and(|own| verifier.verify(self.signed.as_bytes(), &own).is_ok())
            })
    }
}

/// Whether `key` may verify signatures of `algorithm`. No symmetric algorithm is accepted.
fn is_key_for(key: &Jwk, algorithm: Algorithm) -> bool {
    use Algorithm::{ES256, ES384, EdDSA, PS256, RS256, RS384, RS512};
    let has_right_type = match (algorithm, &key.algorithm) {
        (RS256 | RS384 | RS512 | PS256, AlgorithmParameters::RSA(_)) => true,
        (ES256, AlgorithmParameters::EllipticCurve(key)) => key.curve == EllipticCurve::P256,
        (ES384, AlgorithmParameters::EllipticCurve(key)) => key.curve == EllipticCurve::P384,
        (EdDSA, AlgorithmParameters::OctetKeyPair(key)) => key.curve == EllipticCurve::Ed25519,
        _ => false,
    };
    has_right_type
        && key.common.key_algorithm.is_none_or(|own| own == algorithm.into())
        && key.common.public_key_use.as_ref().is_none_or(|own| *own == PublicKeyUse::Signature)
}

#[cfg(test)]
mod tests;
