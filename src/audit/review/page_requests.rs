//! Which page needed each refused host, and whether the page only downloaded from it.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::audit::read::{Field, Record};
use crate::policy::Target;
use crate::protocol::credential_names::is_credential_parameter;

/// A request with no referrer belongs to a page that its credential opened at most this long before.
const PAGE_LOAD: SignedDuration = SignedDuration::from_secs(60);

/// Bounds on what an agent chooses: credentials and hosts, and for each host its pages and parameters.
const MAX_ENTRIES: usize = 10_000;
const MAX_PER_HOST: usize = 32;

/// A longer name may have been cut in the record. One with more digits is likely to differ on each load.
const MAX_NAME: usize = 60;
const MAX_DIGITS: usize = 4;

#[derive(Default)]
pub(super) struct PageRequests {
    /// For each credential: the host, the name and the time of its latest page.
    latest_pages: HashMap<String, (String, String, Timestamp)>,
    hosts: HashMap<Target, HostUse>,
}

#[derive(Default)]
struct HostUse {
    pages: BTreeSet<String>,
    was_linked: bool,
    has_download: bool,
    has_other_request: bool,
    parameters: BTreeSet<String>,
}

/// The hosts that one page was refused.
#[derive(Serialize)]
pub(crate) struct PageHosts {
    pub page: String,
    pub hosts: Vec<String>,
}

impl PageRequests {
    /// Takes every decision, in order of time.
    pub(super) fn add(&mut self, decision: &Record) {
        let Some((credential, host)) =
            decision.get(Field::Credential).zip(decision.get(Field::Host))
        else {
            return;
        };
        let is_navigation = decision.is(Field::Navigation, "true");
        if is_navigation && decision.is_allowed() && self.latest_pages.len() < MAX_ENTRIES {
            let name = format!("{host}{}", decision.get(Field::Path).unwrap_or_default());
            self.latest_pages.insert(credential.to_owned(), (host.to_owned(), name, decision.ts));
        }
        let reason = decision
            .get(Field::Reason)
            .filter(|own| ["domain_not_listed", "linked", "reported"].contains(own));
        let Some(target) = reason.and_then(|_| decision.target()) else { return };
        if self.hosts.len() >= MAX_ENTRIES && !self.hosts.contains_key(&target) {
            return;
        }
        let page = self.page_of(decision, credential).filter(|_| !is_navigation);
        let used = self.hosts.entry(target).or_default();
        // A service would also decide on the requests that passed as linked.
        if used.parameters.len() <= MAX_PER_HOST {
            used.parameters.extend(decision.parsed::<Vec<String>>(Field::Parameters));
        }
        if reason == Some("linked") {
            used.was_linked = true;
            return;
        }
        match decision.get(Field::Method) {
            None | Some("CONNECT") => {}
            // A download service takes only HTTPS, and a page cannot be browsed through it.
            Some("GET" | "HEAD")
                if !is_navigation
                    && decision.is(Field::Via, "tls")
                    && decision.get(Field::Path).is_some() =>
            {
                used.has_download = true;
            }
            Some(_) => used.has_other_request = true,
        }
        used.pages.extend(page.filter(|_| used.pages.len() < MAX_PER_HOST));
    }

    /// A request in a tunnel has a referrer, and the tunnel itself has none.
    fn page_of(&self, decision: &Record, credential: &str) -> Option<String> {
        match (self.latest_pages.get(credential), decision.get(Field::Referrer)) {
            (Some((host, name, _)), Some(referrer)) if host == referrer => Some(name.clone()),
            (Some((_, name, opened)), _) if decision.ts.duration_since(*opened) <= PAGE_LOAD => {
                Some(name.clone())
            }
            (_, referrer) => referrer.map(str::to_owned),
        }
    }

    /// Whether only tunnels were refused that a browser opened early, for assets that then passed.
    pub(super) fn needs_only_linked_assets(&self, target: &Target) -> bool {
        self.hosts
            .get(target)
            .is_some_and(|used| used.was_linked && !used.has_download && !used.has_other_request)
    }

    /// The parameters that a `download` service must allow, if pages did nothing but download from `target`.
    pub(super) fn download_parameters(&self, target: &Target) -> Option<&BTreeSet<String>> {
        let used =
            self.hosts.get(target).filter(|used| used.has_download && !used.has_other_request)?;
        let can_be_listed = |name: &String| {
            (1..=MAX_NAME).contains(&name.len())
                && name.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS
                && name.trim() == name
                && !name.contains(['*', '=', '&', ';'])
                && !is_credential_parameter(name)
        };
        (!used.pages.is_empty()
            && used.parameters.len() <= MAX_PER_HOST
            && used.parameters.iter().all(can_be_listed))
        .then_some(&used.parameters)
    }

    /// Groups `targets`, each of which has the text of its rule.
    pub(super) fn group(&self, targets: &BTreeMap<String, Target>) -> Vec<PageHosts> {
        let mut pages = BTreeMap::<_, Vec<_>>::new();
        for (rule, target) in targets {
            for page in self.hosts.get(target).iter().flat_map(|used| &used.pages) {
                pages.entry(page.clone()).or_default().push(rule.clone());
            }
        }
        pages.into_iter().map(|(page, hosts)| PageHosts { page, hosts }).collect()
    }
}
