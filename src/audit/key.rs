//! The Ed25519 key that signs checkpoints, and its public half.

use std::fmt;
use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, ensure};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use rand::TryRng;
use rand::rngs::SysRng;
use tempfile::NamedTempFile;

use crate::config::StatePaths;
use crate::sys::files::read_text;

/// Prepended to every signed message, so that a signature is not valid in any other context.
const DOMAIN_SEPARATOR: &[u8] = b"egret-checkpoint-v1\n";

pub(super) struct SigningKey(Ed25519KeyPair);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PublicKey([u8; 32]);

impl SigningKey {
    /// Reads the key from the state directory, generating it first if it does not exist.
    pub(super) fn load(paths: &StatePaths) -> anyhow::Result<Self> {
        let load = || {
            if !paths.signing_key.try_exists()? {
                create(&paths.signing_key)?;
            }
            let seed = const_hex::decode(read_text(&paths.signing_key)?.trim()).ok();
            let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
            let key = Self(pair.context("the key is not 64 hex digits")?);
            key.publish(&paths.public_keys)?;
            anyhow::Ok(key)
        };
        load()
            .with_context(|| format!("cannot use the signing key {}", paths.signing_key.display()))
    }

    /// Adds the public key to the file `list`. The file keeps earlier keys, so that their
    /// signatures can still be verified.
    fn publish(&self, list: &Path) -> std::io::Result<()> {
        let line = format!("{}\n", self.public());
        if fs::read_to_string(list).is_ok_and(|known| known.contains(line.trim())) {
            return Ok(());
        }
        OpenOptions::new().append(true).create(true).open(list)?.write_all(line.as_bytes())
    }

    pub(super) fn public(&self) -> PublicKey {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(bytes)
    }

    /// Signs the previous record's hash and the checkpoint's `line` so far. Returns the signature
    /// in hex.
    pub(super) fn sign(&self, previous: &str, line: &[u8]) -> String {
        const_hex::encode(self.0.sign(&[DOMAIN_SEPARATOR, previous.as_bytes(), line].concat()))
    }
}

/// Creates the key file atomically. If several processes start together, one creates the file and
/// the others read the complete key.
fn create(path: &Path) -> anyhow::Result<()> {
    let mut seed = [0; 32];
    SysRng.try_fill_bytes(&mut seed).context("the system gave no random bytes")?;
    let mut temp_file =
        NamedTempFile::new_in(path.parent().context("the path has no parent directory")?)?;
    writeln!(temp_file, "{}", const_hex::encode(seed))?;
    temp_file.as_file().sync_all()?;
    match temp_file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
            Err(failure.error.into())
        }
        _ => Ok(()),
    }
}

impl PublicKey {
    /// Reads a file that has one key per line.
    pub(crate) fn read_all(path: &Path) -> anyhow::Result<Vec<Self>> {
        let read = || {
            let text = read_text(path)?;
            let words = text.split_whitespace();
            let mut keys: Vec<Self> = words.map(str::parse).collect::<Result<_, _>>()?;
            ensure!(!keys.is_empty(), "the file is empty");
            keys.dedup();
            Ok(keys)
        };
        read().with_context(|| format!("cannot read public keys from {}", path.display()))
    }

    pub(super) fn verify_signature(&self, previous: &str, line: &[u8], signature: &str) -> bool {
        let message = [DOMAIN_SEPARATOR, previous.as_bytes(), line].concat();
        const_hex::decode(signature).is_ok_and(|signature| {
            UnparsedPublicKey::new(&ED25519, self.0).verify(&message, &signature).is_ok()
        })
    }
}

impl FromStr for PublicKey {
    type Err = anyhow::Error;

    fn from_str(hex: &str) -> anyhow::Result<Self> {
        const_hex::decode_to_array(hex.trim()).map(Self).context("a key must be 64 hex digits")
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&const_hex::encode(self.0))
    }
}
