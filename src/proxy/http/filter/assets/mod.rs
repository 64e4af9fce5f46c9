//! The filters of `browser.linkedAssets`.

mod anonymize;
mod learn;
mod references;
mod scan;

pub(super) use anonymize::AnonymizeFilter;
pub(super) use learn::LearnFilter;
