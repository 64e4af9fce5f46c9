//! `egret run`: starts a process behind the proxy and supervises it until it exits.
//!
//! A [`Plan`] says what runs, in which folder, and how it is confined. The process gets a
//! [`Gateway`], which is either an embedded proxy or a pipe to a remote one. Unless the sandbox
//! level is `none` or `--no-jail` is given, the process runs in a [`jail`] whose only network
//! access is that gateway.

#[cfg(target_os = "linux")]
mod attach;
mod browser;
mod command;
mod denial_printer;
mod egret_files;
mod environment;
mod exit;
mod folders;
mod gateway;
pub(crate) mod git_config;
pub(crate) mod git_folder;
#[cfg_attr(not(target_os = "linux"), path = "no_jail.rs")]
pub(crate) mod jail;
mod lookup;
mod path_patterns;
mod plan;
mod remote;
mod sharing;
mod trust;
mod unjailed;
mod workspace;

pub(crate) use browser::chromium_flags;
pub(crate) use command::{CommandLine, TrailingArguments};
pub(crate) use denial_printer::DenialPrinter;
pub(crate) use egret_files::EgretFiles;
pub(crate) use environment::{Environment, proxy_variables};
pub(crate) use exit::{Exit, NOT_LAUNCHED};
pub(crate) use gateway::{EmbeddedProxy, Gateway, STOP_GRACE};
pub(crate) use plan::{Confinement, Plan, PlanInputs};
pub(crate) use remote::RemoteProxy;
pub(crate) use sharing::Sharing;
pub(crate) use trust::TrustConfig;
pub(crate) use workspace::shared_folders as workspace_folders;

/// Runs the plan's command and waits for it to exit.
pub(crate) async fn launch(
    plan: &Plan,
    gateway: Gateway,
    denial_printer: DenialPrinter,
) -> anyhow::Result<Exit> {
    match plan.confinement {
        Confinement::Jail => jail::launch(plan, gateway, denial_printer).await,
        Confinement::None | Confinement::NoJail => {
            unjailed::launch(plan, gateway, denial_printer).await
        }
    }
}
