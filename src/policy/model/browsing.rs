//! The settings of `tools.browser`, apart from its list.

use super::layered::{Layer, LayeredValue};

const DEFAULT_LINKED_PER_HOUR: u64 = 10_000;

/// The keys of one layer. `None` means that the layer does not set that key.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BrowsingConfig {
    pub linked_assets: Option<bool>,
    pub linked_per_hour: Option<u64>,
    pub block_page: Option<bool>,
}

#[derive(Clone, Debug)]
pub(crate) struct BrowsingSettings {
    pub linked_assets: LayeredValue<bool>,
    pub linked_per_hour: LayeredValue<u64>,
    pub block_page: LayeredValue<bool>,
}

impl BrowsingSettings {
    pub(super) fn defaults() -> Self {
        Self {
            linked_assets: LayeredValue::by_default(false),
            linked_per_hour: LayeredValue::by_default(DEFAULT_LINKED_PER_HOUR),
            block_page: LayeredValue::by_default(false),
        }
    }

    pub(super) fn apply(&mut self, layer: Layer, block: BrowsingConfig) {
        self.linked_assets.set(layer, block.linked_assets);
        self.linked_per_hour.set(layer, block.linked_per_hour);
        self.block_page.set(layer, block.block_page);
    }
}
