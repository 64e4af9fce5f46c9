//! `tools.run`: how `egret run` launches an agent.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_with::skip_serializing_none;
use strum::{EnumString, VariantNames};

use super::layered::{Layer, LayeredList, LayeredValue, ListEdit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, EnumString, VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum Home {
    Private,
    Persistent,
}

/// `run.limits`. `None` means no limit.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct RunLimits {
    pub memory: Option<u64>,
    /// Threads count too.
    pub processes: Option<u64>,
    /// The size of each private folder.
    pub tmp: Option<u64>,
}

/// The block of one layer. `None` means that the layer does not set that key.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunConfig {
    pub command: Option<Arc<[String]>>,
    pub home: Option<Home>,
    pub env: Option<Arc<[(String, String)]>>,
    pub inherit_env: Option<ListEdit<[String]>>,
    pub publish: Option<ListEdit<[u16]>>,
    pub sockets: Option<ListEdit<[PathBuf]>>,
    pub devices: Option<ListEdit<[PathBuf]>>,
    pub limits: Option<RunLimits>,
}

#[derive(Clone, Debug)]
pub(crate) struct RunSettings {
    pub command: LayeredValue<Option<Arc<[String]>>>,
    pub home: LayeredValue<Home>,
    /// The layers add up. Of two values for one name, the later stands.
    pub env: LayeredList<[(String, String)]>,
    /// Globs for names. Unset means every variable.
    pub inherit_env: LayeredList<[String]>,
    pub publish: LayeredList<[u16]>,
    /// Each is a path, or `$NAME` for the path in that variable.
    pub sockets: LayeredList<[PathBuf]>,
    /// Patterns for paths in `/dev`.
    pub devices: LayeredList<[PathBuf]>,
    /// A layer overrides only the limits that it sets.
    pub limits: LayeredValue<RunLimits>,
}

impl RunSettings {
    pub(super) fn defaults() -> Self {
        Self {
            command: LayeredValue::by_default(None),
            home: LayeredValue::by_default(Home::Private),
            env: LayeredList::default(),
            inherit_env: LayeredList::default(),
            publish: LayeredList::default(),
            sockets: LayeredList::default(),
            devices: LayeredList::default(),
            limits: LayeredValue::by_default(RunLimits::default()),
        }
    }

    pub(super) fn apply(&mut self, layer: Layer, block: &RunConfig) {
        self.command.set(layer, block.command.clone().map(Some));
        self.home.set(layer, block.home);
        self.env.parts.extend(block.env.clone().map(|env| (layer, env)));
        self.inherit_env.edit(layer, block.inherit_env.as_ref());
        self.publish.edit(layer, block.publish.as_ref());
        self.sockets.edit(layer, block.sockets.as_ref());
        self.devices.edit(layer, block.devices.as_ref());
        let inherited = self.limits.value;
        let limits = block.limits.map(|own| RunLimits {
            memory: own.memory.or(inherited.memory),
            processes: own.processes.or(inherited.processes),
            tmp: own.tmp.or(inherited.tmp),
        });
        self.limits.set(layer, limits);
    }
}
