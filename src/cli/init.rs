//! `egret init`

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context as _, bail};
use clap::Args;
use clap::builder::PossibleValuesParser;
use serde_json::json;

use super::{CommandResult, Context, SUCCESS, output};
use crate::init::{RECIPES, Recipe, Setup};
use crate::sys::files::{WatchedFiles, replace_text};
use crate::sys::text::{notice, printable};

#[derive(Args)]
pub(super) struct Init {
    /// Add an agent for this program, and the current repository, to ~/.config/egret/egret.json5 or to the file of -c
    #[arg(long = "for", value_name = "PROGRAM")]
    #[arg(value_parser = PossibleValuesParser::new(RECIPES.iter().map(|recipe| recipe.name)))]
    recipe: Option<String>,
}

impl Init {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        match RECIPES.iter().find(|recipe| Some(recipe.name) == self.recipe.as_deref()) {
            Some(recipe) => add_agent(context, recipe),
            None => write_starter(context),
        }
    }
}

fn write_starter(context: &Context) -> CommandResult {
    let path = context.named_or_local_policy();
    let shown = path.display().to_string();
    match create(path, include_str!("starter.json5")) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} exists already: edit it, or name another file with -c")
        }
        written => written.with_context(|| format!("cannot write {shown}"))?,
    }
    let outcome = context.result(&json!({ "file": shown }), format_args!("wrote {shown}"));
    notice(
        "List your agent's domains in that file. Then run `egret serve --dev`, or start the agent in a jail with `egret run --agent NAME -- COMMAND`.",
    );
    let names = output::joined(RECIPES.iter().map(|recipe| recipe.name));
    notice(format_args!("`egret init --for PROGRAM` sets up a ready-made agent instead: {names}."));
    outcome
}

fn add_agent(context: &Context, recipe: &'static Recipe) -> CommandResult {
    context.prefer_user_policy()?;
    let (mut paths, watched) = (context.policy_paths(), &mut WatchedFiles::default());
    let (path, exists) = (context.policy_file(), context.policy_file().exists());
    let file = path.display().to_string();
    let old = exists.then(|| paths.read_policy(watched)).transpose()?;
    let old = old.filter(|text| !text.trim().is_empty());
    old.as_ref().map(|text| paths.load_text(text, watched)).transpose()?;

    let folder = std::env::current_dir().context("cannot find the current folder")?;
    let mut setup = Setup::new(recipe, old, &folder)?;
    // The lines of these errors are those of a text that the user never sees.
    let policy = match paths.load_text(setup.policy(), watched) {
        Ok(policy) => policy,
        Err(error) => {
            bail!("{file} is unchanged, because it would not load with the agent:\n{error}")
        }
    };
    if !setup.added.is_empty() {
        let write = if exists { replace_text } else { create };
        write(path, setup.policy()).with_context(|| format!("cannot write {file}"))?;
    }
    let state = context.paths(Some(&policy));
    state.prepare()?;
    setup.create_protected_file()?;
    let home = state.home_of(recipe.name, None);
    let is_home_new =
        setup.create_home(&home).with_context(|| format!("cannot create {}", home.display()))?;

    let Setup { added, warnings, .. } = &setup;
    let next = next_command(context, recipe);
    if context.json {
        output::json(&json!({
            "file": file, "agent": recipe.name, "added": added, "home": home.display().to_string(),
            "homeCreated": is_home_new, "warnings": warnings, "next": next,
        }))?;
        return SUCCESS;
    }
    let mut lines = vec![match added[..] {
        [] => format!("{file} needs no change"),
        _ => format!("added to {file}:"),
    }];
    lines.extend(added.iter().map(|item| format!("  {item}")));
    lines.extend(is_home_new.then(|| format!("created the agent's home, {}", home.display())));
    lines.iter().try_for_each(|line| output::line(printable(line)))?;
    warnings.iter().for_each(|text| notice(format_args!("warning: {}", printable(text))));
    notice(format_args!("{}: {}", recipe.next_step, printable(&next)));
    SUCCESS
}

/// `run` needs `-c` if the policy was named, or if the current folder has one of its own.
fn next_command(context: &Context, recipe: &Recipe) -> String {
    let file = context.policy_file().to_string_lossy();
    let flag = match shlex::try_quote(&file) {
        Ok(file) if context.named_or_local_policy().exists() => format!(" -c {file}"),
        _ => String::new(),
    };
    format!("egret run{flag} --agent {}", recipe.name)
}

fn create(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::create_new(path)?.write_all(text.as_bytes())
}
