//! Address classes, after IANA's special-purpose registries.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// Ordered from harmless to dangerous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::policy) enum AddressClass {
    Public,
    /// Loopback, private, multicast, and all else that is not globally reachable.
    Private,
    /// Link-local addresses and the cloud services that hand out a machine's credentials.
    Metadata,
}

const fn v4([a, b, c, d]: [u8; 4], prefix: u8) -> IpNet {
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix))
}

const fn v6([a, b, c, d, e, f, g, h]: [u16; 8], prefix: u8) -> IpNet {
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, d, e, f, g, h), prefix))
}

const METADATA: &[IpNet] = &[
    v4([169, 254, 0, 0], 16),                      // link-local: most clouds
    v4([100, 100, 100, 200], 32),                  // Alibaba Cloud
    v4([168, 63, 129, 16], 32),                    // Azure's WireServer, in public space
    v4([192, 0, 0, 192], 32),                      // Oracle Cloud
    v6([0xfe80, 0, 0, 0, 0, 0, 0, 0], 10),         // link-local
    v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 112),    // AWS: instance and pod identity
    v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128), // Google Cloud
    v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128), // Oracle Cloud
    v6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128),  // Scaleway
    v6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128), // Linode
];

const PRIVATE: &[IpNet] = &[
    v4([0, 0, 0, 0], 8),                   // "this network", which reaches loopback
    v4([10, 0, 0, 0], 8),                  // private
    v4([100, 64, 0, 0], 10),               // carrier-grade NAT
    v4([127, 0, 0, 0], 8),                 // loopback
    v4([172, 16, 0, 0], 12),               // private
    v4([192, 0, 0, 0], 24),                // protocol assignments
    v4([192, 0, 2, 0], 24),                // documentation
    v4([192, 88, 99, 0], 24),              // withdrawn 6to4 relays
    v4([192, 168, 0, 0], 16),              // private
    v4([198, 18, 0, 0], 15),               // benchmarking
    v4([198, 51, 100, 0], 24),             // documentation
    v4([203, 0, 113, 0], 24),              // documentation
    v4([224, 0, 0, 0], 3),                 // multicast, reserved, broadcast
    v6([0, 0, 0, 0, 0, 0, 0, 0], 3),       // below global unicast: loopback and others
    v6([0x4000, 0, 0, 0, 0, 0, 0, 0], 2),  // above global unicast
    v6([0x8000, 0, 0, 0, 0, 0, 0, 0], 1),  // unique local, multicast and others
    v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23), // protocol assignments
    v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32), // documentation
    v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20), // documentation
];

/// Globally reachable assignments inside the blocks of [`PRIVATE`].
const PUBLIC: &[IpNet] = &[
    v4([192, 0, 0, 9], 32),
    v4([192, 0, 0, 10], 32),
    v6([0x2001, 1, 0, 0, 0, 0, 0, 1], 128),
    v6([0x2001, 1, 0, 0, 0, 0, 0, 2], 127),
    v6([0x2001, 3, 0, 0, 0, 0, 0, 0], 32),
    v6([0x2001, 4, 0x112, 0, 0, 0, 0, 0], 48),
    v6([0x2001, 0x20, 0, 0, 0, 0, 0, 0], 27),
];

pub(in crate::policy) fn classify(address: IpAddr) -> AddressClass {
    let by_table = |address: IpAddr| {
        let within = |table: &[IpNet]| table.iter().any(|range| range.contains(&address));
        if within(METADATA) {
            AddressClass::Metadata
        } else if within(PRIVATE) && !within(PUBLIC) {
            AddressClass::Private
        } else {
            AddressClass::Public
        }
    };
    let (IpAddr::V6(outer), Some(inner)) = (address, embedded(address)) else {
        return by_table(address);
    };
    let wrapper = match outer.segments() {
        // Teredo also sends to the server that the address names.
        [0x2001, 0, high, low, ..] => by_table(join(high, low).into()),
        // Of the forms outside global unicast, only these two are in use on the open network.
        [0x64, 0xff9b, 0, ..] | [0, 0, 0, 0, 0, 0xffff, ..] => AddressClass::Public,
        _ => by_table(address),
    };
    wrapper.max(by_table(inner.into()))
}

/// The IPv4 address that a packet to `address` ends up at, if `address` embeds one.
pub(in crate::policy) fn embedded(address: IpAddr) -> Option<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return None };
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] // compatible, mapped
        | [0, 0, 0, 0, 0xffff, 0, high, low] // translated
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low] // NAT64
        | [0x64, 0xff9b, 1, _, _, _, high, low] // NAT64, local use
        | [0x2002, high, low, ..] => Some(join(high, low)), // 6to4
        [0x2001, 0, .., high, low] => Some(join(!high, !low)), // Teredo
        _ => None,
    }
}

fn join(high: u16, low: u16) -> Ipv4Addr {
    Ipv4Addr::from(u32::from(high) << 16 | u32::from(low))
}

/// Whether `range` lies wholly inside private space.
pub(in crate::policy) fn is_private_range(range: &IpNet) -> bool {
    /// These ranges embed every IPv4 address, including the public ones.
    const EMBEDDING: [IpNet; 2] = [v6([0; 8], 8), v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 32)];
    if range.prefix_len() == range.max_prefix_len() {
        return classify(range.addr()) == AddressClass::Private;
    }
    PRIVATE.iter().any(|block| block.contains(range))
        && !EMBEDDING.iter().any(|block| block.contains(range) || range.contains(block))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_class(class: AddressClass, addresses: &str) {
        for address in addresses.split_whitespace() {
            assert_eq!(classify(address.parse().unwrap()), class, "{address}");
        }
    }

    #[test]
    fn public_addresses() {
        assert_class(
            AddressClass::Public,
            "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
             192.0.0.9 192.0.0.10 192.31.196.1 198.17.255.255 198.20.0.0 223.255.255.255
             2606:4700::1111 2001:1::1 2001:1::3 2001:3::1 2001:20::1 2001:30::1 2001:200::1
             ::ffff:1.1.1.1 64:ff9b::1.1.1.1 2002:101:101:: 2001:0:808:808::fefe:fefe",
        );
    }

    #[test]
    fn private_and_reserved_addresses() {
        assert_class(
            AddressClass::Private,
            "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 172.16.0.1 192.0.0.8
             192.0.0.170 192.0.2.1 192.88.99.2 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1
             224.0.0.1 240.0.0.1 255.255.255.255
             :: ::1 100::1 2001:1::4 2001:2::1 2001:10::1 2001:db8::1 3fff::1 5f00::1 fc00::1
             fec0::1 ff02::1 64:ff9b:1::1.1.1.1 ::1.1.1.1",
        );
    }

    #[test]
    fn embedded_forms_are_judged_by_the_inner_address() {
        assert_class(
            AddressClass::Private,
            "::ffff:10.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::
             2001:0:808:808::f5ff:fffe 2001:0:a00:1::fefe:fefe",
        );
        assert_class(
            AddressClass::Metadata,
            "::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe::",
        );
    }

    #[test]
    fn metadata_addresses() {
        assert_class(
            AddressClass::Metadata,
            "169.254.169.254 169.254.0.1 100.100.100.200 168.63.129.16 192.0.0.192 fe80::1
             fd00:ec2::254 fd00:ec2::23 fd20:ce::254",
        );
    }

    #[test]
    fn only_ranges_wholly_in_private_space_count_as_private() {
        let private = |range: &str| is_private_range(&range.parse().unwrap());
        assert!(["10.0.0.0/8", "127.0.0.1/32", "::1/128", "fd00::/8"].into_iter().all(private));
        assert!(
            !["10.0.0.0/7", "0.0.0.0/0", "::/0", "::/3", "64:ff9b::/96", "1.1.1.1/32"]
                .into_iter()
                .any(private)
        );
    }
}
