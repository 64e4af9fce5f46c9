//! The whole report for one credential.

use serde::Serialize;

use super::way::Class::{Narrow, Open};
use super::way::WayOut;
use super::{hosts, services};
use crate::policy::model::layer_config::{Mode, SandboxLevel};
use crate::policy::model::rights::Rights;

const LINKED_ASSETS: &str =
    "A listed site that shows markup or redirects as its visitor asks lets the agent link any URL.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Exposure {
    /// The open ways come first.
    pub ways_out: Vec<WayOut>,
    /// What a narrow way can still lead to.
    pub notes: Vec<&'static str>,
}

impl Rights {
    pub(crate) fn exposure(&self) -> Exposure {
        let mut ways_out = hosts::ways(self);
        ways_out.extend(self.services().flat_map(|service| services::ways(service)));
        if self.effective.sandbox.value == SandboxLevel::None {
            ways_out.push(Open.way("no_jail", "*", "set sandbox to \"strict\" or \"normal\""));
        }
        if self.effective.mode.value != Mode::Enforce && self.network_tools().next().is_some() {
            ways_out.push(Open.way("mode", "*", "set network.mode to \"enforce\""));
        }
        if !self.is_narrowed() {
            let run = &self.effective.run;
            let sockets = run
                .sockets
                .items()
                .map(|own| Open.way("socket", own.display(), "remove it from run.sockets"));
            let devices = run
                .devices
                .items()
                .map(|own| Open.way("device", own.display(), "remove it from run.devices"));
            let ports = run
                .publish
                .items()
                .map(|own| Open.way("published_port", own, "remove it from run.publish"));
            ways_out.extend(sockets.chain(devices).chain(ports));
        }
        if self.loads_linked_assets() {
            ways_out.push(Narrow.way("linked_assets", "*", "set browser.linkedAssets to false"));
        }
        let notes = self.services().flat_map(|service| services::notes(service));
        let notes = notes.chain(self.loads_linked_assets().then_some(LINKED_ASSETS)).collect();
        Exposure { ways_out, notes }.sorted()
    }
}

impl Exposure {
    /// Adds the ways of `agent`, for which this credential may act.
    pub(crate) fn add_through(&mut self, agent: &str, other: Self) {
        self.notes.extend(other.notes);
        // These exist only in a jail that was launched as that agent.
        let is_shared = |way: &WayOut| ["socket", "device", "published_port"].contains(&way.kind);
        self.ways_out.extend(other.ways_out.into_iter().filter(|way| !is_shared(way)).map(|way| {
            WayOut {
                through: Some(agent.to_owned()),
                fix: format!("remove {agent:?} from actsFor, or for that agent: {}", way.fix),
                ..way
            }
        }));
    }

    pub(crate) fn sorted(mut self) -> Self {
        self.ways_out.sort();
        self.ways_out.dedup();
        self.notes.sort_unstable();
        self.notes.dedup();
        self
    }
}
