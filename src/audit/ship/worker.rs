//! Decides which records go to a destination next.

use std::cmp::Reverse;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::LogDestination;
use super::lag::{Lag, OwnChain};
use super::tail::ChainTail;
use crate::audit::read::{LogFile, LogFiles};
use crate::sys::diagnostics::warn;
use crate::sys::files::new_private_file;

/// How often the folder is searched for chains whose writers have gone.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);

/// How often the cursors of complete chains are read again, in case a backup was restored.
const RECHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Worker {
    destination: Box<dyn LogDestination>,
    dir: PathBuf,
    lag: Arc<Lag>,
    own: Option<OwnChain>,
    own_tail: Option<ChainTail>,
    /// The chains whose writers have gone, and that are not yet shipped.
    ended: Vec<ChainTail>,
    /// The chains that need no further look.
    settled: HashSet<String>,
    swept: Option<Instant>,
    rechecked: Instant,
    /// Held by the one process that sweeps the folder.
    sweep_lock: Option<File>,
}

/// What to do with a chain that the destination calls complete. An older copy of the disk may have made it so.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Completeness {
    Trust,
    Check,
}

/// Ships every chain in `dir` whose writer has gone, and returns the number of records.
pub(crate) fn ship_ended_chains(
    destination: Box<dyn LogDestination>,
    dir: &Path,
) -> anyhow::Result<u64> {
    let mut worker = Worker::new(destination, dir, None, Arc::default());
    worker.find_ended_chains(Completeness::Check)?;
    while !worker.ended.is_empty() {
        worker.ship_ended()?;
    }
    Ok(worker.lag.shipped.load(Relaxed))
}

impl Worker {
    pub(super) fn new(
        destination: Box<dyn LogDestination>,
        dir: &Path,
        own: Option<OwnChain>,
        lag: Arc<Lag>,
    ) -> Self {
        let (own_tail, ended, settled, swept, sweep_lock) = Default::default();
        let (dir, rechecked) = (dir.to_owned(), Instant::now());
        Self { destination, dir, lag, own, own_tail, ended, settled, swept, rechecked, sweep_lock }
    }

    /// Sends at most one batch of the process's own chain, and one of another chain. Returns
    /// whether more is waiting.
    pub(super) fn step(&mut self) -> anyhow::Result<bool> {
        let is_sweep_due = self.swept.is_none_or(|at| at.elapsed() >= SWEEP_INTERVAL);
        if is_sweep_due || self.own_tail.is_none() {
            self.read_own_cursor()?;
        }
        // The sweep comes first, so that the lag counts ended chains during an outage too.
        if is_sweep_due {
            self.swept = Some(Instant::now());
            if self.ended.is_empty() && self.claim_sweep() {
                self.find_ended_chains(Completeness::Trust)?;
            }
        }
        let has_more = self.ship_own()?;
        self.ship_ended()?;
        Ok(has_more || !self.ended.is_empty())
    }

    fn read_own_cursor(&mut self) -> anyhow::Result<()> {
        let Some(OwnChain { instance, .. }) = &self.own else { return Ok(()) };
        let cursors = self.destination.cursors(std::slice::from_ref(instance))?;
        let seq = cursors.get(instance).map_or(0, |cursor| cursor.seq);
        match &mut self.own_tail {
            Some(tail) if seq >= tail.batch.after => tail.move_to(seq),
            // The destination may have lost records of other chains too.
            _ => {
                self.own_tail = Some(ChainTail::new(instance, seq));
                self.settled.clear();
            }
        }
        self.lag.seq.store(seq, Relaxed);
        Ok(())
    }

    fn ship_own(&mut self) -> anyhow::Result<bool> {
        let (Some(own), Some(tail)) = (&self.own, &mut self.own_tail) else { return Ok(false) };
        let (written, size) = (own.written.load(Acquire), self.destination.batch_size());
        if written <= tail.batch.after {
            return Ok(false);
        }
        let mut is_at_end = tail.fill(size).context("cannot read the log")?;
        if is_at_end && tail.seq < written {
            tail.add_files(LogFiles::local(&self.dir).for_chain(&own.instance).list()?);
            is_at_end = tail.fill(size).context("cannot read the log")?;
        }
        let Some(last) = tail.batch.items.last().map(|item| &item.record) else { return Ok(false) };
        let (time, seq) = (last.ts, last.seq);
        self.lag.set_oldest(tail.batch.items[0].record.ts);
        tail.batch.is_last = last.is_final();
        if !send(&mut *self.destination, tail, &self.lag)? {
            return self.read_own_cursor().map(|()| true);
        }
        self.lag.seq.store(seq, Relaxed);
        self.lag.set_oldest(if is_at_end { Timestamp::now() } else { time });
        Ok(!is_at_end)
    }

    fn claim_sweep(&mut self) -> bool {
        if self.sweep_lock.is_none() {
            let path = self.dir.join(format!("{}.lock", self.destination.name()));
            let lock = new_private_file().create_new(false).create(true).open(path);
            self.sweep_lock = lock.ok().filter(|lock| lock.try_lock().is_ok());
        }
        self.sweep_lock.is_some()
    }

    fn find_ended_chains(&mut self, completeness: Completeness) -> anyhow::Result<()> {
        if self.rechecked.elapsed() >= RECHECK_INTERVAL {
            (self.settled, self.rechecked) = (HashSet::default(), Instant::now());
        }
        let mut chains = self.unsettled_chains()?;
        chains.retain(|_, files| !files.last().is_some_and(LogFile::is_open));
        if chains.is_empty() {
            return Ok(());
        }
        // A writer opens its next segment before it closes the last one.
        let again = self.unsettled_chains()?;
        let last_name = |files: &Vec<LogFile>| files.last().and_then(|file| file.name.clone());
        chains
            .retain(|instance, files| again.get(instance).and_then(last_name) == last_name(files));
        let cursors = self.destination.cursors(&Vec::from_iter(chains.keys().cloned()))?;
        let mut chains = Vec::from_iter(chains);
        // The oldest chain is shipped first, because it is taken from the end.
        chains.sort_by_key(|(_, files)| Reverse(files[0].start()));
        for (instance, files) in chains {
            let cursor = cursors.get(&instance).copied().unwrap_or_default();
            let mut tail = ChainTail::new(&instance, cursor.seq);
            tail.add_files(files);
            let has_no_more = |tail: &mut ChainTail| tail.fill(1).is_ok_and(|is_at_end| is_at_end);
            if cursor.is_complete && (completeness == Completeness::Trust || has_no_more(&mut tail))
            {
                self.settled.insert(instance);
            } else {
                self.ended.push(tail);
            }
        }
        self.lag.ended_chains.store(self.ended.len() as u64, Relaxed);
        Ok(())
    }

    /// The segments of other processes' chains.
    fn unsettled_chains(&self) -> anyhow::Result<HashMap<String, Vec<LogFile>>> {
        let (own, mut chains) = (self.own.as_ref().map(|own| &own.instance), HashMap::default());
        for file in LogFiles::local(&self.dir).list()? {
            let is_wanted = |name: &&String| Some(*name) != own && !self.settled.contains(*name);
            if let Some(instance) = file.instance().filter(is_wanted) {
                chains.entry(instance.clone()).or_insert_with(Vec::new).push(file);
            }
        }
        Ok(chains)
    }

    fn ship_ended(&mut self) -> anyhow::Result<()> {
        let Some(tail) = self.ended.last_mut() else { return Ok(()) };
        let instance = tail.batch.instance.clone();
        let is_done = match tail.fill(self.destination.batch_size()) {
            Ok(true) if tail.seq < tail.batch.after => {
                warn!(
                    "{} has an old copy of chain {instance}, so it cannot show where the chain ends",
                    self.dir.display()
                );
                self.settled.insert(instance);
                true
            }
            Ok(is_at_end) => {
                tail.batch.is_last = is_at_end;
                // If the cursor has moved, the next sweep starts from its new place.
                !send(&mut *self.destination, tail, &self.lag)? || is_at_end
            }
            Err(error) => {
                warn!("cannot read chain {instance} in {}: {error}", self.dir.display());
                self.settled.insert(instance);
                true
            }
        };
        if is_done {
            self.ended.pop();
            self.lag.ended_chains.store(self.ended.len() as u64, Relaxed);
        }
        Ok(())
    }
}

fn send(
    destination: &mut dyn LogDestination,
    tail: &mut ChainTail,
    lag: &Lag,
) -> anyhow::Result<bool> {
    let is_sent = destination.send(&tail.batch)?;
    if is_sent {
        lag.shipped.fetch_add(tail.batch.items.len() as u64, Relaxed);
        lag.rejected.store(destination.rejected(), Relaxed);
        tail.move_to(tail.batch.end().seq);
    }
    Ok(is_sent)
}
