//! `browser.linkedAssets`: whether a linked asset may be loaded.

use crate::policy::model::rights::Rights;
use crate::policy::model::target::Target;
use crate::policy::model::verdict::{AllowReason, HostMatch};

impl Rights {
    /// The match for an asset at `target` that was reached from a page of `source`. The page's host must still
    /// be listed.
    pub(super) fn match_linked(&self, target: &Target, source: &Target) -> Option<HostMatch> {
        let is_allowed = self.pages_link_assets(source)
            && self.check_deny_lists(source).is_ok()
            && self.effective.allows_port(target.port());
        is_allowed.then(|| {
            HostMatch::new(AllowReason::Linked, self.effective.browsing.linked_assets.layer)
        })
    }
}
