//! What all requests share, and what one authorized request may use of it.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use utoipa::ToSchema;

use super::error::{ApiError, ApiResult};
use super::guard::Reach;
use super::log::{FeedCache, OpenTunnels};
use super::policy_source::PolicySource;
use super::throttle::LoginThrottle;
use crate::audit::read::{AgentScope, LogSource};
use crate::config::Policy;
use crate::control::Operator;
use crate::store::{ApiKey, ApiRole, Store};
use crate::sys::digest::Digest;
use crate::sys::text::truncate_str;

/// A request waits this long for its turn.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Api {
    pub operator: Operator,
    pub policy: PolicySource,
    pub reach: Reach,
    /// The secret of `egret console`'s login link.
    pub login: Option<Digest>,
    pub throttle: Mutex<LoginThrottle>,
    pub log: LogSource,
    pub feeds: FeedCache,
    pub tunnels: Mutex<OpenTunnels>,
    /// A connection for reading. Each change opens its own.
    store: Mutex<Option<Store>>,
    /// The queues are separate, so that neither strangers nor readers of the log hold up a revocation.
    pub lookups: Workers,
    calls: Workers,
    polls: Workers,
    scans: Workers,
}

impl Api {
    pub(super) fn new(
        operator: Operator,
        policy: PolicySource,
        login: Option<Digest>,
    ) -> Arc<Self> {
        Arc::new(Self {
            log: LogSource::new(&operator.paths),
            operator,
            policy,
            reach: if login.is_some() { Reach::Loopback } else { Reach::Network },
            login,
            throttle: Mutex::default(),
            feeds: FeedCache::default(),
            tunnels: Mutex::default(),
            store: Mutex::default(),
            lookups: Workers::new(1),
            calls: Workers::new(2),
            polls: Workers::new(2),
            scans: Workers::new(2),
        })
    }

    /// After a failure, the next call connects again.
    pub(super) fn read_store<T>(
        &self,
        read: impl FnOnce(&Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut connection = self.store.lock();
        let open = connection.take().and_then(|mut store| store.refresh().ok().map(|_| store));
        let store = open.map_or_else(|| self.operator.store(), Ok)?;
        let found = read(&store)?;
        *connection = Some(store);
        Ok(found)
    }
}

/// Bounds the threads that one kind of blocking work takes from the proxy in the same process.
pub(super) struct Workers(Arc<Semaphore>);

impl Workers {
    fn new(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<T> {
        let Ok(Ok(turn)) = timeout(QUEUE_TIMEOUT, Arc::clone(&self.0).acquire_owned()).await else {
            return Err(ApiError::unavailable("the API is busy: try again"));
        };
        let done = spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.map_err(ApiError::unavailable)?
    }
}

/// Who is calling.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct Principal {
    /// The key's id. The login link of `egret console` has none.
    pub id: Option<String>,
    name: String,
    pub role: ApiRole,
    /// Globs of the agents that the key is limited to.
    agents: Vec<String>,
    #[serde(skip)]
    pub scope: AgentScope,
}

impl Principal {
    pub(super) fn of_key(ApiKey { id, name, role, agents, .. }: ApiKey) -> Self {
        Self { id: Some(id), name, role, scope: AgentScope::new(&agents), agents }
    }

    pub(super) fn of_login(user: &str) -> Self {
        let (name, agents) = (user.to_owned(), vec!["*".to_owned()]);
        Self { id: None, name, role: ApiRole::Admin, agents, scope: AgentScope::default() }
    }
}

/// One request whose role may use its route. The handler must keep to the principal's agents.
#[derive(Clone)]
pub(super) struct Call {
    pub api: Arc<Api>,
    pub principal: Principal,
}

impl Call {
    /// Answers with `work`, which may block on the store.
    pub(super) async fn answer<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<Json<T>> {
        self.run_on(&self.api.calls, work).await
    }

    /// Like [`Self::answer`], for work that reads the log for a slice of time.
    pub(super) async fn poll<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<Json<T>> {
        self.run_on(&self.api.polls, work).await
    }

    /// Like [`Self::answer`], for work that may read much of the log.
    pub(super) async fn scan<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<Json<T>> {
        self.run_on(&self.api.scans, work).await
    }

    async fn run_on<T: Send + 'static>(
        &self,
        workers: &Workers,
        work: impl FnOnce(&Self) -> ApiResult<T> + Send + 'static,
    ) -> ApiResult<Json<T>> {
        let call = self.clone();
        workers.run(move || work(&call)).await.map(Json)
    }

    /// Makes changes that are recorded under the caller's name.
    pub(super) fn operator(&self) -> Operator {
        let by = match &self.principal {
            Principal { id: Some(id), name, .. } => format!("{name} {id} (api)"),
            Principal { name, .. } => format!("{name} (console)"),
        };
        Operator { by, ..self.api.operator.clone() }
    }

    pub(super) fn policy(&self) -> ApiResult<Arc<Policy>> {
        self.api
            .policy
            .current()
            .policy
            .ok_or_else(|| ApiError::unavailable("the policy does not load"))
    }

    pub(super) fn sees(&self, agent: &str) -> bool {
        self.principal.scope.has(agent)
    }

    pub(super) fn check_sees(&self, agent: &str) -> ApiResult<()> {
        let refusal = || format!("this key is not for the agent {:?}", truncate_str(agent, 100));
        self.sees(agent).then_some(()).ok_or_else(|| ApiError::forbidden(refusal()))
    }

    /// The policy, if it has `agent` and the caller may see that agent. Unlike the policy's own
    /// error, this one suggests no other agent's name.
    pub(super) fn policy_of(&self, agent: &str) -> ApiResult<Arc<Policy>> {
        self.check_sees(agent)?;
        let policy = Some(self.policy()?).filter(|own| own.layers.agents.contains_key(agent));
        policy.ok_or_else(|| ApiError::not_found("agent", agent))
    }
}
