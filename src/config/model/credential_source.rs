//! Where a credential or a secret comes from.

use std::fmt;
use std::sync::Arc;

use super::oidc::OidcCredential;
use crate::config::syntax::document::Node;
use crate::sys::digest::Digest;
use crate::sys::files::{SecretSource, WatchedFiles, parse_secret_line};

#[derive(Clone, Debug)]
pub(crate) enum CredentialSource {
    External(SecretSource),
    Sha256(Digest),
    /// A name in a client's certificate.
    Certificate(Arc<str>),
    Oidc(Arc<OidcCredential>),
    /// A password written in the policy file.
    Inline(Password),
}

#[derive(Clone)]
pub(crate) struct Password(pub(in crate::config) String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl CredentialSource {
    /// Reads the secret value. Errors never include the value.
    pub(crate) fn read(&self, watched: &mut WatchedFiles) -> Result<String, String> {
        match self {
            Self::External(source) => source.read(watched),
            Self::Inline(password) => parse_secret_line(&password.0),
            Self::Sha256(_) | Self::Certificate(_) | Self::Oidc(_) => {
                Err("the policy does not have the secret's value".into())
            }
        }
    }

    pub(crate) fn secret_source(&self) -> Option<&SecretSource> {
        if let Self::External(source) = self { Some(source) } else { None }
    }
}

impl fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::External(source) => source.fmt(f),
            Self::Sha256(digest) => write!(f, "sha256:{}", digest.short()),
            Self::Certificate(name) => write!(f, "certificate:{name}"),
            Self::Oidc(credential) => write!(f, "oidc:{}", credential.issuer),
            Self::Inline(_) => f.write_str("the URL"),
        }
    }
}

pub(in crate::config) fn read_secret_source(node: Node<'_>) -> Option<SecretSource> {
    match single_entry(node, "env and file")? {
        ("env", name) => name.parse(|name| {
            let source =
                is_variable_name(name.trim()).then(|| SecretSource::Env(name.trim().to_owned()));
            source.ok_or("expected the name of a variable, like \"SCRAPER_TOKEN\"")
        }),
        ("file", path) => path.parse(|path| match path.contains("://") {
            true => Err("expected the path of a file, not a URL"),
            false => node.resolve(path).map(SecretSource::File),
        }),
        _ => None,
    }
}

pub(in crate::config) fn single_entry<'a>(
    node: Node<'a>,
    kinds: &str,
) -> Option<(&'a str, Node<'a>)> {
    node.value.as_object()?;
    let [entry] = node.entries().collect::<Vec<_>>()[..] else {
        node.error(format!("write exactly one of {kinds}"));
        return None;
    };
    Some(entry)
}

pub(in crate::config) fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with("egret_")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
