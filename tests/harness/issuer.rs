//! An OpenID Connect issuer whose keys can be replaced.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use super::*;

pub struct Issuer {
    pub url: String,
    pub identity: tls::Identity,
    pub received: Received,
    /// The content of the key set.
    pub keys: Arc<Mutex<Vec<Value>>>,
    _origin: Origin,
}

pub struct SigningKey(pub &'static str, EcdsaKeyPair);

pub fn base64_url(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// The part of a token that is signed.
pub fn unsigned(header: &Value, claims: &Value) -> String {
    [header, claims].map(|part| base64_url(part.to_string())).join(".")
}

impl SigningKey {
    pub fn new(id: &'static str) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref()).unwrap())
    }

    pub fn public(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        json!({ "kty": "EC", "crv": "P-256", "kid": self.0, "x": base64_url(x), "y": base64_url(y) })
    }

    /// `header` has the changes to the usual header.
    pub fn sign(&self, header: Value, claims: &Value) -> Token {
        let text = unsigned(&merged(json!({ "alg": "ES256", "kid": self.0 }), header), claims);
        let signature = self.1.sign(&SystemRandom::new(), text.as_bytes()).unwrap();
        Token::of(&format!("{text}.{}", base64_url(signature)))
    }
}

impl Issuer {
    pub fn new(key: Value) -> Self {
        let (origin, identity) = (Origin::new(), tls::Identity::with(|_| {}));
        let (url, keys) =
            (format!("https://ok.test:{}", origin.port), Arc::new(Mutex::new(vec![key])));
        let (issuer, published) = (url.clone(), Arc::clone(&keys));
        let received = origin.mock(&identity, move |request| match request.path() {
            "/.well-known/openid-configuration" => {
                Reply::json(json!({ "issuer": issuer, "jwks_uri": format!("{issuer}/keys") }))
            }
            _ => Reply::json(json!({ "keys": *published.lock().unwrap() })),
        });
        Self { url, identity, received, keys, _origin: origin }
    }

    /// The claims of a token that is valid for ten minutes, with `changes`.
    pub fn claims(&self, changes: Value) -> Value {
        let expires = jiff::Timestamp::now().as_second() + 600;
        let usual =
            json!({ "iss": self.url, "aud": "egret", "exp": expires, "sub": "repo:acme/app:main" });
        merged(usual, changes)
    }

    /// An entry of `credentials`, with `changes`.
    pub fn credential(&self, changes: Value) -> Value {
        let usual =
            json!({ "issuer": self.url, "audience": "egret", "claims": { "sub": "repo:acme/*" } });
        json!({ "oidc": merged(usual, changes) })
    }

    /// Starts a proxy whose agent `a` has the credential with `changes`.
    pub fn proxy(&self, changes: Value) -> Proxy {
        let agent = json!({ "agents": { "a": { "credentials": [self.credential(changes)] } } });
        let trust = json!({ "proxy": { "upstreamCaFile": "issuer.pem" } });
        let web = tools(json!({ "allowed": ["web"], "web": { "allowedDomains": ["ok.test"] } }));
        let dir = TestDir::new(merged(merged(web, agent), trust));
        dir.write("issuer.pem", &self.identity.ca_pem);
        dir.serve()
    }
}
