//! The files that hold the CA's certificate and key.
//!
//! During the overlap of a rotation, the new CA waits in a file of its own. The first process that
//! opens the CA after the overlap moves it into place.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use x509_parser::parse_x509_certificate;

use super::CertificateAuthority;
use super::authority::{Successor, permitted_by};
use crate::config::StatePaths;
use crate::config::TlsSettings;
use crate::policy::Rule;
use crate::sys::files::WatchedFiles;
use crate::sys::files::create_private_folder;
use crate::sys::pki::{read_certificates, read_key};

#[derive(Clone)]
pub(crate) struct CaFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// `None` if the operator supplies the CA. Egret never writes the files of such a CA.
    folder: Option<PathBuf>,
    paths: StatePaths,
}

const NEXT_FILE: &str = "next.json";

/// The contents of [`NEXT_FILE`]. The certificate and the key are in PEM.
#[derive(Deserialize, Serialize)]
struct NextCa {
    from: Timestamp,
    certificate: String,
    key: String,
}

impl CaFiles {
    pub(crate) fn new(settings: &TlsSettings, paths: &StatePaths) -> Self {
        if let Some([certificate, key]) = settings.supplied.clone() {
            return Self { certificate, key, folder: None, paths: paths.clone() };
        }
        let folder = settings.dir.clone().unwrap_or_else(|| paths.folder.join("certs"));
        Self {
            certificate: folder.join("ca.pem"),
            key: folder.join("ca.key"),
            folder: Some(folder),
            paths: paths.clone(),
        }
    }

    pub(crate) fn exists(&self) -> bool {
        self.certificate.exists()
    }

    pub(crate) fn is_supplied(&self) -> bool {
        self.folder.is_none()
    }

    /// The newest CA's name constraints. This works even if the CA has expired or its key is missing.
    pub(crate) fn constraints(&self) -> anyhow::Result<Vec<Rule>> {
        Ok(permitted_by(&parse_x509_certificate(&self.newest_certificate()?)?.1))
    }

    /// When the newest CA expires, if there is one. It may have expired already.
    pub(crate) fn expiry(&self) -> Option<Timestamp> {
        let certificate = self.newest_certificate().ok()?;
        let parsed = parse_x509_certificate(&certificate).ok()?.1;
        Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()
    }

    fn newest_certificate(&self) -> anyhow::Result<CertificateDer<'static>> {
        let sources = &mut WatchedFiles::default();
        Ok(match self.read_next(sources)? {
            Some(next) => PemObject::from_pem_slice(next.certificate.as_bytes())?,
            None => read_certificates(&self.certificate, sources)?.swap_remove(0),
        })
    }

    /// Reads the CA, after generating one if none exists.
    pub(crate) fn open(&self, sources: &mut WatchedFiles) -> anyhow::Result<CertificateAuthority> {
        self.with_lock(|| {
            self.end_overlap_if_due()?;
            if self.folder.is_some() && !self.certificate.try_exists()? {
                self.install(CertificateAuthority::generate(&[])?)?;
            }
            self.read(sources)
        })
    }

    /// Generates a new CA. An existing one that still works goes on signing until `overlap_end`, or
    /// until it expires. Returns the one that signs now.
    pub(crate) fn replace(
        &self,
        permitted: &[Rule],
        overlap_end: Option<Timestamp>,
    ) -> anyhow::Result<CertificateAuthority> {
        self.with_lock(|| {
            let folder = self.folder.as_ref();
            let folder = folder.context("it is supplied by tls.caCert, and is yours to replace")?;
            let [certificate, key] = CertificateAuthority::generate(permitted)?;
            let current =
                self.end_overlap_if_due().and_then(|()| self.read(&mut WatchedFiles::default()));
            match overlap_end.zip(current.ok()) {
                Some((end, current)) => {
                    let next = NextCa { from: end.min(current.expires), certificate, key };
                    self.write(&folder.join(NEXT_FILE), &serde_json::to_string(&next)?)?;
                }
                None => self.install([certificate, key])?,
            }
            self.read(&mut WatchedFiles::default())
        })
    }

    fn end_overlap_if_due(&self) -> anyhow::Result<()> {
        let next = self.read_next(&mut WatchedFiles::default())?;
        let due = next.filter(|next| next.from <= Timestamp::now());
        due.map_or(Ok(()), |next| self.install([next.certificate, next.key]))
    }

    /// The lock keeps another process from seeing one CA's key with another CA's certificate.
    fn with_lock(
        &self,
        operation: impl FnOnce() -> anyhow::Result<CertificateAuthority>,
    ) -> anyhow::Result<CertificateAuthority> {
        let run_locked = || {
            if self.key.starts_with(&self.paths.folder) {
                self.paths.prepare()?;
            }
            let _lock = self.folder.as_deref().map(lock).transpose()?;
            operation()
        };
        run_locked().with_context(|| {
            format!("cannot use the certificate authority {}", self.certificate.display())
        })
    }

    fn read(&self, sources: &mut WatchedFiles) -> anyhow::Result<CertificateAuthority> {
        let chain = read_certificates(&self.certificate, sources)?;
        let mut authority = CertificateAuthority::new(chain, read_key(&self.key, sources)?)?;
        if let Some(NextCa { from, certificate, key }) = self.read_next(sources)? {
            let chain = vec![PemObject::from_pem_slice(certificate.as_bytes())?];
            let next =
                CertificateAuthority::new(chain, PemObject::from_pem_slice(key.as_bytes())?)?;
            authority.successor = Some(Box::new(Successor { from, authority: next }));
        }
        Ok(authority)
    }

    fn read_next(&self, sources: &mut WatchedFiles) -> anyhow::Result<Option<NextCa>> {
        let Some(folder) = &self.folder else { return Ok(None) };
        match sources.read(&folder.join(NEXT_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            // The parser's message could quote the key.
            text => serde_json::from_str(&text?).ok().context("next.json is damaged: delete it"),
        }
    }

    /// The certificate is written after the key, so that a key exists whenever a certificate does.
    /// The next CA is removed last, so that an interrupted move is made again.
    fn install(&self, [certificate, key]: [String; 2]) -> anyhow::Result<()> {
        self.write(&self.key, &key)?;
        self.write(&self.certificate, &certificate)?;
        match fs::remove_file(self.key.with_file_name(NEXT_FILE)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn write(&self, path: &Path, text: &str) -> anyhow::Result<()> {
        let mut temporary =
            NamedTempFile::new_in(path.parent().context("the path has no folder")?)?;
        temporary.write_all(text.as_bytes())?;
        #[cfg(unix)]
        if path == self.certificate {
            temporary
                .as_file()
                .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        }
        temporary.as_file().sync_all()?;
        temporary.persist(path)?;
        Ok(())
    }
}

fn lock(folder: &Path) -> std::io::Result<Option<File>> {
    create_private_folder(folder)?;
    // Only Unix can open a folder as a file.
    let folder = cfg!(unix).then(|| File::open(folder)).transpose()?;
    folder.iter().try_for_each(File::lock)?;
    Ok(folder)
}
