//! The jail's DNS server. It forwards no query: every name but `localhost` resolves to the
//! proxy's listeners.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use hickory_resolver::proto::op::{Message, MessageType};
use hickory_resolver::proto::rr::{Record, RecordType};

use super::listeners::CATCH_ALL_ADDRESS;

const TTL: u32 = 3600;

/// `names` are those that have an address of their own.
pub(super) fn serve(socket: UdpSocket, names: BTreeMap<String, Ipv4Addr>) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let socket = tokio::net::UdpSocket::from_std(socket)?;
    tokio::spawn(async move {
        let mut packet = [0; 1500];
        loop {
            if let Ok((length, client)) = socket.recv_from(&mut packet).await
                && let Some(answer) = answer(&packet[..length], &names)
            {
                let _ = socket.send_to(&answer, client).await;
            }
        }
    });
    Ok(())
}

fn answer(packet: &[u8], names: &BTreeMap<String, Ipv4Addr>) -> Option<Vec<u8>> {
    let request = Message::from_vec(packet)
        .ok()
        .filter(|message| message.metadata.message_type == MessageType::Query)?;
    let query = request.queries.first()?.clone();
    let mut response = Message::response(request.metadata.id, request.metadata.op_code);
    response.metadata.recursion_desired = request.metadata.recursion_desired;
    response.metadata.recursion_available = true;
    if query.query_type() == RecordType::A {
        let name = query.name().to_lowercase().to_ascii();
        let address = match names.get(name.trim_end_matches('.')) {
            Some(own) => *own,
            None if query.name().is_localhost() => Ipv4Addr::LOCALHOST,
            None => CATCH_ALL_ADDRESS,
        };
        response.add_answer(Record::from_rdata(
            query.name().clone(),
            TTL,
            IpAddr::V4(address).into(),
        ));
    }
    response.add_query(query);
    response.to_vec().ok()
}
