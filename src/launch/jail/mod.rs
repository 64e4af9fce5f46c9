//! An unprivileged jail on Linux. Besides the launching process (the [`host`]), it uses three more:
//!
//! - The [`monitor`] creates a user namespace and a network namespace, binds the [`network`]'s
//!   listeners there, passes them to the proxy, and starts bubblewrap. It keeps running to maintain
//!   the mounts that protect Egret's files (see [`protected_path`]).
//! - Bubblewrap creates the other namespaces, and the file system that [`mount_layout`] describes.
//! - [`init`] is PID 1 in the jail. It [`restrict`]s itself, starts the command and reaps children.
//!
//! The monitor and init are this same binary, and receive their instructions over a [`channel`].

mod cgroup;
mod changed_files;
mod channel;
mod dns;
mod exclude_entry;
mod firefox;
mod generated_files;
mod git_exclude;
mod host;
mod init;
mod limits;
mod listeners;
mod monitor;
mod mount_layout;
mod network;
mod nss;
mod placeholder;
mod protected_path;
mod protection_plan;
mod publish;
mod restrict;
mod selftest;
mod sensitive_paths;
mod shell;
mod ssh_config;
mod stdio;
mod toolchains;

use std::path::Path;

pub(crate) use host::why_unavailable;
pub(crate) use selftest::selftest;

use super::{DenialPrinter, Environment, Exit, Gateway, Plan};
use crate::proxy::Listeners;
use changed_files::Baseline;
use host::Jail;
use listeners::JailListeners;
use mount_layout::MountLayout;

/// The hidden subcommand that runs this binary as one of a jail's stages.
const STAGE_COMMAND: &str = "jail-stage";

/// These variables name paths or services of the host's login session, which do not exist in the
/// jail.
const HOST_SESSION_VARIABLES: [&str; 14] = [
    "CARGO_HOME",
    "DBUS_SESSION_BUS_ADDRESS",
    "DISPLAY",
    "DOCKER_HOST",
    "SSH_AUTH_SOCK",
    "TMPDIR",
    "TMUX",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
];

pub(super) async fn launch(
    plan: &Plan,
    gateway: Gateway,
    denial_printer: DenialPrinter,
) -> anyhow::Result<Exit> {
    // The jail is set up concurrently with the proxy's startup.
    let JailListeners { listeners, names } = listeners::for_gateway(&gateway);
    let (addresses, modes): (Vec<_>, Vec<_>) = listeners.into_iter().unzip();
    let mut jail =
        plan.first_failure().is_none().then(|| Jail::spawn(plan, addresses)).transpose()?;
    let mut running = gateway.start(plan, Listeners::default(), denial_printer)?;
    let mut baseline = None;
    let result = async {
        if let Some(jail) = &mut jail {
            for (listener, mode) in jail.wait_ready(names)?.into_iter().zip(modes) {
                running.serve(listener, mode)?;
            }
        }
        running.record_launch(plan).await?;
        let jail = jail.as_mut().ok_or_else(|| anyhow::anyhow!("the jail was not started"))?;
        baseline = Some(Baseline::take(plan));
        jail.run(plan, running.stop_signals(), crate::sys::descriptors::close_stdout).await
    };
    let result = result.await;
    drop(jail);
    let files = baseline.map(|baseline| baseline.changed_files(plan)).unwrap_or_default();
    running.finish(plan, result.as_ref().ok().copied(), files).await;
    result
}

pub(super) fn preview(plan: &Plan) -> anyhow::Result<Environment> {
    host::find_bubblewrap(plan)?;
    limits::create_cgroups(&plan.limits)?;
    let layout = MountLayout::for_plan(plan)?;
    protection_plan::check_layout(plan, &layout)?;
    environment(plan.environment.clone().redact_java_options(), plan, &layout)
}

fn environment(
    mut environment: Environment,
    plan: &Plan,
    layout: &MountLayout,
) -> anyhow::Result<Environment> {
    let is_writable =
        |value: &Path| plan.folders.writable.iter().any(|folder| value.starts_with(folder));
    let requested = environment.requested.clone();
    environment.remove(|name, value| {
        HOST_SESSION_VARIABLES.iter().any(|variable| name == *variable)
            && !is_writable(value.as_ref())
            && plan.sharing.sockets.iter().all(|(socket, _)| socket != value)
            && !requested.iter().any(|own| own == name)
    });
    environment.set_var("HOME", layout.home_of_command());
    environment.set_var("PWD", &plan.folders.workdir);
    if layout.is_shared(Path::new("/tmp")) {
        environment.set_var("TMPDIR", mount_layout::FALLBACK_TMP);
    }
    plan.configure_environment(
        environment,
        &format!("http://{}", listeners::PROXY_ADDRESS),
        mount_layout::TRUST_FOLDER.as_ref(),
    )
}

/// Runs this process as one stage of a jail, and returns the exit code.
pub(crate) fn run_stage(stage: &str) -> anyhow::Result<u8> {
    match stage {
        "monitor" => monitor::run().map(|()| 0),
        "init" => init::run().map(|()| 0),
        _ => selftest::probe(stage),
    }
}
