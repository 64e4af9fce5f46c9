//! `egret run`

use std::ffi::OsString;
use std::fs::File;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use clap::Args;

use super::labels::LabelArgs;
use super::{CommandResult, Context, dry_run, report};
use crate::config::{Policy, parse_tool};
use crate::control::{LoadedPolicy, Role};
use crate::identity::{RightsBuilder, TokenSecret};
use crate::launch::{
    CommandLine, Confinement, DenialPrinter, EgretFiles, EmbeddedProxy, Exit, Gateway,
    NOT_LAUNCHED, Plan, PlanInputs, RemoteProxy, Sharing, TrailingArguments, TrustConfig, launch,
};
use crate::policy::{Rights, SandboxLevel, Tool};
use crate::secrets::Vault;
use crate::store::{StoredState, Token};
use crate::sys::files::WatchedFiles;
use crate::sys::files::create_private_folder;
use crate::sys::text::notice;
use crate::tls::{CaFiles, CertificateAuthority, LeafCache};

#[derive(Args)]
pub(super) struct RunArgs {
    /// The agent that the command runs as
    #[arg(long)]
    agent: Option<String>,
    /// The agent's session to use
    #[arg(long)]
    session: Option<String>,
    /// Run the command as this tool, with only the tool's allowlist. The agent must have the tool
    #[arg(long, value_parser = parse_tool)]
    tool: Option<Tool>,
    #[command(flatten)]
    labels: LabelArgs,
    /// Use the running Egret at this URL. The command never sees the URL's credential [env: EGRET_PROXY]
    #[arg(long, value_name = "URL")]
    proxy: Option<String>,
    /// Set proxy variables only, which a hostile process can ignore. This is logged
    #[arg(long)]
    no_jail: bool,
    /// Print each check, the verdict on each URL in the task, and the environment, without running the command
    #[arg(long)]
    dry_run: bool,
    /// Make this port of the jail's loopback interface reachable on the host's. May be repeated
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    publish: Vec<u16>,
    /// Do not print refusals, or the summary of the traffic at the end
    #[arg(short, long)]
    quiet: bool,
    /// A task for the agent's run.command. After --, or without run.command, a program and its arguments
    #[arg(trailing_var_arg = true, value_name = "TASK | -- COMMAND")]
    words: Vec<OsString>,
}

impl RunArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        let result = runtime.map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(self.launch(context));
            runtime.shutdown_background();
            result
        });
        Ok(result.map(Exit::propagate).unwrap_or_else(|error| {
            report(&error);
            ExitCode::from(NOT_LAUNCHED)
        }))
    }

    async fn launch(self, context: &Context) -> anyhow::Result<Exit> {
        let proxy = self
            .proxy
            .clone()
            .or_else(|| std::env::var("EGRET_PROXY").ok().filter(|url| !url.is_empty()));
        let (plan, gateway) = match &proxy {
            Some(url) => self.prepare_remote(context, url).await?,
            None => self.prepare_embedded(context).await?,
        };
        if self.dry_run {
            let environment = plan.program.is_some().then(|| plan.preview()).transpose()?;
            // Only a proxy in this process has the policy that decides.
            let urls = match &gateway {
                Gateway::Embedded(proxy) => {
                    dry_run::check_urls(&plan.task, &proxy.loaded.policy, &proxy.rights)
                }
                Gateway::Remote(_) => Vec::new(),
            };
            // Printing fails only if the reader has closed the pipe.
            let _ = dry_run::print(context, &plan, environment, &urls);
            return Ok(Exit::Code(if plan.first_failure().is_some() {
                NOT_LAUNCHED.into()
            } else {
                0
            }));
        }
        launch(
            &plan,
            gateway,
            if self.quiet { DenialPrinter::disabled() } else { DenialPrinter::enabled() },
        )
        .await
    }

    fn words(&self) -> TrailingArguments {
        // The parser removes the `--` before the words, so only the raw arguments still show it.
        let before = std::env::args_os().nth_back(self.words.len());
        TrailingArguments {
            words: self.words.clone(),
            are_program: before.is_some_and(|word| word == "--"),
        }
    }

    async fn prepare_embedded(&self, context: &Context) -> anyhow::Result<(Plan, Gateway)> {
        let (mut policy_paths, mut watched_files) =
            (context.policy_paths(), WatchedFiles::default());
        let mut loaded = LoadedPolicy::read(&mut policy_paths, &mut watched_files, Role::Run)?;
        let (policy, agent) = (
            Arc::clone(&loaded.policy),
            self.agent.as_deref().context("give either --agent or --proxy")?,
        );
        context.check_one_policy_defines(agent, Some(&policy))?;
        let state = context.state(&policy);
        let rights = Rights {
            tool: self.tool,
            ..rights_of(
                &policy,
                agent,
                self.session.as_deref(),
                &state.read(|store| store.read_agent(agent))?,
            )?
        };
        let confinement = match rights.effective.sandbox.value {
            SandboxLevel::None => Confinement::None,
            _ if self.no_jail => Confinement::NoJail,
            SandboxLevel::Normal | SandboxLevel::Strict => Confinement::Jail,
        };
        let paths = state.paths;
        // The command can also use the rights of the agents that it acts for.
        let acted_for = policy.layers.acted_for(agent, self.session.as_deref(), &rights);
        let usable = acted_for.iter().map(|other| policy.rights(other, None));
        let usable = usable.chain([Ok(rights.clone())]).collect::<Result<Vec<_>, _>>()?;
        let intercepts = usable.iter().any(Rights::intercepts_any);
        if confinement != Confinement::Jail
            && usable.iter().flat_map(Rights::needed_secrets).next().is_some()
        {
            notice("warning: with no jail, the command can read its secrets where Egret does");
        }
        if !self.dry_run {
            // A jail can mask these folders only if they exist.
            paths.prepare()?;
            for folder in [&paths.audit].into_iter().chain(&policy.settings.tls.dir) {
                create_private_folder(folder)
                    .with_context(|| format!("cannot create {}", folder.display()))?;
            }
        }
        let ca_files = CaFiles::new(&policy.settings.tls, &paths);
        let authority =
            (intercepts && !self.dry_run).then(|| ca_files.open(&mut WatchedFiles::default()));
        let authority = authority.transpose()?;
        let trust = intercepts.then(|| TrustConfig {
            ca_certificate: authority.as_ref().map(CertificateAuthority::root),
        });
        let leaf_cache =
            authority.map_or_else(|| Ok(LeafCache::reloading(ca_files)), LeafCache::fixed)?;
        let files = EgretFiles::new(&policy_paths, &watched_files, &paths, Some(&policy));
        let run = &rights.effective.run;
        // Outside a jail, a variable such as LD_PRELOAD is as good as a command.
        if confinement != Confinement::Jail && run.env.items().next().is_some() {
            policy_paths
                .check_may_run_commands()
                .map_err(anyhow::Error::msg)
                .context("run.env is set, and there is no jail")?;
        }
        let inputs = PlanInputs {
            command: CommandLine::choose(self.words(), Some(run), &policy_paths)?,
            persistent_home: rights
                .has_persistent_home()
                .then(|| paths.home_of(agent, self.session.as_deref())),
            sharing: Sharing::choose(Some(run), &self.publish, &policy_paths)?,
            rights: Some(rights.clone()),
            policy: Some(policy),
            files,
            confinement,
            remote: None,
            trust,
        };
        let mut plan = Plan::new(inputs)?;
        if confinement == Confinement::Jail {
            // Only the plan knows what this jail can write, so the commands are resolved again.
            policy_paths.launch_writable =
                plan.folders.writable.iter().chain(&plan.persistent_home).cloned().collect();
            let vault =
                Vault::read(&loaded.policy, &policy_paths, &loaded.vault, &mut watched_files);
            if let Some(error) = vault.proxy_errors().next() {
                bail!("{error}");
            }
            loaded.vault = Arc::new(vault);
        }
        self.load_secrets(&loaded, &usable, &mut plan).await?;
        let secret = TokenSecret::generate()?;
        let token = Token {
            session: self.session.clone(),
            session_declared: self.session.is_some(),
            tool: self.tool.map(|tool| tool.to_string()),
            labels: self.labels.to_labels()?,
            ..Token::new("run", secret.digest(), agent)
        };
        let proxy = EmbeddedProxy {
            policy_paths,
            watched_files,
            loaded,
            paths,
            leaf_cache,
            rights,
            token,
            secret,
        };
        Ok((plan, Gateway::Embedded(Box::new(proxy))))
    }

    /// Reads the agent's secrets, and removes every known value from the command's environment.
    async fn load_secrets(
        &self,
        loaded: &LoadedPolicy,
        usable: &[Rights],
        plan: &mut Plan,
    ) -> anyhow::Result<()> {
        let vault = &loaded.vault;
        for secret in usable.iter().flat_map(Rights::needed_secrets) {
            let read = if self.dry_run {
                vault.check(&secret.name)
            } else {
                vault.load(&secret.name).await
            };
            read.map_err(anyhow::Error::msg)?;
        }
        let names = loaded.policy.layers.definitions.secrets.keys();
        names.flat_map(|name| vault.known_values(name)).for_each(|secret| plan.hide(&secret.plain));
        Ok(())
    }

    /// The remote proxy decides what the command may connect to. A local policy, if there is one,
    /// decides what the command may write and which files to hide. A jail is used at every sandbox
    /// level.
    async fn prepare_remote(
        &self,
        context: &Context,
        url: &str,
    ) -> anyhow::Result<(Plan, Gateway)> {
        ensure!(
            !self.no_jail && self.session.is_none() && self.tool.is_none(),
            "--no-jail, --session and --tool cannot be used with --proxy or EGRET_PROXY"
        );
        ensure!(
            self.labels.is_empty(),
            "with --proxy or EGRET_PROXY the labels are the token's: give --label to `egret token create`"
        );
        let mut remote = RemoteProxy::parse(url)?;
        let (mut policy_paths, mut watched_files) =
            (context.policy_paths(), WatchedFiles::default());
        let has_policy = context.has_explicit_policy() || File::open(context.policy_file()).is_ok();
        let policy =
            has_policy.then(|| policy_paths.load(&mut watched_files)).transpose()?.map(Arc::new);
        let paths = context.paths(policy.as_deref());
        remote.fetch_policy().await?;
        let (agent, session) = (&remote.policy.agent, remote.policy.session.as_deref());
        ensure!(
            self.agent.as_ref().is_none_or(|named| named == agent),
            "the credential in --proxy belongs to agent {agent:?}"
        );
        if let Some(policy) = &policy {
            context.check_one_policy_defines(agent, Some(policy))?;
        }
        let rights = policy.as_ref().and_then(|policy| policy.rights(agent, session).ok());
        if remote.policy.persistent_home && policy.is_some() && !self.dry_run {
            // A jail can mask the other agents' homes only if their folder exists.
            paths.prepare()?;
        }
        let mut files = EgretFiles::new(&policy_paths, &watched_files, &paths, policy.as_deref());
        files.read_only.push(context.policy_file().to_owned());
        // If the proxy's state is not found here, the proxy keeps it somewhere else.
        files.retain_existing();
        let run = rights.as_ref().map(|rights| &rights.effective.run);
        ensure!(
            self.publish.is_empty() || !remote.policy.narrowed,
            "a sub-agent, or a token with its own tools, cannot publish a port"
        );
        let keeps_home = remote.policy.persistent_home
            && rights.as_ref().is_some_and(Rights::has_persistent_home);
        let inputs = PlanInputs {
            command: CommandLine::choose(self.words(), run, &policy_paths)?,
            persistent_home: keeps_home.then(|| paths.home_of(agent, session)),
            sharing: Sharing::choose(
                run.filter(|_| !remote.policy.narrowed),
                &self.publish,
                &policy_paths,
            )?,
            rights,
            policy,
            files,
            confinement: Confinement::Jail,
            remote: Some(&remote),
            trust: remote
                .policy
                .ca_certificate
                .clone()
                .map(|root| TrustConfig { ca_certificate: Some(root) }),
        };
        Ok((Plan::new(inputs)?, Gateway::Remote(Arc::new(remote))))
    }
}

fn rights_of(
    policy: &Policy,
    agent: &str,
    session: Option<&str>,
    stored: &StoredState,
) -> anyhow::Result<Rights> {
    let effective = Arc::clone(policy.layers.effective(agent, session)?);
    Ok(RightsBuilder::new(policy, stored, &[], &[]).rights(agent, session, effective))
}
