//! Makes a child trust Egret's certificate authority, through files and variables that only the
//! child gets.

mod java;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;

use super::Environment;
use crate::sys::digest::Digest;
use crate::sys::files::WatchedFiles;
use crate::sys::pki;

pub(super) const BUNDLE_FILE: &str = "bundle.pem";
const EXTRA_CA_FILE: &str = "authority.pem";
const JAVA_STORE_FILE: &str = "truststore.jks";
pub(super) const CA_FILE: &str = "ca.pem";
const WGETRC_FILE: &str = "wgetrc";

/// Each of these variables replaces the system's root certificates.
const CA_BUNDLE_VARIABLES: [&str; 13] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "MAMBA_SSL_VERIFY",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "npm_config_cafile",
];
const EXTRA_CA_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

pub(crate) struct TrustConfig {
    /// `None` in a dry run, which creates no certificate authority.
    pub ca_certificate: Option<CertificateDer<'static>>,
}

/// A file's name and content.
pub(super) type TrustFile = (&'static str, Vec<u8>);

impl TrustConfig {
    /// The files that [`set_variables`] expects in `folder`. They include the certificates that the
    /// user's own variables name.
    pub(super) fn files(&self, folder: &Path) -> Vec<TrustFile> {
        let user_paths =
            CA_BUNDLE_VARIABLES.iter().chain([&EXTRA_CA_VARIABLE]).filter_map(std::env::var_os);
        let read = |path| pki::read_certificates(Path::new(&path), &mut WatchedFiles::default());
        let user_certificates = user_paths.flat_map(read).flatten();
        let added: Vec<_> = user_certificates.chain(self.ca_certificate.clone()).collect();
        let bundle = pki::bundle(added.clone());
        let wget = format!("ca_certificate = {}\n", folder.join(BUNDLE_FILE).display());
        vec![
            (BUNDLE_FILE, pki::to_pem(&bundle).into()),
            (CA_FILE, pki::to_pem(self.ca_certificate.as_slice()).into()),
            (EXTRA_CA_FILE, pki::to_pem(&added).into()),
            (JAVA_STORE_FILE, java::trust_store(&bundle)),
            (WGETRC_FILE, wget.into()),
        ]
    }

    /// The flag that makes Chromium trust the CA when it runs in the user's real home. The flag
    /// works only together with `--user-data-dir`.
    pub(super) fn chromium_flag(&self) -> Option<String> {
        let certificate =
            x509_parser::parse_x509_certificate(self.ca_certificate.as_ref()?).ok()?.1;
        let pin = BASE64_STANDARD.encode(Digest::of(&[certificate.public_key().raw]).as_bytes());
        Some(format!("--ignore-certificate-errors-spki-list={pin}"))
    }
}

pub(super) fn set_variables(environment: &mut Environment, folder: &Path) {
    CA_BUNDLE_VARIABLES.iter().for_each(|name| environment.set_var(name, folder.join(BUNDLE_FILE)));
    environment.set_var(EXTRA_CA_VARIABLE, folder.join(EXTRA_CA_FILE));
    environment.set_var("WGETRC", folder.join(WGETRC_FILE));
    let store =
        format!("-Djavax.net.ssl.trustStore=\"{}\"", folder.join(JAVA_STORE_FILE).display());
    environment.append("JAVA_TOOL_OPTIONS", &store);
}
