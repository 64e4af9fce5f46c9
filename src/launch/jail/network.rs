//! A jail's network: only loopback, with sockets that the proxy serves from outside.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::OwnedFd;

use anyhow::Context;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, bind, listen, recv, send,
    socket_with,
};

/// This is also the address that resolvers use when no server is configured.
const NAME_SERVER: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 53);

const LOOPBACK_INDEX: u32 = 1;

/// Returns the DNS server's socket, followed by a listener for each address.
pub(super) fn bind_sockets(addresses: &[SocketAddrV4]) -> anyhow::Result<Vec<OwnedFd>> {
    bring_up_loopback().context("cannot set up the network namespace")?;
    for address in
        BTreeSet::from_iter(addresses.iter().map(|own| *own.ip()).filter(|own| !own.is_loopback()))
    {
        add_address(address).with_context(|| format!("cannot listen on {address} in the jail"))?;
    }
    // The network namespace is private to the jail, so its servers may bind any port.
    let _ = std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
    let listener = |address: &SocketAddrV4| {
        let socket =
            socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        bind(&socket, address)
            .with_context(|| format!("cannot listen on {address} in the jail"))?;
        listen(&socket, 4096)?;
        Ok(socket)
    };
    std::iter::once(Ok(UdpSocket::bind(NAME_SERVER)?.into()))
        .chain(addresses.iter().map(listener))
        .collect()
}

/// `ip link set lo up`
fn bring_up_loopback() -> std::io::Result<()> {
    let up = libc::IFF_UP.to_ne_bytes();
    request(libc::RTM_SETLINK, &[[0; 4], LOOPBACK_INDEX.to_ne_bytes(), up, up].concat())
}

/// `ip address add ADDRESS/32 dev lo`
fn add_address(address: Ipv4Addr) -> std::io::Result<()> {
    let interface =
        [[libc::AF_INET as u8, 32, 0, libc::RT_SCOPE_UNIVERSE], LOOPBACK_INDEX.to_ne_bytes()];
    let attribute = [8u16.to_ne_bytes(), libc::IFA_LOCAL.to_ne_bytes()];
    request(
        libc::RTM_NEWADDR,
        &[interface.concat(), attribute.concat(), address.octets().into()].concat(),
    )
}

/// Sends one netlink message (rtnetlink(7)), and waits for its acknowledgement.
fn request(kind: u16, body: &[u8]) -> std::io::Result<()> {
    let (length, flags) = (16 + body.len() as u32, (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16);
    let message =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body];
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    send(&socket, &message.concat(), SendFlags::empty())?;
    let mut reply = [0; 128];
    recv(&socket, &mut reply, RecvFlags::empty())?;
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        error => Err(std::io::Error::from_raw_os_error(-error)),
    }
}
