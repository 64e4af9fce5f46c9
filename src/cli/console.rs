//! `egret console`

use std::net::SocketAddr;

use clap::Args;
use serde_json::json;

use super::{CommandResult, Context, SUCCESS, output};
use crate::api::LocalConsole;
use crate::config::parse_listen_address;
use crate::sys::signals::{Signal, Signals};
use crate::sys::text::notice;

#[derive(Args)]
pub(super) struct ConsoleArgs {
    /// The loopback address to serve the console on. Port 0 picks a free port
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_listen_address)]
    listen: SocketAddr,
}

impl ConsoleArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(self.serve(context));
        runtime.shutdown_background();
        outcome
    }

    async fn serve(self, context: &Context) -> CommandResult {
        let mut signals = Signals::listen()?;
        let (operator, _) = context.operator_with_fallback()?;
        let (console, link) =
            LocalConsole::open(self.listen, operator, context.policy_paths()).await?;
        notice(
            "open this link, and keep it from agents: anyone who has it can log in until the console stops",
        );
        output::line(if context.json { json!({ "url": link }).to_string() } else { link })?;
        console.serve(async { while signals.next().await != Signal::Stop {} }).await?;
        SUCCESS
    }
}
