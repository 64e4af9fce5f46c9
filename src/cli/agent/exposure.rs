//! `egret agent exposure`

use std::process::ExitCode;

use clap::Args;
use serde_json::json;

use crate::cli::{CommandResult, Context, DENIED, output};
use crate::policy::{Class, Exposure};

#[derive(Args)]
pub(in crate::cli) struct ExposureArgs {
    /// The agent's name
    agent: String,
    /// Report on this session
    #[arg(long)]
    session: Option<String>,
}

impl ExposureArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let exposure =
            context.policy_for(&self.agent)?.exposure(&self.agent, self.session.as_deref())?;
        let open = exposure.ways_out.iter().filter(|way| way.class == Class::Open).count();
        if context.json {
            let Exposure { ways_out, notes } = &exposure;
            output::json(
                &json!({ "agent": self.agent, "session": self.session, "waysOut": ways_out, "notes": notes }),
            )?;
        } else {
            print(&exposure, open)?;
        }
        Ok(if open > 0 { DENIED.into() } else { ExitCode::SUCCESS })
    }
}

fn print(Exposure { ways_out, notes }: &Exposure, open: usize) -> std::io::Result<()> {
    if ways_out.is_empty() {
        return output::line("The policy gives this agent no way out.");
    }
    let rows = ways_out.iter().map(|way| {
        [way.class.to_string(), way.kind.to_owned(), way.target.clone(), way.fix.clone()]
    });
    output::columns(
        [["CLASS", "KIND", "TARGET", "TO CLOSE IT"].map(str::to_owned)].into_iter().chain(rows),
    )?;
    output::line("")?;
    output::line(format_args!("Ways out: {open} open, {} narrow.", ways_out.len() - open))?;
    notes.iter().try_for_each(output::line)
}
