//! Building the proxy's parts and starting them, and stopping them without losing a record.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::admin::{self, StatusSources};
use super::agent_api::{AgentApi, Sessions};
use super::authz::Authorizer;
use super::conn::{Capacity, Drain, Interrupt};
use super::enforcer::Enforcer;
use super::exchange::Registry;
use super::housekeeping::Housekeeping;
use super::http::{Forwarder, Handler};
use super::listener::{ConnectionService, Listener, Listeners, accept_loop};
use super::record::{DenialObserver, Recorder};
use super::supervisor::Supervisor;
use super::tunnel::{PipePool, TunnelService};
use crate::audit::ship::Shipper;
use crate::audit::{AuditLog, ChainWriter, Event, Start, WriteReceipt, operator, retention};
use crate::config::PolicyPaths;
use crate::config::StatePaths;
use crate::control::{ControlPlane, LoadedPolicy, Reloader, Role, start_shippers};
use crate::identity::SnapshotInputs;
use crate::store::{Launch, Replica, RunEnd, StateScope, Store, Token};
use crate::sys::files::WatchedFiles;
use crate::sys::interfaces::local_addresses;
use crate::tls::{CaFiles, LeafCache};
use crate::upstream::{Connector, IssuerKeys};

/// How long each of the last steps of a shutdown may take.
const SHUTDOWN_STEP: Duration = Duration::from_secs(3);

/// The log is written when the scheduler next polls for I/O, which by default is every 61 tasks.
/// With this many, a busy proxy writes a whole round of requests at once.
const TASKS_PER_TURN: u32 = 512;

/// On one core, a scheduler that can share work between threads only adds overhead.
pub(crate) fn runtime() -> std::io::Result<Runtime> {
    let has_one_core = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if has_one_core { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.event_interval(TASKS_PER_TURN).enable_all().build()
}

pub(crate) struct ServerOptions {
    pub role: Role,
    pub policy_paths: PolicyPaths,
    pub sources: WatchedFiles,
    pub loaded: LoadedPolicy,
    pub paths: StatePaths,
    pub listeners: Listeners,
    pub leaf_cache: LeafCache,
    /// Tokens that are valid only in this process.
    pub local_tokens: Vec<Token>,
    /// The launch that this proxy serves, which is listed in the store.
    pub launch: Option<Launch>,
    /// Receives a copy of each batch of records.
    pub tap: Option<mpsc::SyncSender<Vec<u8>>>,
    pub observer: Option<DenialObserver>,
}

impl ServerOptions {
    /// The options of a proxy that serves every agent. `listen`, unless it is empty, replaces
    /// `proxy.listen`.
    pub(crate) fn serving(
        mut policy_paths: PolicyPaths,
        state: PathBuf,
        listen: &[SocketAddr],
    ) -> anyhow::Result<Self> {
        let (role, mut sources) = (Role::Serve, WatchedFiles::default());
        let loaded = LoadedPolicy::read(&mut policy_paths, &mut sources, role)?;
        let (policy, settings) = (&loaded.policy, &loaded.policy.settings);
        let listeners =
            Listeners::open(if listen.is_empty() { &settings.listen } else { listen }, policy)?;
        let paths = StatePaths::new(state, Some(settings));
        let ca_files = CaFiles::new(&settings.tls, &paths);
        if policy.intercepts_tls() {
            ca_files.open(&mut WatchedFiles::default())?;
        }
        let (leaf_cache, local_tokens) = (LeafCache::reloading(ca_files), Vec::new());
        Ok(Self {
            role,
            policy_paths,
            sources,
            loaded,
            paths,
            listeners,
            leaf_cache,
            local_tokens,
            launch: None,
            tap: None,
            observer: None,
        })
    }
}

pub(crate) struct Server {
    /// The name of this process's audit chain.
    pub instance: String,
    /// Every proxy on the store refuses this address already. Whoever takes the listener serves it.
    pub api_listener: Option<Listener>,
    run_end: Option<Box<RunEnd>>,
    pub control: Arc<ControlPlane>,
    recorder: Arc<Recorder>,
    registry: Arc<Registry>,
    service: Arc<ConnectionService>,
    /// The first listener that accepts tokens.
    token_listener: Arc<OnceLock<SocketAddr>>,
    drain: Drain,
    supervisor: Supervisor,
    reloader: Reloader,
    shippers: Vec<Shipper>,
    accept_loops: JoinSet<()>,
    /// These tasks keep running during a drain.
    _background: JoinSet<()>,
    _retention: Option<mpsc::Sender<()>>,
}

impl Server {
    /// Nothing is served unless the store opens and the log takes its first record.
    pub(crate) fn start(setup: ServerOptions) -> anyhow::Result<Self> {
        let ServerOptions {
            role,
            policy_paths,
            sources,
            loaded,
            paths,
            listeners,
            leaf_cache,
            local_tokens,
            launch,
            tap,
            observer,
        } = setup;
        let LoadedPolicy { policy, credentials, vault } = loaded;
        // `egret run` resolves the commands again once it knows what its jail can write.
        if let Some(error) = vault.proxy_errors().next() {
            bail!("{error}");
        }
        let settings = &policy.settings;
        let listen: Vec<_> = listeners.shared().filter(|_| role == Role::Serve).collect();
        let bound: Vec<_> = listeners.all().collect();

        paths.prepare()?;
        let store = Store::open_for_proxy(&paths.store)?;
        paths.record_in_use();
        let mut writer = ChainWriter::new(&paths, &settings.audit)?;
        tap.into_iter().for_each(|tap| writer.set_tap(tap));
        let (version, pid, by) = (env!("CARGO_PKG_VERSION"), std::process::id(), &operator());
        let start = Start { version, pid, by, policy: &policy.digest, listen: &listen };
        writer.start_chain(&store, role.into(), &Event::Start(start))?;

        let (instance, head) = (writer.instance().to_owned(), writer.durable_head());
        launch
            .iter()
            .try_for_each(|launch| store.add_run(launch, &instance))
            .context("cannot use the store")?;
        let replica = Replica {
            instance: instance.clone(),
            listen,
            bound: bound.clone(),
            head,
            ..Replica::default()
        };
        let scope = match (role, local_tokens.first()) {
            (Role::Run, Some(Token { agent, digest, .. }))
                if policy.layers.agent(agent).is_ok_and(|(_, own)| !own.acts_for.is_empty()) =>
            {
                StateScope::Actor { root: digest.clone() }
            }
            (Role::Run, Some(Token { agent, digest, .. })) => {
                StateScope::Agent { agent: agent.clone(), root: Some(digest.clone()) }
            }
            _ => StateScope::All,
        };
        let inputs = SnapshotInputs {
            policy: Arc::clone(&policy),
            raised_floor: None,
            credentials,
            vault,
            local_tokens,
            bound,
            local_addresses: local_addresses().context("cannot list this machine's addresses")?,
        };
        let capacity = Arc::new(Capacity::claim());
        let own_chain = writer.own_chain();
        let log = AuditLog::start(writer, settings.audit.stall_timeout)?;
        let control = ControlPlane::start(inputs, store, scope, replica, Arc::clone(&log))
            .context("cannot use the store")?;
        let shippers = start_shippers(&control, &paths, &settings.audit, &own_chain)?;
        let reloader =
            Reloader::start(Arc::clone(&control), Arc::clone(&log), policy_paths, sources, role)?;
        let recorder = Arc::new(Recorder::new(log, Arc::clone(&control), observer));
        let (drain, token_listener) = (Drain::default(), Arc::default());

        let connector = Arc::new(Connector::new(settings));
        let authorizer = Arc::new(Authorizer {
            control: Arc::clone(&control),
            resolver: Arc::clone(&connector.resolver),
            issuer_keys: IssuerKeys::new(Arc::clone(&connector)),
            recorder: Arc::clone(&recorder),
            capacity: Arc::clone(&capacity),
            drain: drain.clone(),
        });
        let sessions = Sessions {
            control: Arc::clone(&control),
            recorder: Arc::clone(&recorder),
            role,
            token_listener: Arc::clone(&token_listener),
        };
        let forwarder = Arc::new(Forwarder::new(connector, capacity.max_idle_upstreams()));
        let service = connection_service(authorizer, &forwarder, sessions, leaf_cache);
        let registry = Arc::clone(&service.registry);

        let mut background = JoinSet::new();
        let enforcer = Enforcer {
            control: Arc::clone(&control),
            registry: Arc::clone(&registry),
            capacity: Arc::clone(&capacity),
            drain: drain.clone(),
        };
        background.spawn(enforcer.run());
        let housekeeping = Housekeeping {
            control: Arc::clone(&control),
            recorder: Arc::clone(&recorder),
            forwarder,
            registry: Arc::clone(&registry),
        };
        background.spawn(housekeeping.run());
        if let Some(listener) = listeners.admin {
            paths.record_admin_address(listener.address);
            let sources = StatusSources {
                control: Arc::clone(&control),
                recorder: Arc::clone(&recorder),
                registry: Arc::clone(&registry),
                drain: drain.clone(),
                lags: shippers.iter().map(|shipper| Arc::clone(&shipper.lag)).collect(),
                ca_files: CaFiles::new(&settings.tls, &paths),
            };
            background.spawn(admin::serve(listener, Arc::new(sources)));
        }
        let watched = Arc::clone(&control);
        let retention =
            retention::spawn_periodic(&paths, &settings.audit, move || watched.is_store_down())?;

        let supervisor = Supervisor::start(Arc::clone(&control), Arc::clone(&registry))?;

        let mut server = Self {
            instance,
            api_listener: listeners.api,
            run_end: None,
            control,
            recorder,
            registry,
            service,
            token_listener,
            drain,
            supervisor,
            reloader,
            shippers,
            accept_loops: JoinSet::new(),
            _background: background,
            _retention: retention,
        };
        listeners.proxy.into_iter().for_each(|listener| server.serve(listener));
        Ok(server)
    }

    pub(crate) fn serve(&mut self, listener: Listener) {
        if listener.accepts_tokens() {
            let _ = self.token_listener.set(listener.address);
        }
        self.accept_loops.spawn(accept_loop(listener, Arc::clone(&self.service)));
    }

    pub(crate) fn record(&self, event: &Event<'_>) -> WriteReceipt {
        self.recorder.log.append(event)
    }

    /// The value becomes true when an operator stops the launch.
    pub(crate) fn run_stopped(&self) -> watch::Receiver<bool> {
        self.control.run_stopped.subscribe()
    }

    /// [`Self::stop`] saves this in the store.
    pub(crate) fn end_run(&mut self, end: RunEnd) {
        self.run_end = Some(Box::new(end));
    }

    pub(crate) fn reload(&self) {
        self.reloader.request();
    }

    /// Stops accepting, and lets open exchanges finish until `proxy.timeouts.drain` has passed or
    /// `cut_short` completes. Then it ends the rest, and closes the audit log.
    pub(crate) async fn stop(mut self, cut_short: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.drain.begin();
        self.accept_loops.shutdown().await;
        let all_closed = || async {
            while self.registry.connection_count() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let drain_timeout = self.control.snapshot().policy.settings.timeouts.drain;
        tokio::select! {
            _ = timeout(drain_timeout, all_closed()) => {}
            () = cut_short => {}
        }
        for downstream in self.registry.all() {
            downstream.lifecycle.send(Interrupt::Shutdown);
        }
        let _ = timeout(SHUTDOWN_STEP, all_closed()).await;

        drop((self.supervisor, self.reloader));
        self.recorder.record_suppressed();
        let is_closed = self.recorder.log.close(&Event::Stop, SHUTDOWN_STEP).await;
        let _ = spawn_blocking(move || Shipper::finish_all(&self.shippers, SHUTDOWN_STEP)).await;
        // This follows the last record, so that the store learns where the chain ended.
        self.control.stop(self.run_end).await;
        self.control.notifier.flush(SHUTDOWN_STEP).await;
        ensure!(is_closed, "the last records could not be written to the audit log");
        Ok(())
    }
}

/// Builds the stages that serve a client connection.
fn connection_service(
    authorizer: Arc<Authorizer>,
    forwarder: &Arc<Forwarder>,
    sessions: Sessions,
    leaf_cache: LeafCache,
) -> Arc<ConnectionService> {
    let (leaf_cache, registry) = (Arc::new(leaf_cache), Arc::<Registry>::default());
    let recorder = Arc::clone(&authorizer.recorder);
    let role = sessions.role;
    let handler = Arc::new(Handler {
        authorizer: Arc::clone(&authorizer),
        forwarder: Arc::clone(forwarder),
        agent_api: AgentApi { recorder, leaf_cache: Arc::clone(&leaf_cache), sessions },
    });
    let tunnels = TunnelService {
        handler: Arc::clone(&handler),
        leaf_cache,
        registry: Arc::clone(&registry),
        pipes: PipePool::new(authorizer.capacity.max_pipes()),
    };
    Arc::new(ConnectionService {
        authorizer,
        handler,
        tunnels,
        registry,
        anonymous: Arc::default(),
        role,
    })
}
