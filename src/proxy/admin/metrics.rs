//! Metrics for Prometheus. Labels come from the policy or from fixed lists, never from a request.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use super::status::StatusSources;
use crate::audit::Outcome;
use crate::audit::ship::Lag;
use crate::limits::{AgentCounters, Direction};
use crate::policy::{AllowReason, DenyReason};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn render(sources: &StatusSources) -> String {
    let mut registry = Registry::with_prefix("egret");
    registry.register_collector(Box::new(MetricFamilies::of(sources)));
    let mut page = String::new();
    let _ = text::encode(&mut page, &registry);
    page
}

type Sample = (Vec<(&'static str, String)>, u64);

#[derive(Debug, Default)]
struct MetricFamilies(Vec<(&'static str, &'static str, MetricType, Vec<Sample>)>);

impl MetricFamilies {
    fn of(sources: &StatusSources) -> Self {
        let (counts, reloads, mut all) =
            (&sources.recorder.counters, &sources.control.reloads, Self::default());
        let decision = |decision, reason, count: &AtomicU64| {
            sample([("decision", decision), ("reason", reason)], count.load(Relaxed))
        };
        let allowed = AllowReason::VARIANTS
            .iter()
            .zip(&counts.allowed)
            .map(|(g, n)| decision("allow", g.into(), n));
        let refused = DenyReason::VARIANTS
            .iter()
            .zip(&counts.refused)
            .map(|(r, n)| decision("deny", r.into(), n));
        all.counter(
            "decisions",
            "Decisions, including those that were only summarised",
            allowed.chain(refused),
        );
        let closed = Outcome::VARIANTS.iter().zip(&counts.closed);
        all.counter(
            "exchanges",
            "Allowed exchanges that have ended",
            closed.map(|(o, n)| sample([("outcome", o.into())], n.load(Relaxed))),
        );
        let results = [("loaded", &reloads.loaded), ("failed", &reloads.failed)];
        all.counter(
            "reloads",
            "Reloads of the policy",
            results.map(|(result, n)| sample([("result", result)], n.load(Relaxed))),
        );

        let agent_counters = sources.control.agent_counters.all();
        let per_agent = |label, values: [&'static str; 2], read: fn(&AgentCounters) -> [u64; 2]| {
            let samples = move |agent_totals: &Arc<_>| {
                let (counts, agent): (_, &AgentCounters) = (read(agent_totals), agent_totals);
                [0, 1].map(|i| sample([("agent", &*agent.agent), (label, values[i])], counts[i]))
            };
            agent_counters.iter().flat_map(samples)
        };
        all.counter(
            "agent_decisions",
            "Decisions on each agent",
            per_agent("decision", ["allow", "deny"], |a| {
                [&a.allowed, &a.refused].map(|n| n.load(Relaxed))
            }),
        );
        all.counter(
            "agent_bytes",
            "Bytes carried for each agent",
            per_agent("direction", ["up", "down"], |a| {
                [Direction::Up, Direction::Down].map(|d| a.bytes.get(d))
            }),
        );
        all.gauge(
            "agent_open_exchanges",
            "Requests and tunnels that each agent has open",
            agent_counters.iter().map(|a| sample([("agent", &*a.agent)], a.open.used())),
        );
        all.gauge(
            "agent_memory_bytes",
            "Memory that each agent's traffic has reserved, and has borrowed for buffers",
            per_agent("use", ["reserved", "buffers"], |a| {
                [&a.memory.reserved, &a.memory.buffers].map(|share| share.used())
            }),
        );
        all.add_services(&agent_counters);
        all.add_lags(&sources.lags);
        all.gauge(
            "ca_expiry_timestamp_seconds",
            "When the certificate authority expires",
            sources.ca_files.expiry().map(|time| sample([], time.as_second().unsigned_abs())),
        );

        all.gauge(
            "policy_info",
            "The policy in force",
            [sample([("digest", &*sources.control.snapshot().policy.digest)], 1)],
        );
        for (name, help, value) in [
            ("client_connections", "Open client connections", sources.registry.connection_count()),
            (
                "last_reload_failed",
                "1 if the files hold a policy that did not load",
                reloads.last_failed.load(Relaxed).into(),
            ),
            (
                "audit_up",
                "1 if the audit log can be written",
                (!sources.recorder.log.is_down()).into(),
            ),
            ("store_up", "1 if the store can be used", (!sources.control.is_store_down()).into()),
            (
                "enforcement_up",
                "1 if every enforcement task is running",
                (!sources.control.liveness.is_failing()).into(),
            ),
            ("draining", "1 while shutting down", sources.drain.has_begun().into()),
        ] {
            all.gauge(name, help, [sample([], value)]);
        }
        all
    }

    fn add_lags(&mut self, lags: &[Arc<Lag>]) {
        let each = |read: fn(&Lag) -> u64| {
            lags.iter().map(move |lag| sample([("destination", lag.destination)], read(lag)))
        };
        self.gauge(
            "audit_lag_records",
            "This process's records that wait to be shipped",
            each(Lag::records),
        );
        self.gauge(
            "audit_lag_seconds",
            "How long the oldest of them has waited",
            each(Lag::seconds),
        );
        self.gauge(
            "audit_lag_chains",
            "Chains of ended processes that wait to be shipped",
            each(|lag| lag.ended_chains.load(Relaxed)),
        );
        self.counter("audit_shipped", "Records shipped", each(|lag| lag.shipped.load(Relaxed)));
        self.counter(
            "audit_rejected",
            "Shipped records that the collector says it dropped",
            each(|lag| lag.rejected.load(Relaxed)),
        );
        self.counter(
            "audit_ship_failures",
            "Failed attempts to ship",
            each(|lag| lag.failures.load(Relaxed)),
        );
    }

    fn add_services(&mut self, agents: &[Arc<AgentCounters>]) {
        let (mut operations, mut tokens) = (Vec::new(), Vec::new());
        for (agent, services) in agents.iter().map(|own| (("agent", &*own.agent), own.services())) {
            for (service, state) in
                services.iter().map(|(name, state)| (("service", &**name), state))
            {
                operations.extend(state.operations.lock().iter().map(
                    |(&(operation, decision), &count)| {
                        sample(
                            [agent, service, ("operation", operation), ("decision", decision)],
                            count,
                        )
                    },
                ));
                let [input, output] =
                    [Direction::Up, Direction::Down].map(|own| state.tokens.get(own));
                let counts = [
                    ("input", input),
                    ("cached", state.cached_tokens.load(Relaxed)),
                    ("output", output),
                ];
                let counts = counts.into_iter().filter(|_| input + output > 0);
                tokens.extend(
                    counts.map(|(kind, count)| sample([agent, service, ("kind", kind)], count)),
                );
            }
        }
        self.counter("agent_operations", "Decisions on each operation of a service", operations);
        self.counter("agent_tokens", "Tokens that each agent has used at a service", tokens);
    }

    fn counter(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        self.0.push((name, help, MetricType::Counter, samples.into_iter().collect()));
    }

    fn gauge(
        &mut self,
        name: &'static str,
        help: &'static str,
        samples: impl IntoIterator<Item = Sample>,
    ) {
        self.0.push((name, help, MetricType::Gauge, samples.into_iter().collect()));
    }
}

fn sample<const N: usize>(labels: [(&'static str, &str); N], value: u64) -> Sample {
    (labels.map(|(name, text)| (name, text.to_owned())).into(), value)
}

impl Collector for MetricFamilies {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, kind, samples) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let series = family.encode_family(labels)?;
                match kind {
                    MetricType::Counter => ConstCounter::new(*value).encode(series)?,
                    _ => ConstGauge::new(value.cast_signed()).encode(series)?,
                }
            }
        }
        Ok(())
    }
}
