//! Starts the threads that copy a running proxy's audit log to the store and to the collector.

use std::sync::Arc;

use super::ControlPlane;
use super::collector::Collector;
use crate::audit::ship::{LogDestination, OwnChain, SharedLog, Shipper};
use crate::config::{AuditSettings, StatePaths};

pub(crate) fn start_shippers(
    control: &Arc<ControlPlane>,
    paths: &StatePaths,
    settings: &AuditSettings,
    own: &OwnChain,
) -> std::io::Result<Vec<Shipper>> {
    let mut destinations = Vec::<Box<dyn LogDestination>>::new();
    if settings.shared {
        destinations.push(Box::new(SharedLog::new(&paths.store, None)));
    }
    if let Some(export) = &settings.export {
        let control = Arc::clone(control);
        let route = move || {
            let snapshot = control.snapshot();
            (Arc::clone(&snapshot.policy), snapshot.vault.parent().cloned())
        };
        destinations.push(Box::new(Collector::new(export, &paths.audit, Box::new(route))));
    }
    let start = |destination| Shipper::start(destination, &paths.audit, Some(own.clone()));
    destinations.into_iter().map(start).collect()
}
