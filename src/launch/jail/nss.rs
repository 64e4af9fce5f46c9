//! Writes an NSS certificate database, where Chromium on Linux finds additional root certificates.
//!
//! The format is SQLite, with a row for each PKCS #11 object and a column for each attribute. NSS
//! adds any missing columns itself.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rusqlite::{Connection, MAIN_DB, params_from_iter};
use rustls::pki_types::CertificateDer;

pub(super) const PATH_IN_HOME: &str = ".pki/nssdb/cert9.db";

const CLASS: u32 = 0x0;
const TOKEN: u32 = 0x1;
const PRIVATE: u32 = 0x2;
const LABEL: u32 = 0x3;
const VALUE: u32 = 0x11;
const CERTIFICATE_TYPE: u32 = 0x80;
const ISSUER: u32 = 0x81;
const SERIAL_NUMBER: u32 = 0x82;
const SUBJECT: u32 = 0x101;
const ID: u32 = 0x102;
const TRUST_SERVER_AUTH: u32 = 0xCE53_6358;
const CERTIFICATE_SHA1: u32 = 0xCE53_63B4;

const CLASS_CERTIFICATE: [u8; 4] = 1u32.to_be_bytes();
const CLASS_TRUST: [u8; 4] = 0xCE53_4353u32.to_be_bytes();
const TYPE_X509: [u8; 4] = 0u32.to_be_bytes();
const TRUSTED_DELEGATOR: [u8; 4] = 0xCE53_4352u32.to_be_bytes();

const DER_INTEGER: u8 = 2;

pub(super) fn database(root: &CertificateDer<'_>) -> anyhow::Result<Vec<u8>> {
    let parsed = x509_parser::parse_x509_certificate(root)?.1;
    let serial =
        [&[DER_INTEGER, u8::try_from(parsed.raw_serial().len())?], parsed.raw_serial()].concat();
    let sha1 = digest(&SHA1_FOR_LEGACY_USE_ONLY, root);
    let common: [(_, &[u8]); _] = [
        (TOKEN, &[1]),
        (PRIVATE, &[0]),
        (ISSUER, parsed.issuer().as_raw()),
        (SERIAL_NUMBER, &serial),
    ];
    let certificate: &[(_, &[u8])] = &[
        (CLASS, &CLASS_CERTIFICATE),
        (LABEL, b"Egret"),
        (VALUE, root),
        (CERTIFICATE_TYPE, &TYPE_X509),
        (SUBJECT, parsed.subject().as_raw()),
        (ID, sha1.as_ref()),
    ];
    let trust: &[(_, &[u8])] = &[
        (CLASS, &CLASS_TRUST),
        (TRUST_SERVER_AUTH, &TRUSTED_DELEGATOR),
        (CERTIFICATE_SHA1, sha1.as_ref()),
    ];
    let columns = |attributes: &[(u32, &[u8])]| -> String {
        attributes.iter().map(|(number, _)| format!(", a{number:x}")).collect()
    };

    let mut database = Connection::open_in_memory()?;
    let all = columns(&[&common, certificate, &trust[1..]].concat());
    database.execute_batch(&format!(
        "CREATE TABLE nssPublic (id PRIMARY KEY UNIQUE ON CONFLICT ABORT{all})"
    ))?;
    for (id, attributes) in [(1, certificate), (2, trust)] {
        let object = [&common, attributes].concat();
        let (names, placeholders) = (columns(&object), ", ?".repeat(object.len()));
        database.execute(
            &format!("INSERT INTO nssPublic (id{names}) VALUES ({id}{placeholders})"),
            params_from_iter(object.iter().map(|(_, value)| value)),
        )?;
    }
    Ok(database.serialize(MAIN_DB)?.to_vec())
}
