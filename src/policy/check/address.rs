//! The address guard: the check of the addresses that a name resolved to.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

use smallvec::SmallVec;

use crate::policy::model::address::{self, AddressClass};
use crate::policy::model::layer_config::SandboxLevel;
use crate::policy::model::rights::Rights;
use crate::policy::model::rule::Pattern;
use crate::policy::model::target::{Host, Target};
use crate::policy::model::verdict::{AllowReason, Denial, DenyReason, HostMatch};

/// Proof that a target and these addresses passed the address guard. Only this file can create one.
#[derive(Clone, Debug)]
pub(crate) struct Permit {
    target: Target,
    addresses: SmallVec<[IpAddr; 2]>,
}

impl Permit {
    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }
}

impl Host {
    /// Whether the host is an address that the guard refuses, or `localhost`.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Address(address) => address::classify(*address) != AddressClass::Public,
            Self::Name(_) => self.is_named("localhost"),
        }
    }
}

impl Rights {
    /// Checks the addresses that a name resolved to, or the target itself if it is an address.
    /// If one address is refused, the request is refused.
    pub(in crate::policy) fn check_addresses(
        &self,
        matched: &HostMatch,
        target: &Target,
        resolved: &[IpAddr],
    ) -> Result<Permit, Denial> {
        let addresses: SmallVec<_> = match target.host() {
            _ if matched.reason == AllowReason::Internal => SmallVec::new(),
            Host::Address(address) => SmallVec::from_slice(&[*address]),
            Host::Name(_) => resolved.iter().map(IpAddr::to_canonical).collect(),
        };
        let port = target.port();
        let at = |address, denial| Denial { address: Some(address), ..denial };
        for &address in &addresses {
            self.check_deny_lists(&Target::new(Host::Address(address), port))
                .map_err(|denial| at(address, denial))?;
        }
        let is_proxy =
            |address: &&IpAddr| self.proxy_addresses.reached_by(SocketAddr::new(**address, port));
        if let Some(&address) = addresses.iter().find(is_proxy) {
            return Err(at(address, DenyReason::ProxyLoop.into()));
        }
        // The denial names the first address of the most dangerous class.
        let classes = addresses
            .iter()
            .map(|&address| (self.refused_class(matched, target, address), address));
        match classes.min_by_key(|&(class, _)| Reverse(class)) {
            None | Some((AddressClass::Public, _)) => {
                Ok(Permit { target: target.clone(), addresses })
            }
            Some((AddressClass::Private, address)) => {
                let layer = self.effective.sandbox.layer;
                Err(at(address, Denial::by(DenyReason::PrivateAddress, layer)))
            }
            Some((AddressClass::Metadata, address)) => {
                Err(at(address, DenyReason::MetadataAddress.into()))
            }
        }
    }

    /// The class of `address`, or `Public` if the policy exempts the address from the guard.
    fn refused_class(&self, matched: &HostMatch, target: &Target, address: IpAddr) -> AddressClass {
        let private = &self.effective.private;
        let as_target = Target::new(Host::Address(address), target.port());
        let class = address::classify(address);
        let is_exempt = match class {
            AddressClass::Public => true,
            // A page chose this host, so only its name in the policy shows that the operator knows it.
            _ if matched.reason == AllowReason::Linked => {
                class == AddressClass::Private
                    && matches!(target.host(), Host::Name(_))
                    && private.find(target).is_some()
            }
            AddressClass::Private => {
                matched.allows_private
                    || self.effective.sandbox.value == SandboxLevel::None
                    || private.find(target).or_else(|| private.find(&as_target)).is_some()
            }
            AddressClass::Metadata => private.parts.iter().any(|(_, set)| {
                let mut exact = false;
                set.visit(as_target.host(), &mut |rule| {
                    exact |= rule.covers_port(target.port())
                        && *rule.pattern() == Pattern::Range(address.into());
                });
                exact
            }),
        };
        if is_exempt { AddressClass::Public } else { class }
    }
}
