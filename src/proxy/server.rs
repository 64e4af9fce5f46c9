//! Starting the proxy, and stopping it without losing a record.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::capacity::Capacity;
use super::connection::Interrupt;
use super::flood::Flood;
use super::headers::Pseudonym;
use super::listen::{Door, Doors};
use super::{Onlooker, Proxy, admin, sweeper};
use crate::audit::{Event, Log, Receipt, Start, Writer, operator, retention};
use crate::config::Locations;
use crate::control::{Control, Loaded, Reloader, Role};
use crate::files::Sources;
use crate::identity::Inputs;
use crate::interfaces::local_addresses;
use crate::state::StatePaths;
use crate::store::{Replica, Stored, Token};
use crate::tls::{Home, Mint};
use crate::upstream::{Pool, Resolver, Trust};

/// How long the last steps of a shutdown may take, each.
const GRACE: Duration = Duration::from_secs(3);

/// The log is written when the scheduler next looks at sockets, which by default is every 61 tasks.
/// With this many, a busy proxy writes a whole round of requests at once.
const TASKS_PER_TURN: u32 = 512;

/// On one core, a scheduler that can share work between threads only costs.
pub(crate) fn runtime() -> std::io::Result<Runtime> {
    let is_alone = std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1);
    let mut builder =
        if is_alone { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.event_interval(TASKS_PER_TURN).enable_all().build()
}

pub(crate) struct Setup {
    pub role: Role,
    pub locations: Locations,
    pub sources: Sources,
    pub loaded: Loaded,
    pub paths: StatePaths,
    pub doors: Doors,
    pub mint: Mint,
    /// Tokens that hold in this process alone.
    pub lent: Vec<Token>,
    /// Gets a copy of each batch of records.
    pub tap: Option<mpsc::SyncSender<Vec<u8>>>,
    pub onlooker: Option<Onlooker>,
}

impl Setup {
    /// For a proxy that serves every agent. `listen`, if it names any, stands for `proxy.listen`.
    pub(crate) fn serving(
        mut locations: Locations,
        state: PathBuf,
        listen: &[SocketAddr],
    ) -> anyhow::Result<Self> {
        let (role, mut sources) = (Role::Serve, Sources::default());
        let loaded = Loaded::read(&mut locations, &mut sources, role)?;
        let (policy, settings) = (&loaded.policy, &loaded.policy.settings);
        let doors = Doors::open(if listen.is_empty() { &settings.listen } else { listen }, policy)?;
        let paths = StatePaths::new(state, Some(settings));
        let home = Home::new(&settings.tls, &paths);
        if policy.opens_tls() {
            home.open(&mut Sources::default())?;
        }
        let (mint, lent) = (Mint::following(home), Vec::new());
        Ok(Self {
            role,
            locations,
            sources,
            loaded,
            paths,
            doors,
            mint,
            lent,
            tap: None,
            onlooker: None,
        })
    }
}

pub(crate) struct Server {
    proxy: Arc<Proxy>,
    reloader: Reloader,
    accepting: JoinSet<()>,
    /// These go on through a drain.
    _background: JoinSet<()>,
    _retention: Option<mpsc::Sender<()>>,
}

impl Server {
    /// Nothing is served unless the store opens and the log takes its first record.
    pub(crate) fn start(setup: Setup) -> anyhow::Result<Self> {
        let Setup { role, locations, sources, loaded, paths, doors, mint, lent, tap, onlooker } =
            setup;
        let Loaded { policy, credentials, vault } = loaded;
        let settings = &policy.settings;
        let listen: Vec<_> = doors.shared().filter(|_| role == Role::Serve).collect();
        let bound: Vec<_> = doors.all().collect();

        let store = paths.open_store()?;
        paths.mark_in_use();
        let mut writer = Writer::new(&paths, &settings.audit)?;
        tap.into_iter().for_each(|tap| writer.copy_to(tap));
        let (version, pid, by) = (env!("CARGO_PKG_VERSION"), std::process::id(), &operator());
        let start = Start { version, pid, by, policy: &policy.digest, listen: &listen };
        writer.begin(&store, role.into(), &Event::Start(start))?;

        let (instance, head) = (writer.instance().to_owned(), writer.durable_head());
        let replica =
            Replica { instance, listen, bound: bound.clone(), head, ..Replica::default() };
        let inputs = Inputs {
            policy: Arc::clone(&policy),
            newer_floor: None,
            stored: Stored::default(),
            credentials,
            vault,
            lent,
            bound,
            local_addresses: local_addresses().context("cannot list this machine's addresses")?,
        };
        let capacity = Capacity::claim();
        let proxy = Arc::new(Proxy {
            role,
            control: Control::start(inputs, store, replica).context("cannot use the store")?,
            log: Log::start(writer, settings.audit.stall_timeout)?,
            resolver: Resolver::new(&settings.nameservers),
            trust: Trust::new(settings.extra_roots.clone()),
            mint,
            pool: Pool::new(capacity.max_idle_links()),
            capacity,
            connections: Default::default(),
            flood: Flood::new(),
            denials: Default::default(),
            metrics: Default::default(),
            via: Pseudonym::random(),
            address: Default::default(),
            onlooker,
            draining: Default::default(),
        });
        let reloader = Reloader::start(
            Arc::clone(&proxy.control),
            Arc::clone(&proxy.log),
            locations,
            sources,
            role,
        )?;
        let mut background = JoinSet::new();
        background.spawn(sweeper::run(Arc::clone(&proxy)));
        if let Some(door) = doors.admin {
            paths.mark_admin(door.address);
            background.spawn(admin::serve(door, Arc::clone(&proxy)));
        }
        let control = Arc::clone(&proxy.control);
        let _retention =
            retention::keep_up(&paths, &settings.audit, move || control.is_store_down())?;
        let mut server = Self {
            proxy,
            reloader,
            accepting: JoinSet::new(),
            _background: background,
            _retention,
        };
        doors.proxy.into_iter().for_each(|door| server.serve(door));
        Ok(server)
    }

    pub(crate) fn serve(&mut self, door: Door) {
        if door.takes_tokens() {
            let _ = self.proxy.address.set(door.address);
        }
        self.accepting.spawn(door.serve(Arc::clone(&self.proxy)));
    }

    pub(crate) fn record(&self, event: &Event<'_>) -> Receipt {
        self.proxy.log.append(event)
    }

    pub(crate) fn reload(&self) {
        self.reloader.request();
    }

    /// Stops accepting, and lets open exchanges finish until `proxy.timeouts.drain` or `hurry`.
    pub(crate) async fn stop(mut self, hurry: impl Future<Output = ()>) -> anyhow::Result<()> {
        let proxy = &self.proxy;
        let _ = proxy.draining.set(());
        self.accepting.shutdown().await;
        let emptied = || async {
            while proxy.connections.count() > 0 {
                sleep(Duration::from_millis(2)).await;
            }
        };
        let drain = proxy.control.roster().policy.settings.timeouts.drain;
        tokio::select! {
            _ = timeout(drain, emptied()) => {}
            () = hurry => {}
        }
        proxy
            .connections
            .all()
            .into_iter()
            .for_each(|connection| connection.end(Interrupt::Shutdown));
        let _ = timeout(GRACE, emptied()).await;

        drop(self.reloader);
        proxy.flood.summarise(&proxy.log);
        let closed = proxy.log.close(&Event::Stop, GRACE).await;
        // Last, so that the store learns where the chain ended.
        proxy.control.stop().await;
        ensure!(closed, "the last records could not be written to the audit log");
        Ok(())
    }
}
