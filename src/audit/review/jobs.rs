//! Finds the jobs behind some decisions: who started each job, and all that it did.
//!
//! A job is a credential that an operator issued, together with its sub-agents and the agents that it acts for.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::recorded;
use super::run_summary::{RunSummary, RunTally};
use super::tally::Counts;
use crate::audit::read::{
    Entry, EventFilter, Field, JoinedEntries, LogReader, LogSource, Partial, Record, RecordFilter,
};
use crate::store::Labels;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct JobReport {
    /// Those that sent the most come first.
    pub jobs: Vec<Job>,
    /// The number of jobs that match, including those that are not listed.
    pub job_count: usize,
    #[serde(skip_serializing_if = "Partial::is_whole")]
    #[schema(value_type = Vec<String>)]
    pub partial: Partial,
    /// The number of refusals that may match but are left out, because the log only counted them.
    suppressed: u64,
}

#[skip_serializing_none]
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Job {
    pub credential: String,
    pub agent: Option<String>,
    pub labels: Labels,
    /// Who created the token or launched the run. A credential from the policy has no such record.
    pub created_by: Option<String>,
    pub created: Option<Timestamp>,
    /// The totals of the decisions that match the filter.
    pub matched: Counts,
    /// Everything that the job did in the filter's period.
    #[schema(value_type = Option<Object>)]
    pub traffic: Option<RunSummary>,
}

impl JobReport {
    pub(crate) fn of(
        source: &LogSource,
        filter: &RecordFilter,
        top: usize,
    ) -> anyhow::Result<Self> {
        let (mut entries, mut by_id) = (JoinedEntries::open(source, filter)?, HashMap::default());
        for entry in &mut entries {
            if let Some(id) = job_credential(&entry.decision) {
                let job = by_id.entry(id).or_insert_with_key(|id| Job::new(id, &entry.decision));
                job.matched += counts(&entry);
            }
        }
        let mut jobs: Vec<Job> = by_id.into_values().collect();
        jobs.sort_by_cached_key(|job| {
            (Reverse((job.matched.bytes_up, job.matched.requests)), job.credential.clone())
        });
        let job_count = jobs.len();
        jobs.truncate(top);
        let partial = entries.partial();
        let mut report = Self { jobs, job_count, suppressed: partial.suppressed, partial };
        if job_count > 0 {
            // The first pass has reported each damaged line.
            let quiet = source.with_files(source.files.with_warning_handler(drop));
            report.add_traffic(&quiet, filter)?;
            report.add_creators(&quiet)?;
        }
        Ok(report)
    }

    fn add_traffic(&mut self, source: &LogSource, period: &RecordFilter) -> anyhow::Result<()> {
        let mut filter = RecordFilter::default();
        (filter.since, filter.until, filter.all) = (period.since, period.until, true);
        filter.scope = period.scope.clone();
        for job in &self.jobs {
            filter.set("credential", &job.credential).map_err(anyhow::Error::msg)?;
        }
        let mut entries = JoinedEntries::open(source, &filter)?;
        let mut tallies = HashMap::<_, RunTally>::default();
        for Entry { decision, close } in &mut entries {
            let tally = tallies.entry(job_credential(&decision).unwrap_or_default()).or_default();
            tally.add(decision);
            close.into_iter().for_each(|close| tally.add(*close));
        }
        for job in &mut self.jobs {
            job.traffic = tallies.remove(&job.credential).map(RunTally::into_summary);
        }
        self.partial.add(entries.partial());
        Ok(())
    }

    fn add_creators(&mut self, source: &LogSource) -> anyhow::Result<()> {
        let mut filter = EventFilter::default();
        let ids = self.jobs.iter().map(|job| ("credential", &*job.credential));
        let actions = ["create", "delegate", "launch"].map(|action| ("action", action));
        for (name, value) in ids.chain(actions) {
            filter.set(name, value).map_err(anyhow::Error::msg)?;
        }
        let mut reader = LogReader::open(source, filter.query())?;
        for event in reader.by_ref().filter(|record| filter.matches(record)) {
            for job in self.jobs.iter_mut().filter(|j| event.is(Field::Credential, &j.credential)) {
                job.created_by = event.get(Field::By).map(str::to_owned);
                (job.created, job.labels) = (Some(event.ts), event.parsed(Field::Labels));
            }
        }
        if self.jobs.iter().any(|job| job.created.is_none()) {
            self.partial.add(reader.partial());
        }
        Ok(())
    }
}

impl Job {
    fn new(credential: &str, decision: &Record) -> Self {
        Self {
            credential: credential.to_owned(),
            agent: decision.get(Field::Actor).or(decision.get(Field::Agent)).map(str::to_owned),
            labels: decision.parsed(Field::Labels),
            created_by: None,
            created: None,
            matched: Counts::default(),
            traffic: None,
        }
    }
}

/// The credential that an operator issued for the job that made this request.
fn job_credential(decision: &Record) -> Option<String> {
    let actor = decision.get(Field::ActorCredential).map(str::to_owned);
    actor.or_else(|| recorded::root_credential(decision))
}

fn counts(entry: &Entry) -> Counts {
    Counts {
        bytes_up: entry.number(Field::BytesUp).unwrap_or(0),
        bytes_down: entry.number(Field::BytesDown).unwrap_or(0),
        unclosed: u64::from(entry.awaits_close()),
        ..Counts::of_decision(&entry.decision)
    }
}
