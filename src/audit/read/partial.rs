//! What an answer leaves out: the chains that the store knows of, and that could not be read.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::SignedDuration;
use serde::{Serialize, Serializer};

use super::files::LogFile;
use super::lines::Lines;
use super::record::{Field, Record};
use crate::store::{KnownChain, RecordQuery};
use crate::sys::text::{plural, printable};

/// Allows for the difference between a writer's clock and the store's.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(1);

/// Stands in the list of machines if the store could not say which machines there are.
const UNKNOWN_MACHINES: &str = "(unknown)";

/// Its JSON form is the list of machines, which is empty if the answer is whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Partial {
    machines: BTreeSet<String>,
    store_error: Option<String>,
    /// Refusals that may belong in the answer, but that the log only counted. No record is missing
    /// for them, so the answer is whole all the same.
    pub suppressed: u64,
}

impl Partial {
    pub(crate) fn is_whole(&self) -> bool {
        self.machines.is_empty() && self.store_error.is_none()
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.machines.extend(other.machines);
        self.store_error = self.store_error.take().or(other.store_error);
        self.suppressed = self.suppressed.saturating_add(other.suppressed);
    }

    pub(crate) fn with_suppressed(self, count: u64) -> Self {
        Self { suppressed: self.suppressed.saturating_add(count), ..self }
    }

    pub(crate) fn suppressed_warning(&self) -> Option<String> {
        let count = (self.suppressed > 0).then(|| plural(self.suppressed, "more refusal"))?;
        Some(format!(
            "{count} may match: in a flood, the log only counts refusals, and omits their requests"
        ))
    }

    pub(in crate::audit) fn of_store_error(error: &anyhow::Error) -> Self {
        Self { store_error: Some(format!("{error:#}")), ..Self::default() }
    }

    /// The machines of those `unshared` chains that `files` do not hold, and that may have records
    /// in the period of `query`.
    pub(super) fn of_chains(
        unshared: &[KnownChain],
        held: &HeldChains,
        query: &RecordQuery,
    ) -> Self {
        let is_in_period = |chain: &&KnownChain| {
            let lapse = query.since.zip(chain.lapses).map(|(since, end)| since.duration_since(end));
            let delay = query.until.map(|until| chain.started.duration_since(until));
            lapse.into_iter().chain(delay).all(|distance| distance < CLOCK_SLACK)
        };
        let missing = unshared.iter().filter(is_in_period).filter(|chain| !held.has_all_of(chain));
        Self { machines: missing.map(|chain| chain.machine.clone()).collect(), ..Self::default() }
    }
}

/// The chains in some files, each with its last record if that is known.
#[derive(Default)]
pub(super) struct HeldChains(HashMap<String, Option<u64>>);

impl HeldChains {
    /// For the files that processes write to, which are never behind the store.
    pub(super) fn in_place(files: &[LogFile]) -> Self {
        Self(files.iter().filter_map(LogFile::instance).map(|own| (own.clone(), None)).collect())
    }

    /// For copies, which may have been taken before a chain ended.
    pub(super) fn in_copies(files: &[LogFile]) -> Self {
        let mut held = Self::default();
        for file in files.iter().filter(|file| !file.has_successor) {
            let last = file.last_record().filter(|_| file.name.is_some());
            if let Some(last) = last {
                held.add(&last);
                continue;
            }
            let Ok(mut lines) = Lines::open(file, &Arc::default()) else { continue };
            while let Ok(Some(line)) = lines.read() {
                Record::parse(line.text).iter().for_each(|record| held.add(record));
            }
            // A writer that was killed may leave an empty last segment.
            if let Some(name) = &file.name {
                held.0.entry(name.instance.clone()).or_insert(name.first_seq.checked_sub(1));
            }
        }
        held
    }

    fn add(&mut self, record: &Record) {
        let last =
            self.0.entry(record.get(Field::Instance).unwrap_or_default().into()).or_default();
        *last = Some(record.seq).max(*last);
    }

    pub(super) fn has_some_of(&self, instance: &str) -> bool {
        self.0.contains_key(instance)
    }

    fn has_all_of(&self, chain: &KnownChain) -> bool {
        self.0.get(&chain.instance).is_some_and(|last| last.is_none_or(|seq| seq >= chain.head.seq))
    }
}

impl Serialize for Partial {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unknown = self.store_error.as_ref().map(|_| UNKNOWN_MACHINES);
        serializer.collect_seq(self.machines.iter().map(String::as_str).chain(unknown))
    }
}

/// One line that is safe to print on a terminal.
impl fmt::Display for Partial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.machines.iter().map(String::as_str)).join(", ");
        let machines = (!names.is_empty()).then(|| format!("records from {names} are missing"));
        let store = self.store_error.as_ref().map(|cause| {
            format!("records from other machines may be missing, because of the store: {cause}")
        });
        let causes: Vec<_> = machines.into_iter().chain(store).collect();
        write!(f, "partial: {}", printable(&causes.join("; ")))
    }
}
