//! The output of `egret run --dry-run`.

use std::ffi::OsString;
use std::path::PathBuf;

use linkify::{LinkFinder, LinkKind};
use serde_json::json;

use super::Context;
use super::output::{self, joined};
use crate::config::Policy;
use crate::inspect::{Description, SimulatedRequest};
use crate::launch::{Confinement, Environment, Plan};
use crate::policy::{Rights, Target, Verdict};

/// The verdict on a GET of each URL in `task`. As in `egret check`, no name is looked up.
pub(super) fn check_urls(
    task: &[OsString],
    policy: &Policy,
    rights: &Rights,
) -> Vec<(String, Verdict)> {
    let text = task.join(" ".as_ref()).to_string_lossy().into_owned();
    let check = |url: &str| {
        let description = Description { url, ..Description::default() };
        let request = SimulatedRequest::new(description, rights, 0);
        let target = url.parse::<Target>();
        let fixed = target.iter().find_map(|target| policy.settings.fixed_addresses(target.host()));
        Verdict::from(request.authorize(rights, target.as_ref(), Some(fixed.unwrap_or_default())))
    };
    let urls = LinkFinder::new().kinds(&[LinkKind::Url]).links(&text);
    urls.map(|url| (url.as_str().to_owned(), check(url.as_str()))).collect()
}

/// Prints only the names of inherited variables, because their values may be the user's secrets.
pub(super) fn print(
    context: &Context,
    plan: &Plan,
    environment: Option<Environment>,
    urls: &[(String, Verdict)],
) -> std::io::Result<()> {
    let text = |value: &OsString| value.to_string_lossy().into_owned();
    let set = environment
        .iter()
        .flat_map(|environment| &environment.set)
        .map(|(name, value)| (name, text(value)));
    let inherited: Vec<_> =
        environment.iter().flat_map(|environment| environment.inherited.keys()).map(text).collect();
    let removed: Vec<_> =
        environment.iter().flat_map(|environment| &environment.removed).map(text).collect();
    let writable = match plan.confinement {
        Confinement::Jail => {
            plan.folders.writable.iter().map(|folder| folder.display().to_string()).collect()
        }
        Confinement::None | Confinement::NoJail => vec!["/".to_owned()],
    };
    let (confinement, workdir) =
        (<&str>::from(plan.confinement), plan.folders.workdir.display().to_string());
    let command: Vec<_> = plan.command.iter().map(text).collect();
    let home = plan.persistent_home.as_ref().map(|home| home.display().to_string());
    let shown = |paths: &mut dyn Iterator<Item = &PathBuf>| {
        paths.map(|path| path.display().to_string()).collect::<Vec<_>>()
    };
    let (folders, sharing) = (&plan.folders, &plan.sharing);
    let (workspace, hidden) =
        (shown(&mut folders.workspace.iter()), shown(&mut folders.hidden.iter()));
    let read_only = shown(&mut folders.read_only.iter());
    let (sockets, devices) = (
        shown(&mut sharing.sockets.iter().map(|(path, _)| path)),
        shown(&mut sharing.devices.iter()),
    );
    if context.json {
        output::json(&json!({
            "checks": plan.checks,
            "command": command,
            "urls": Vec::from_iter(urls.iter().map(|(url, verdict)| {
                json!({ "url": url, "decision": verdict.decision(), "reason": verdict.reason() })
            })),
            "home": home,
            "workspace": workspace,
            "hidden": hidden,
            "readOnly": read_only,
            "published": sharing.ports,
            "sockets": sockets,
            "devices": devices,
            "confinement": confinement,
            "workdir": workdir,
            "writable": writable,
            "environment": set.map(|(name, value)| (name.clone(), value)).collect::<serde_json::Value>(),
            "inherited": inherited,
            "removed": removed,
        }))?;
    } else {
        let checks = plan.checks.iter().map(|check| {
            (
                check.check,
                format!("{}: {}", if check.passed { "ok" } else { "FAILED" }, check.detail),
            )
        });
        let facts = [
            ("confinement", confinement.to_owned()),
            ("workdir", workdir),
            ("writable", joined(writable)),
            ("inherited", joined(inherited)),
            ("removed", joined(removed)),
        ];
        let if_set = [
            ("workspace", workspace),
            ("hidden", hidden),
            ("read-only", read_only),
            ("published", sharing.ports.iter().map(u16::to_string).collect()),
            ("sockets", sockets),
            ("devices", devices),
            ("home", Vec::from_iter(home)),
        ];
        let if_set = if_set
            .into_iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(name, paths)| (name, joined(paths)));
        let urls = urls.iter().map(|(url, verdict)| ("url", format!("{url}: {verdict}")));
        let launches = ("launches", format!("{command:?}"));
        output::columns(
            checks
                .chain(urls)
                .chain([launches])
                .chain(facts)
                .chain(if_set)
                .map(|(name, value)| [name.to_owned(), value]),
        )?;
        output::line("")?;
        output::columns(set.map(|(name, value)| [format!("{name}={value}")]))?;
    }
    Ok(())
}
