//! `egret run`: starting a process behind the proxy, and seeing it to its end.
//!
//! A [`Plan`] says what runs, where, and how confined. The process then gets a [`Gateway`], which
//! is a proxy of its own or a relay to another's, and below the level `none` a [`jail`] whose only
//! way out is that gateway.

mod attach;
mod browser;
mod entrances;
mod environment;
mod exit;
mod files;
mod gateway;
#[cfg_attr(not(target_os = "linux"), path = "no_jail.rs")]
pub(crate) mod jail;
mod notices;
mod plan;
mod program;
mod remote;
mod trail;
mod trust;
mod unjailed;

pub(crate) use browser::chromium_flags;
pub(crate) use environment::{Environment, proxy_variables};
pub(crate) use exit::Exit;
pub(crate) use files::Files;
pub(crate) use gateway::{Gateway, Own};
pub(crate) use notices::Notices;
pub(crate) use plan::{Confinement, Order, Plan};
pub(crate) use program::is_same_program;
pub(crate) use remote::Remote;
pub(crate) use trust::Trust;

/// Runs the plan's command to its end.
pub(crate) async fn launch(
    plan: &Plan,
    gateway: Gateway,
    notices: Notices,
) -> anyhow::Result<Exit> {
    match plan.confinement {
        Confinement::Jail => jail::launch(plan, gateway, notices).await,
        Confinement::None | Confinement::Waived => unjailed::launch(plan, gateway, notices).await,
    }
}
