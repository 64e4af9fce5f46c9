//! The URL of a git remote, and the HTTPS address at which a jail can reach that repository.

use url::{Host, Url};

/// Forges also offer SSH on port 443, under names that serve no HTTPS.
const SSH_ONLY_HOSTS: [(&str, &str); 3] = [
    ("ssh.github.com", "github.com"),
    ("altssh.gitlab.com", "gitlab.com"),
    ("altssh.bitbucket.org", "bitbucket.org"),
];

/// No person's user name is as long as a token.
const MAX_USER_NAME: usize = 30;

/// Every field has only characters that mean nothing to a shell, a glob or a terminal.
#[derive(Debug)]
pub(super) struct GitRemote {
    /// Such as `https://example.org:8443`.
    pub origin: String,
    /// Such as `acme/app`.
    pub repository: String,
    /// For a URL that is not HTTP, the start that git must replace with `origin`.
    pub replaced_prefix: Option<String>,
    pub holds_credential: bool,
}

impl GitRemote {
    /// `real_host` resolves an SSH alias. No error quotes `text`, which may hold a password.
    pub(super) fn parse(
        text: &str,
        real_host: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, &'static str> {
        let (scheme, authority, path) = split(text).ok_or("it is a local path")?;
        let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
        let repository = path.trim_matches('/');
        let repository = repository.strip_suffix(".git").unwrap_or(repository);
        let is_http = matches!(scheme, "https" | "http");
        let is_segment = |name: &str| {
            !matches!(name, "" | "." | "..") && is_plain(&name.replace("%20", ""), "-._~+@")
        };
        if !repository.split('/').all(is_segment)
            || !is_plain(address, "-._:")
            || address.starts_with('-')
            || !is_http && !is_plain(login, "-._")
        {
            return Err("its URL has unusual characters");
        }
        let origin = match scheme {
            _ if is_http => format!("{scheme}://{address}"),
            "ssh" | "git+ssh" | "git" => {
                let alias = address.split(':').next().unwrap_or_default();
                format!("https://{}", https_host(alias, real_host(alias)))
            }
            _ => return Err("its URL is not one for HTTPS, SSH or git's own protocol"),
        };
        let url = Url::parse(&origin).or(Err("its URL has no valid host"))?;
        let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1"));
        if scheme == "http" && !is_loopback {
            return Err("it uses plain HTTP, over which Egret sends no key");
        }
        if !is_loopback && !url.host_str().is_some_and(|host| host.contains('.')) {
            return Err("its host is not a fully qualified name");
        }
        let prefix = &text[..text.len() - path.trim_start_matches('/').len()];
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            repository: repository.to_owned(),
            replaced_prefix: (!is_http).then(|| prefix.to_owned()),
            holds_credential: is_http && (login.contains(':') || login.len() > MAX_USER_NAME),
        })
    }

    /// The host, with any port.
    pub(super) fn address(&self) -> &str {
        self.origin.rsplit('/').next().unwrap_or_default()
    }

    pub(super) fn is_github(&self) -> bool {
        self.origin == "https://github.com"
    }
}

/// The scheme, the authority and the path. `user@host:path` is SSH.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    match text.split_once("://") {
        Some(("file", _)) => None,
        Some((scheme, rest)) => rest.split_once('/').map(|(host, path)| (scheme, host, path)),
        None => {
            let (authority, path) = text.split_once(':')?;
            (!authority.contains('/')).then_some(("ssh", authority, path))
        }
    }
}

/// A certificate is issued for a name, so an alias for an IP address stays as it is.
fn https_host(alias: &str, real: Option<String>) -> String {
    let is_name =
        |host: &String| is_plain(host, "-._") && matches!(Host::parse(host), Ok(Host::Domain(_)));
    let host = real.filter(is_name).unwrap_or_else(|| alias.to_ascii_lowercase());
    let forge = SSH_ONLY_HOSTS.iter().find(|(ssh_only, _)| *ssh_only == host);
    forge.map_or(host, |(_, forge)| (*forge).to_owned())
}

fn is_plain(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<GitRemote, &'static str> {
        GitRemote::parse(text, |alias| match alias {
            "work" => Some("ssh.github.com".into()),
            "git.example.org" => Some("192.0.2.1".into()),
            _ => None,
        })
    }

    #[test]
    fn each_form_gives_an_https_address() {
        for (text, expected) in [
            ("https://GitHub.com:443/acme/app.git/", "https://github.com acme/app "),
            ("https://me@example.org:8443/a/b/c%20d", "https://example.org:8443 a/b/c%20d "),
            ("http://localhost:3000/acme/app", "http://localhost:3000 acme/app "),
            ("git@github.com:acme/app.git", "https://github.com acme/app git@github.com:"),
            ("work:acme/app", "https://github.com acme/app work:"),
            ("git.example.org:/~me/app", "https://git.example.org ~me/app git.example.org:/"),
            (
                "ssh://git@example.org:2222/a/b.git",
                "https://example.org a/b ssh://git@example.org:2222/",
            ),
        ] {
            let GitRemote { origin, repository, replaced_prefix, holds_credential } =
                parse(text).unwrap();
            assert_eq!(
                format!("{origin} {repository} {}", replaced_prefix.unwrap_or_default()),
                expected
            );
            assert!(!holds_credential);
        }
        assert!(parse("https://me:word@example.org/a").unwrap().holds_credential);
    }

    #[test]
    fn whatever_could_widen_a_rule_or_reach_a_command_is_refused() {
        for text in [
            "https://github.com/acme/*",
            "https://github.com/acme/../other",
            "https://github.com/acme/app?x",
            "https://example.org/a'b",
            "https://$(id).example.org/a",
            "-oProxyCommand.example.org:a",
            "ssh://me:word@example.org/a",
            "ext::sh -c id",
            "http://example.org/a",
            "unknown:a/b",
            "file:///srv/app",
            "../app",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
