//! A secret that a command prints, and that is renewed before it expires.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::secret::Secret;
use crate::config::SecretConfig;
use crate::policy::Detail;
use crate::sys::clock::{millis, uptime_ms};
use crate::sys::diagnostics::{error, info};
use crate::sys::host_command::{CommandError, HostCommand};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const MAX_OUTPUT: usize = 64 << 10;

/// The least time between the starts of two runs.
const MIN_INTERVAL_MS: u64 = 1000;

/// The lifetime of a value that has no `expires`, if the policy sets no `ttl`.
const DEFAULT_TTL: Duration = Duration::from_secs(5 * 60);

/// A value this close to its expiry, or in the last tenth of a short lifetime, could expire on its
/// way to the origin.
const MAX_EXPIRY_MARGIN_MS: u64 = 30_000;

/// How many earlier values stay masked.
const MAX_PREVIOUS: usize = 2;

pub(crate) struct CommandSecret {
    pub(super) config: Arc<SecretConfig>,
    pub(super) command: HostCommand,
    ttl: Option<Duration>,
    state: Mutex<State>,
    /// Notifies the waiting requests at the end of each run.
    run_ended: watch::Sender<()>,
}

/// All times are those of [`uptime_ms`], which neither jumps nor stops while the machine sleeps.
#[derive(Default)]
struct State {
    current: Option<CachedSecret>,
    previous: VecDeque<Arc<Secret>>,
    /// Why the latest run gave no value.
    failure: Option<Failure>,
    /// A run is in progress, or is waiting for `next_run`.
    is_running: bool,
    next_run: u64,
}

struct CachedSecret {
    secret: Arc<Secret>,
    /// From this time, a request starts a run.
    renew_at: u64,
    /// From this time, a request also waits for that run.
    wait_at: u64,
    expires_at: u64,
    /// The agents that got a 401 for this value. Only they wait for the next value, so that an agent
    /// cannot delay others by provoking a 401.
    rejected_for: HashSet<Arc<str>>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    pub detail: Detail,
    /// For the operator. It never holds what the command printed.
    pub message: String,
}

impl CommandSecret {
    pub(super) fn new(
        config: Arc<SecretConfig>,
        command: HostCommand,
        ttl: Option<Duration>,
    ) -> Self {
        Self { config, command, ttl, state: Mutex::default(), run_ended: watch::Sender::new(()) }
    }

    /// Runs the command if that is due, and waits for it if `agent` has no good value meanwhile.
    pub(super) async fn renew(self: &Arc<Self>, agent: &str) {
        let mut run_ended = self.run_ended.subscribe();
        {
            let (mut state, now) = (self.state.lock(), uptime_ms());
            let has_just_failed = state.failure.is_some() && now < state.next_run;
            if has_just_failed
                || state.current.as_ref().is_some_and(|current| now < current.renew_at)
            {
                return;
            }
            self.start(&mut state);
            let is_good = |current: &CachedSecret| {
                now < current.wait_at && !current.rejected_for.contains(agent)
            };
            if state.current.as_ref().is_some_and(is_good) {
                return;
            }
        }
        let _ = run_ended.changed().await;
    }

    /// Runs the command now, for a caller that reports the failure itself.
    pub(super) async fn load(&self) -> Result<(), Failure> {
        let result = self.run().await;
        self.state.lock().store(result.map(|secret| self.schedule(secret)))
    }

    pub(super) fn current(&self) -> Result<Arc<Secret>, Detail> {
        let state = self.state.lock();
        let current = state.current.as_ref().filter(|current| uptime_ms() < current.expires_at);
        let cause =
            || state.failure.as_ref().map_or(Detail::SecretExpired, |failure| failure.detail);
        current.map(|current| Arc::clone(&current.secret)).ok_or_else(cause)
    }

    /// The current value and the previous ones.
    pub(super) fn known_values(&self) -> Vec<Arc<Secret>> {
        let state = self.state.lock();
        state
            .current
            .iter()
            .map(|current| &current.secret)
            .chain(&state.previous)
            .cloned()
            .collect()
    }

    /// Notes that an origin answered a request of `agent` that carried `secret` with a 401.
    pub(crate) fn reject(self: &Arc<Self>, secret: &Secret, agent: &Arc<str>) {
        let mut state = self.state.lock();
        if let Some(current) =
            state.current.as_mut().filter(|current| current.secret.plain == secret.plain)
        {
            current.renew_at = 0;
            current.rejected_for.insert(Arc::clone(agent));
            self.start(&mut state);
        }
    }

    /// The run has a task of its own, so it goes on when the request that started it is cancelled.
    fn start(self: &Arc<Self>, state: &mut State) {
        if std::mem::replace(&mut state.is_running, true) {
            return;
        }
        let (this, next_run) = (Arc::clone(self), state.next_run);
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(next_run.saturating_sub(uptime_ms()))).await;
            let previous_failure = this.state.lock().failure.clone();
            match (this.load().await, previous_failure) {
                (Err(failure), previous) if Some(&failure) != previous.as_ref() => {
                    error!("{}", failure.message)
                }
                (Ok(()), Some(_)) => info!("secret {:?} can be read again", this.config.rule.name),
                _ => {}
            }
            this.state.lock().is_running = false;
            this.run_ended.send_replace(());
        });
    }

    async fn run(&self) -> Result<Secret, Failure> {
        self.state.lock().next_run = uptime_ms() + MIN_INTERVAL_MS;
        let failure =
            |detail, cause: String| Failure { detail, message: self.config.describe_fault(&cause) };
        let output = self.command.output(TIMEOUT, MAX_OUTPUT).await.map_err(|error| {
            let detail = match error {
                CommandError::Io(_) | CommandError::Failed(_) => Detail::SecretCommandFailed,
                CommandError::Timeout(_) => Detail::SecretCommandTimeout,
                CommandError::TooMuchOutput(_) => Detail::SecretCommandOutputTooLarge,
            };
            failure(detail, error.to_string())
        })?;
        let text = String::from_utf8(output).map_err(|_| "the output is not UTF-8".to_owned());
        let secret = text.and_then(|text| Secret::new(&self.config, &text));
        match secret.map_err(|cause| failure(Detail::SecretCommandOutputInvalid, cause))? {
            secret if secret.has_expired() => {
                Err(failure(Detail::SecretExpired, "the value has already expired".into()))
            }
            secret => Ok(secret),
        }
    }

    fn schedule(&self, secret: Secret) -> CachedSecret {
        let left =
            |expires| Timestamp::now().duration_until(expires).try_into().unwrap_or_default();
        let lifetime = millis(
            secret.expires.map(left).into_iter().chain(self.ttl).min().unwrap_or(DEFAULT_TTL),
        );
        let expires_at = uptime_ms() + lifetime;
        CachedSecret {
            secret: Arc::new(secret),
            renew_at: expires_at - lifetime / 3,
            wait_at: expires_at - (lifetime / 10).min(MAX_EXPIRY_MARGIN_MS),
            expires_at,
            rejected_for: HashSet::default(),
        }
    }
}

impl State {
    fn store(&mut self, result: Result<CachedSecret, Failure>) -> Result<(), Failure> {
        self.failure = result.as_ref().err().cloned();
        let new = result?;
        let is_different = |old: &CachedSecret| old.secret.plain != new.secret.plain;
        if let Some(old) = self.current.take().filter(is_different) {
            self.previous.truncate(MAX_PREVIOUS - 1);
            self.previous.push_front(old.secret);
        }
        self.current = Some(new);
        Ok(())
    }
}
