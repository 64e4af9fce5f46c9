//! `egret doctor`

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context as _, anyhow};
use serde::Serialize;

use super::output::time;
use super::{CommandResult, Context, DENIED};
use crate::config::Policy;
use crate::control::Operator;
use crate::identity::{MissingFile, read_credentials};
use crate::launch::jail;
use crate::secrets::{ParentProxy, Vault};
use crate::sys::files::WatchedFiles;
use crate::sys::files::create_private_folder;
use crate::tls::CaFiles;
use crate::upstream::Connector;

#[derive(Serialize)]
struct Finding {
    check: String,
    /// `ok`, `note`, `warning` or `failed`.
    result: &'static str,
    detail: String,
}

impl Finding {
    fn new(check: impl Into<String>, outcome: anyhow::Result<String>) -> Self {
        let result = if outcome.is_ok() { "ok" } else { "failed" };
        Self {
            check: check.into(),
            result,
            detail: outcome.unwrap_or_else(|error| format!("{error:#}").replace('\n', "; ")),
        }
    }
}

pub(super) fn run(context: &Context) -> CommandResult {
    let mut findings = match context.policy() {
        Ok(policy) => check_policy(context, &policy),
        Err(error) => vec![Finding::new("policy", Err(error.into()))],
    };
    findings.extend(check_jail()?);
    context.list("findings", &findings, ["CHECK", "RESULT", "DETAIL"], |finding| {
        [finding.check.clone(), finding.result.to_owned(), finding.detail.clone()]
    })?;
    Ok(if findings.iter().any(|finding| finding.result == "failed") {
        DENIED.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// Only `egret run` needs a jail, so a machine that only serves may lack bubblewrap. Where
/// bubblewrap is installed, a jail that does not start is a failure.
fn check_jail() -> std::io::Result<Vec<Finding>> {
    let finding = |result, detail| Finding { check: "jail".to_owned(), result, detail };
    if let Some(cause) = jail::why_unavailable() {
        return Ok(vec![finding("note", format!("only `egret run` needs a jail, and {cause}"))]);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let routes = match runtime.block_on(jail::selftest()) {
        Ok(routes) => routes,
        Err(error) => return Ok(vec![Finding::new("jail", Err(error))]),
    };
    let findings = routes.into_iter().map(|(route, is_closed)| match is_closed {
        true => finding("ok", format!("closes {route}")),
        false => finding("warning", format!("leaves open {route}")),
    });
    Ok(findings.collect())
}

fn check_secret(vault: &Vault, name: &str) -> anyhow::Result<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(vault.load(name)).map_err(anyhow::Error::msg)?;
    Ok(format!("{name} can be read"))
}

fn check_policy(context: &Context, policy: &Policy) -> Vec<Finding> {
    let state = context.state(policy);
    let credentials =
        read_credentials(policy, &mut WatchedFiles::default(), MissingFile::FailsLoad)
            .map_err(|faults| anyhow!(faults.join("\n")));
    let running = check_store(&state);
    let egret_addresses = running.as_ref().cloned().unwrap_or_default();
    let mut findings = vec![
        Finding::new("policy", Ok(format!("{} loads", context.policy_file().display()))),
        Finding::new(
            "credentials",
            credentials.map(|found| format!("{} can be read", found.len())),
        ),
        Finding::new("store", running.map(|_| format!("{} can be written", state.paths.store))),
        Finding::new("log", check_audit_log(&state)),
    ];
    let vault = Vault::read(
        policy,
        &context.policy_paths(),
        &Vault::default(),
        &mut WatchedFiles::default(),
    );
    findings.extend(vault.errors().map(|fault| Finding::new("secret", Err(anyhow!(fault)))));
    let secrets = policy.layers.definitions.secrets.keys().filter(|name| vault.check(name).is_ok());
    findings.extend(secrets.map(|name| Finding::new("secret", check_secret(&vault, name))));
    findings.extend(
        vault.parent().map(|parent| Finding::new("upstream", check_parent_proxy(parent, policy))),
    );
    findings.extend(policy.intercepts_tls().then(|| {
        let authority =
            CaFiles::new(&policy.settings.tls, &state.paths).open(&mut WatchedFiles::default());
        Finding::new(
            "ca",
            authority.map(|ca| format!("the CA can sign until {}", time(ca.expires))),
        )
    }));
    findings.extend(policy.listen_addresses().map(|address| {
        let outcome = match TcpListener::bind(address) {
            Ok(_) => Ok(format!("{address} is free")),
            Err(_) if egret_addresses.contains(&address) => {
                Ok(format!("{address} is served by a running Egret"))
            }
            Err(error) => Err(anyhow!("cannot listen on {address}: {error}")),
        };
        Finding::new("listener", outcome)
    }));
    findings
}

/// Only connects to the parent proxy and sends no request, so the credentials are not tested.
fn check_parent_proxy(parent: &ParentProxy, policy: &Policy) -> anyhow::Result<String> {
    let (settings, url) = (&policy.settings, &parent.url);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reached = runtime.block_on(async {
        Connector::new(settings).connect_to_parent_proxy(parent, settings).await.map(drop)
    });
    reached.map_err(|failure| anyhow!("{url}: {}", failure.with_causes()))?;
    Ok(format!("{url} accepts connections"))
}

/// Takes the store's write lock, and returns the addresses on which running proxies listen.
fn check_store(state: &Operator) -> anyhow::Result<Vec<SocketAddr>> {
    let store = state.store()?;
    let replicas = store.atomically(|| store.replicas()).context("cannot write the store")?;
    Ok(replicas.into_iter().flat_map(|replica| replica.bound).collect())
}

fn check_audit_log(state: &Operator) -> anyhow::Result<String> {
    let folder = &state.paths.audit;
    let write = || {
        create_private_folder(folder)?;
        let mut file = tempfile::tempfile_in(folder)?;
        file.write_all(b"\n")?;
        file.sync_data()
    };
    write().with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(format!("{} can be written", folder.display()))
}
