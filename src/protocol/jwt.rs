//! Signed JSON Web Tokens (RFC 7519), and the public keys that verify them (RFC 7517).

use aws_lc_rs::signature::{
    self, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Deserialize;
use serde_json::Value;

const MAX_TOKEN: usize = 16 << 10;

/// Nothing in it can be trusted before [`Self::is_signed_by`] has returned true.
pub(crate) struct Jwt<'a> {
    header: Header,
    pub claims: Value,
    signed: &'a str,
    signature: Vec<u8>,
}

/// A token's own `jku`, `jwk` and `x5u` are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    crit: Option<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
}

impl<'a> Jwt<'a> {
    pub(crate) fn parse(token: &'a [u8]) -> Option<Self> {
        let token = str::from_utf8(token).ok().filter(|token| token.len() <= MAX_TOKEN)?;
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        Some(Self {
            header: serde_json::from_slice(&decode(header)?).ok()?,
            claims: serde_json::from_slice(&decode(claims)?).ok()?,
            signed,
            signature: decode(signature)?,
        })
    }

    pub(crate) fn names(&self, key: &Jwk) -> bool {
        self.header.kid.is_none() || self.header.kid == key.kid
    }

    /// The type of the key must fit the algorithm. No symmetric algorithm is accepted, and neither is `none`.
    pub(crate) fn is_signed_by(&self, key: &Jwk) -> bool {
        let Header { alg, crit, .. } = &self.header;
        crit.is_none()
            && key.alg.as_ref().is_none_or(|own| own == alg)
            && key.r#use.as_ref().is_none_or(|own| own == "sig")
            && self.verify(key).is_some()
    }

    fn verify(&self, key: &Jwk) -> Option<()> {
        let (message, signature) = (self.signed.as_bytes(), &self.signature[..]);
        let with_rsa = |parameters| {
            let key = RsaPublicKeyComponents { n: decode(&key.n)?, e: decode(&key.e)? };
            key.verify(parameters, message, signature).ok()
        };
        let with_curve = |algorithm: &'static dyn VerificationAlgorithm, prefix: &[u8]| {
            let point = [prefix, &decode(&key.x)?, &decode(&key.y)?].concat();
            UnparsedPublicKey::new(algorithm, point).verify(message, signature).ok()
        };
        const UNCOMPRESSED: &[u8] = &[4];
        match (&*self.header.alg, &*key.kty, &*key.crv) {
            ("RS256", "RSA", _) => with_rsa(&signature::RSA_PKCS1_2048_8192_SHA256),
            ("RS384", "RSA", _) => with_rsa(&signature::RSA_PKCS1_2048_8192_SHA384),
            ("RS512", "RSA", _) => with_rsa(&signature::RSA_PKCS1_2048_8192_SHA512),
            ("PS256", "RSA", _) => with_rsa(&signature::RSA_PSS_2048_8192_SHA256),
            ("ES256", "EC", "P-256") => {
                with_curve(&signature::ECDSA_P256_SHA256_FIXED, UNCOMPRESSED)
            }
            ("ES384", "EC", "P-384") => {
                with_curve(&signature::ECDSA_P384_SHA384_FIXED, UNCOMPRESSED)
            }
            ("EdDSA", "OKP", "Ed25519") => with_curve(&signature::ED25519, &[]),
            _ => None,
        }
    }
}

fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}
