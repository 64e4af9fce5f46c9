//! The command line: arguments, output and exit codes.

mod agent;
mod api_key;
mod approvals;
mod audit;
mod ca;
mod check;
mod config;
mod console;
mod context;
mod doctor;
mod dry_run;
mod env;
mod grant;
mod health;
mod init;
mod labels;
mod output;
mod presets;
mod replicas;
mod run;
mod runs;
mod serve;
mod token;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;

use crate::config::LoadError;
use crate::sys::diagnostics::{self, DiagnosticLine, Output};
use context::Context;

/// An egress-filtering forward proxy for AI agents.
#[derive(Parser)]
#[command(name = "egret", version, after_help = EXIT_CODES)]
struct Arguments {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 success or allowed, 1 denied or a failed verification, 2 an error in usage, policy or set-up.";

#[derive(Subcommand)]
enum Command {
    /// Write a starter policy that allows nothing, or add a ready-made agent to your own policy
    Init(init::Init),
    /// Run the proxy
    Serve(serve::Serve),
    /// Run an agent's process so that all its traffic must go through the proxy
    Run(run::RunArgs),
    /// List, show and stop the launches of `egret run`
    #[command(subcommand)]
    Runs(runs::Command),
    /// Print proxy settings for a program that is started elsewhere
    Env(env::Env),
    /// Test the policy's listeners, store and audit log, and report what a jail can isolate on this
    /// machine
    Doctor,
    /// List the proxies that use the store. Exits 1 if a proxy's policy differs from this file
    Replicas,
    /// Ask a running proxy whether it is ready
    Health(health::Health),
    #[command(hide = true)]
    JailStage { stage: String },
    /// Explain a decision, with no network traffic
    Check(check::CheckArgs),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Create, list and revoke the keys of the API
    #[command(subcommand)]
    ApiKey(api_key::Command),
    /// Show, suspend and resume agents
    #[command(subcommand)]
    Agent(agent::Command),
    /// Give an agent a temporary rule
    #[command(subcommand)]
    Grant(grant::Command),
    /// Approve or deny requests that are held for an operator
    #[command(subcommand)]
    Approvals(approvals::Command),
    /// Review the audit log
    #[command(subcommand)]
    Audit(Box<audit::Command>),
    /// Serve a local web page for watching traffic, approving and revoking
    Console(console::ConsoleArgs),
    /// Check, describe and upgrade the policy file
    #[command(subcommand)]
    Config(config::Command),
    /// Create, export and replace the certificate authority for TLS interception
    #[command(subcommand)]
    Ca(ca::Command),
    /// Show named lists of rules
    #[command(subcommand)]
    Presets(presets::Command),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

type CommandResult = anyhow::Result<ExitCode>;

const SUCCESS: CommandResult = Ok(ExitCode::SUCCESS);
const DENIED: u8 = 1;
const ERROR: u8 = 2;

/// Runs the `egret` command with this process's arguments. `release_memory` must ask the program's
/// allocator to return unused memory to the operating system.
#[doc(hidden)]
pub fn run_command_line(release_memory: fn()) -> ExitCode {
    crate::sys::memory::set_release_hook(release_memory);
    let Arguments { context, command } = Arguments::parse();
    let output = match &command {
        Command::Serve(serve) => Output::Log(serve.log_format),
        _ => Output::Terminal,
    };
    let outcome = diagnostics::init(context.verbose, output).and_then(|()| run(command, context));
    let code = outcome.unwrap_or_else(|error| {
        // A broken pipe means that the reader, such as `head`, has all the output that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        report(&error);
        ERROR.into()
    });
    diagnostics::flush();
    code
}

fn run(command: Command, context: Context) -> CommandResult {
    match command {
        Command::Init(init) => init.run(&context),
        Command::Serve(serve) => serve.run(&context),
        Command::Run(run) => run.run(&context),
        Command::Runs(command) => command.run(&context),
        Command::Env(env) => env.run(&context),
        Command::Doctor => doctor::run(&context),
        Command::Replicas => replicas::run(&context),
        Command::Health(health) => health.run(&context),
        Command::JailStage { stage } => crate::launch::jail::run_stage(&stage).map(ExitCode::from),
        Command::Check(check) => check.run(&context),
        Command::Token(command) => command.run(&context),
        Command::ApiKey(command) => command.run(&context),
        Command::Agent(command) => command.run(&context),
        Command::Grant(command) => command.run(&context),
        Command::Approvals(command) => command.run(&context),
        Command::Audit(command) => command.run(&context),
        Command::Console(console) => console.run(&context),
        Command::Config(command) => command.run(&context),
        Command::Ca(command) => command.run(&context),
        Command::Presets(command) => command.run(&context),
        Command::Completions { shell } => completions(shell),
    }
}

/// Prints the error that ends a command.
fn report(error: &anyhow::Error) {
    if let Some(error) = error.downcast_ref::<LoadError>() {
        for diagnostic in &error.diagnostics {
            let level = if diagnostic.is_error() { Level::ERROR } else { Level::WARN };
            diagnostics::print(&DiagnosticLine::about_policy(level, diagnostic));
        }
    } else {
        for line in format!("{error:#}").lines() {
            diagnostics::print(&DiagnosticLine::new(Level::ERROR, line));
        }
    }
}

fn completions(shell: clap_complete::Shell) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "egret", &mut script);
    io::stdout().write_all(&script)?;
    SUCCESS
}
