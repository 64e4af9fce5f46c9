//! The parts of the proxy that the admin listener reports on.

use std::sync::Arc;

use crate::audit::ship::Lag;
use crate::control::ControlPlane;
use crate::proxy::conn::Drain;
use crate::proxy::exchange::Registry;
use crate::proxy::record::Recorder;
use crate::tls::CaFiles;

pub(crate) struct StatusSources {
    pub control: Arc<ControlPlane>,
    pub recorder: Arc<Recorder>,
    pub registry: Arc<Registry>,
    pub drain: Drain,
    pub lags: Vec<Arc<Lag>>,
    pub ca_files: CaFiles,
}

impl StatusSources {
    /// Why this process should get no new clients, or `None` if it is ready.
    pub(super) fn unready_reason(&self) -> Option<&'static str> {
        let conditions = [
            (self.drain.has_begun(), "draining"),
            (self.control.liveness.is_failing(), "enforcement_unavailable"),
            (self.recorder.log.is_down(), "audit_unavailable"),
            (self.control.is_store_down(), "store_unavailable"),
        ];
        conditions.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }
}
