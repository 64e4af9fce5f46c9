use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaKeyPair};
use aws_lc_rs::{hmac, rsa};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::{Jwt, MAX_TOKEN};

type Sign = Box<dyn Fn(&[u8]) -> Vec<u8>>;

struct Signer {
    algorithm: &'static str,
    public_key: Value,
    sign: Sign,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl Signer {
    fn ecdsa(algorithm: &'static str) -> Self {
        let (curve, parameters) = match algorithm {
            "ES256" => ("P-256", &signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            _ => ("P-384", &signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        };
        let pair = EcdsaKeyPair::generate(parameters).unwrap();
        let point = &pair.public_key().as_ref()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        let public_key = json!({ "kty": "EC", "crv": curve, "x": encode(x), "y": encode(y) });
        let sign =
            move |text: &[u8]| pair.sign(&SystemRandom::new(), text).unwrap().as_ref().into();
        Self { algorithm, public_key, sign: Box::new(sign) }
    }

    fn ed25519() -> Self {
        let pair = Ed25519KeyPair::generate().unwrap();
        let public_key = json!({ "kty": "OKP", "crv": "Ed25519", "x": encode(pair.public_key()) });
        let sign = move |text: &[u8]| pair.sign(text).as_ref().into();
        Self { algorithm: "EdDSA", public_key, sign: Box::new(sign) }
    }

    fn rsa(algorithm: &'static str, encoding: &'static dyn signature::RsaEncoding) -> Self {
        let pair = RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap();
        let rsa::PublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
        let public_key = json!({ "kty": "RSA", "n": encode(n), "e": encode(e) });
        let sign = move |text: &[u8]| {
            let mut signature = vec![0; pair.public_modulus_len()];
            pair.sign(encoding, &SystemRandom::new(), text, &mut signature).unwrap();
            signature
        };
        Self { algorithm, public_key, sign: Box::new(sign) }
    }

    fn token(&self, mut header: Value, claims: &Value) -> String {
        header["alg"] = self.algorithm.into();
        let signed = [&header, claims].map(|part| encode(part.to_string())).join(".");
        format!("{signed}.{}", encode((self.sign)(signed.as_bytes())))
    }
}

fn verifies(token: &str, key: &Value) -> bool {
    let key = serde_json::from_value(key.clone());
    key.is_ok_and(|key| Jwt::parse(token.as_bytes()).unwrap().is_signed_by(&key))
}

#[test]
fn each_algorithm_verifies_with_its_own_key_and_claims_alone() {
    let signers = [
        Signer::ecdsa("ES256"),
        Signer::ecdsa("ES384"),
        Signer::ed25519(),
        Signer::rsa("RS256", &signature::RSA_PKCS1_SHA256),
        Signer::rsa("RS384", &signature::RSA_PKCS1_SHA384),
        Signer::rsa("RS512", &signature::RSA_PKCS1_SHA512),
        Signer::rsa("PS256", &signature::RSA_PSS_SHA256),
    ];
    let claims = json!({ "sub": "one" });
    for signer in &signers {
        let token = signer.token(json!({}), &claims);
        assert_eq!(Jwt::parse(token.as_bytes()).unwrap().claims, claims);
        let accepted = signers.iter().filter(|other| verifies(&token, &other.public_key));
        assert_eq!(Vec::from_iter(accepted.map(|other| other.algorithm)), [signer.algorithm]);

        let changed = token.replace(&encode(claims.to_string()), &encode(r#"{"sub":"two"}"#));
        assert!(!verifies(&changed, &signer.public_key), "{}", signer.algorithm);
    }
}

#[test]
fn a_key_verifies_only_what_it_is_published_for() {
    let signer = Signer::ed25519();
    let token = signer.token(json!({}), &json!({}));
    for (field, value, expected) in [
        ("alg", "EdDSA", true),
        ("alg", "ES256", false),
        ("alg", "unknown", false),
        ("use", "sig", true),
        ("use", "enc", false),
        ("use", "unknown", false),
        ("crv", "P-256", false),
        ("crv", "X25519", false),
    ] {
        let mut key = signer.public_key.clone();
        key[field] = value.into();
        assert_eq!(verifies(&token, &key), expected, "{key}");
    }
}

#[test]
fn a_symmetric_key_verifies_nothing_even_if_it_is_published() {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]);
    let signer = Signer {
        algorithm: "HS256",
        public_key: json!({ "kty": "oct", "k": encode([7; 32]) }),
        sign: Box::new(move |text| hmac::sign(&key, text).as_ref().into()),
    };
    assert!(!verifies(&signer.token(json!({}), &json!({})), &signer.public_key));
}

#[test]
fn a_critical_extension_or_a_long_token_is_refused() {
    let signer = Signer::ed25519();
    for header in
        [json!({ "crit": ["b64"], "b64": true }), json!({ "crit": [] }), json!({ "crit": 1 })]
    {
        assert!(!verifies(&signer.token(header, &json!({})), &signer.public_key));
    }
    let long = signer.token(json!({}), &json!({ "sub": "x".repeat(MAX_TOKEN) }));
    assert!(Jwt::parse(long.as_bytes()).is_none());
}
