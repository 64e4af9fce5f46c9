//! The ports, sockets and devices that a jail shares with the host.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::path_patterns;
use crate::config::PolicyPaths;
use crate::policy::RunSettings;

#[derive(Default)]
pub(crate) struct Sharing {
    /// The ports of the jail's loopback interface that are published on the host's.
    pub ports: BTreeSet<u16>,
    /// Each socket's path, and the variable that gave the path.
    pub sockets: Vec<(PathBuf, Option<String>)>,
    pub devices: Vec<PathBuf>,
}

impl Sharing {
    /// `settings` is `None` for a credential that gets nothing from `tools.run`. `ports` are those of `--publish`.
    pub(crate) fn choose(
        settings: Option<&RunSettings>,
        ports: &[u16],
        paths: &PolicyPaths,
    ) -> anyhow::Result<Self> {
        let mut sharing = Self { ports: ports.iter().copied().collect(), ..Self::default() };
        let Some(run) = settings else { return Ok(sharing) };
        ensure!(
            !paths.was_found || run.sockets.items().chain(run.devices.items()).next().is_none(),
            "a policy that was only found in the current folder may not share sockets or devices: \
             if you trust {}, name it with -c or EGRET_CONFIG",
            paths.policy.display()
        );
        sharing.ports.extend(run.publish.items());
        for entry in run.sockets.items() {
            sharing.sockets.push(find_socket(entry).context("run.sockets")?);
        }
        for pattern in run.devices.items() {
            let found = path_patterns::existing(pattern).context("run.devices")?;
            ensure!(!found.is_empty(), "run.devices: there is no {}", pattern.display());
            sharing.devices.extend(found);
        }
        Ok(sharing)
    }
}

/// `entry` is a path, or `$NAME` for the path in that variable.
fn find_socket(entry: &Path) -> anyhow::Result<(PathBuf, Option<String>)> {
    let variable = entry.to_str().and_then(|text| text.strip_prefix('$'));
    let path = match variable {
        Some(name) => std::env::var_os(name).with_context(|| format!("{name} is not set"))?.into(),
        None => std::path::absolute(entry)?,
    };
    let found = path.metadata().with_context(|| format!("cannot find {}", path.display()))?;
    ensure!(is_socket(&found), "{} is not a socket", path.display());
    Ok((path, variable.map(str::to_owned)))
}

#[cfg(unix)]
fn is_socket(file: &std::fs::Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_socket(&file.file_type())
}

#[cfg(not(unix))]
fn is_socket(_: &std::fs::Metadata) -> bool {
    false
}
