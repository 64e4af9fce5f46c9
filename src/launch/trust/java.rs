//! Writes a trust store in Java's JKS format. Java reads JKS without a password, unlike PKCS #12.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use bytes::BufMut;
use rustls::pki_types::CertificateDer;

const MAGIC: u32 = 0xFEED_FEED;
const VERSION: u32 = 2;
const TRUSTED_CERTIFICATE: u32 = 2;

/// The password of Java's default trust store. A program that supplies a password most likely
/// supplies this one.
const PASSWORD: &str = "changeit";
const CHECKSUM_SALT: &[u8] = b"Mighty Aphrodite";

pub(super) fn trust_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    let mut store = Vec::new();
    [MAGIC, VERSION, certificates.len() as u32].into_iter().for_each(|word| store.put_u32(word));
    for (number, certificate) in certificates.iter().enumerate() {
        store.put_u32(TRUSTED_CERTIFICATE);
        put_utf(&mut store, &format!("root-{number}"));
        // The entry's creation time.
        store.put_u64(0);
        put_utf(&mut store, "X.509");
        store.put_u32(certificate.len() as u32);
        store.put_slice(certificate);
    }
    let password: Vec<_> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checksum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, CHECKSUM_SALT, &store].concat());
    store.put_slice(checksum.as_ref());
    store
}

fn put_utf(store: &mut Vec<u8>, text: &str) {
    store.put_u16(text.len() as u16);
    store.put_slice(text.as_bytes());
}
