//! The child's environment: adds the variables that point clients at the proxy, and removes those
//! that the child must not see.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use anyhow::ensure;

use crate::config::{CredentialSource, Policy};
use crate::identity::contains_token;
use crate::policy::{RunSettings, TextGlob};
use crate::store::Location;
use crate::sys::files::{SecretSource, WatchedFiles};

/// Loopback bypasses the proxy, so that a process can reach servers that it starts itself. Listing
/// `[::1]` would crash httpx.
const NO_PROXY_HOSTS: &str = "localhost,127.0.0.1,::1";

/// If these name a desktop that Chromium recognises, it ignores the proxy variables and connects
/// directly.
const DESKTOP_VARIABLES: [&str; 5] = [
    "XDG_CURRENT_DESKTOP",
    "DESKTOP_SESSION",
    "GNOME_DESKTOP_SESSION_ID",
    "KDE_FULL_SESSION",
    "KDE_SESSION_VERSION",
];

/// These are passed in whatever `run.inheritEnv` says. A jail replaces `HOME`.
const ALWAYS_INHERITED: &str =
    "HOME PATH COLORTERM COLUMNS LINES NO_COLOR TERM TERMINFO* TERM_PROGRAM* LANG LANGUAGE LC_* TZ";

/// Egret adds to the values of these, and so they may be in `run.env`.
const EXTENDED: [&str; 2] = ["GIT_CONFIG_COUNT", "JAVA_TOOL_OPTIONS"];

#[derive(Clone)]
pub(crate) struct Environment {
    /// The user's variables, and those of `run.env`.
    pub inherited: BTreeMap<OsString, OsString>,
    pub set: BTreeMap<String, OsString>,
    pub removed: Vec<OsString>,
    /// The names in `run.env`.
    pub(super) requested: Vec<OsString>,
}

impl Environment {
    /// This process's variables, minus existing proxy settings and every credential.
    pub(super) fn inherit(policy: Option<&Policy>, remote_secret: Option<&str>) -> Self {
        let sources = || policy.into_iter().flat_map(Policy::credential_sources);
        let secrets = sources().flat_map(|source| source.read(&mut WatchedFiles::default()));
        let store = policy.and_then(|policy| policy.settings.store.as_ref());
        let secrets = secrets.chain(store.into_iter().flat_map(Location::secrets));
        let secrets: Vec<_> = secrets.chain(remote_secret.map(str::to_owned)).collect();
        let mut environment = Self {
            inherited: std::env::vars_os().collect(),
            set: BTreeMap::new(),
            removed: Vec::new(),
            requested: Vec::new(),
        };
        environment.remove(|name, value| {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            let is_source = |source: &CredentialSource| match source {
                CredentialSource::External(SecretSource::Env(variable)) => *variable == name,
                CredentialSource::Sha256(digest) => {
                    *digest == crate::sys::digest::Digest::of(&[value.trim().as_bytes()])
                }
                _ => false,
            };
            is_proxy_setting(&name)
                || name.starts_with("EGRET_")
                || DESKTOP_VARIABLES.contains(&&*name)
                || contains_token(&value)
                || sources().any(is_source)
        });
        environment.remove_secrets(&secrets);
        environment
    }

    /// Applies `run.inheritEnv` and `run.env`. The variables in `kept` are passed in whatever `inheritEnv` says.
    pub(super) fn apply<'a>(&mut self, run: &'a RunSettings, kept: impl Iterator<Item = &'a str>) {
        if run.inherit_env.is_set() {
            let globs = run
                .inherit_env
                .items()
                .map(String::as_str)
                .chain(kept)
                .chain(ALWAYS_INHERITED.split(' '));
            let globs: Vec<_> = globs.map(TextGlob::new).collect();
            self.remove(|name, _| !globs.iter().any(|glob| glob.matches(&name.to_string_lossy())));
            // Git fails if it is told of settings that it cannot find.
            if self.removed.iter().any(|name| name.to_string_lossy().starts_with("GIT_CONFIG_KEY_"))
            {
                self.remove(|name, _| name == "GIT_CONFIG_COUNT");
            }
        }
        for (name, value) in run.env.items() {
            self.removed.retain(|removed| removed != name.as_str());
            self.inherited.insert(name.into(), value.into());
            self.requested.push(name.into());
        }
    }

    /// Fails if a variable of `run.env` would not reach the command with its value.
    pub(super) fn check_requested(&self) -> anyhow::Result<()> {
        for name in self.requested.iter().filter(|name| EXTENDED.iter().all(|own| name != own)) {
            ensure!(
                self.inherited.contains_key(name),
                "run.env cannot set {}, because {}",
                name.display(),
                if self.removed.contains(name) {
                    "its value holds a secret"
                } else {
                    "Egret sets it"
                }
            );
        }
        Ok(())
    }

    pub(super) fn remove_secrets(&mut self, secrets: &[String]) {
        self.remove(|_, value| {
            let value = value.to_string_lossy();
            // A short secret could occur by chance in any value, such as PATH, so it must equal the
            // whole value.
            let is_in_value = |secret: &str| {
                if secret.len() < 12 { value == secret } else { value.contains(secret) }
            };
            secrets
                .iter()
                .map(|secret| secret.trim())
                .any(|secret| !secret.is_empty() && is_in_value(secret))
        });
    }

    pub(super) fn remove(&mut self, is_unwanted: impl Fn(&OsStr, &OsStr) -> bool) {
        let (removed, kept): (BTreeMap<_, _>, _) =
            std::mem::take(&mut self.inherited).into_iter().partition(|(n, v)| is_unwanted(n, v));
        self.inherited = kept;
        self.removed.extend(removed.into_keys());
        self.removed.sort();
    }

    pub(super) fn set_var(&mut self, name: &str, value: impl Into<OsString>) {
        self.inherited.remove(OsStr::new(name));
        self.removed.retain(|removed| removed != name);
        self.set.insert(name.to_owned(), value.into());
    }

    /// Appends `option` to the space-separated list in the variable `name`.
    pub(super) fn append(&mut self, name: &str, option: &str) {
        let current = self.set.get(name).or(self.inherited.get(OsStr::new(name)));
        let options: Vec<_> =
            current.map(OsString::as_os_str).into_iter().chain([option.as_ref()]).collect();
        self.set_var(name, options.join(OsStr::new(" ")));
    }

    /// Hides the user's Java options before the environment is printed. They may contain a
    /// password.
    pub(super) fn redact_java_options(mut self) -> Self {
        self.inherited
            .entry("JAVA_TOOL_OPTIONS".into())
            .and_modify(|options| *options = "...".into());
        self
    }

    pub(super) fn with_proxy(mut self, proxy_url: &str) -> Self {
        // Git fails if a `GIT_CONFIG_KEY_n` has no value, so removed values are set to empty.
        let values = self
            .removed
            .iter()
            .filter_map(|name| name.to_str())
            .filter(|name| name.starts_with("GIT_CONFIG_VALUE_"));
        values
            .map(str::to_owned)
            .collect::<Vec<_>>()
            .iter()
            .for_each(|name| self.set_var(name, ""));
        let current =
            |name: &str| self.inherited.get(OsStr::new(name))?.to_str().map(str::to_owned);
        for (name, value) in proxy_variables(proxy_url, current) {
            self.set_var(&name, value);
        }
        self
    }

    pub(super) fn into_variables(self) -> Vec<(OsString, OsString)> {
        self.inherited
            .into_iter()
            .chain(self.set.into_iter().map(|(name, value)| (name.into(), value)))
            .collect()
    }
}

fn is_proxy_setting(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let scheme = name.strip_suffix("_proxy").and_then(|rest| rest.rsplit('_').next());
    matches!(
        scheme,
        Some(
            "http"
                | "https"
                | "all"
                | "no"
                | "ftp"
                | "socks"
                | "ws"
                | "wss"
                | "grpc"
                | "auto"
                | "pip"
        )
    ) || ["npm_config_proxy", "npm_config_noproxy", "socks_server"].contains(&&*name)
}

/// The variables that send clients to the proxy at `url`. `JAVA_TOOL_OPTIONS` and
/// `GIT_CONFIG_COUNT` extend their existing values, which `current` looks up.
pub(crate) fn proxy_variables(
    url: &str,
    current: impl Fn(&str) -> Option<String>,
) -> Vec<(String, String)> {
    // Java prints its options at startup, so they contain the address but no credentials.
    let (host, port) = url
        .rsplit(['@', '/'])
        .next()
        .and_then(|address| address.rsplit_once(':'))
        .unwrap_or_default();
    let java = ["http", "https"]
        .map(|scheme| format!("-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}"));
    let java = current("JAVA_TOOL_OPTIONS").into_iter().chain(java).collect::<Vec<_>>().join(" ");
    // Git's `http.proxy` overrides the usual proxy variables, and `GIT_CONFIG_*` overrides every
    // Git configuration file.
    let git_index: u32 =
        current("GIT_CONFIG_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0);
    let (git_key, git_value) =
        (format!("GIT_CONFIG_KEY_{git_index}"), format!("GIT_CONFIG_VALUE_{git_index}"));
    let git_count = git_index.saturating_add(1).to_string();

    let to_proxy = [
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
        "ALL_PROXY",
        "all_proxy",
        "npm_config_https_proxy",
        "npm_config_proxy",
        "CARGO_HTTP_PROXY",
        "PIP_PROXY",
        "YARN_HTTPS_PROXY",
        "YARN_HTTP_PROXY",
        "OPENCLAW_PROXY_URL",
        &git_value,
    ];
    let other_variables = [
        ("NO_PROXY", NO_PROXY_HOSTS),
        ("no_proxy", NO_PROXY_HOSTS),
        ("npm_config_noproxy", NO_PROXY_HOSTS),
        ("NODE_USE_ENV_PROXY", "1"),
        ("GIT_HTTP_PROXY_AUTHMETHOD", "basic"),
        ("GIT_CONFIG_COUNT", &git_count),
        (&git_key, "http.proxy"),
        ("JAVA_TOOL_OPTIONS", &java),
    ];
    let all = to_proxy.map(|name| (name, url)).into_iter().chain(other_variables);
    all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
