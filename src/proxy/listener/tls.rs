//! The handshake on the TLS listener, which `proxy.tls` configures.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rustls::CertificateError;

use crate::control::ControlPlane;
use crate::identity::PeerTls;
use crate::limits::cost;
use crate::policy::{DenyReason, Detail, Host};
use crate::protocol::tls_hello::may_be_tls;
use crate::proxy::conn::ConnectionEvent;
use crate::proxy::exchange::Downstream;
use crate::proxy::reject::Refusal;
use crate::tls::MaybeTls;

/// Completes the handshake that begins with `hello`, with the certificate of the current policy.
pub(super) async fn accept(
    control: &ControlPlane,
    downstream: &Downstream,
    stream: &mut MaybeTls,
    hello: Bytes,
) -> Result<(), Refusal> {
    if may_be_tls(&hello) == Some(false) {
        return Err(Refusal::bad_request(Detail::TlsRequired));
    }
    downstream.lifecycle.apply(ConnectionEvent::HeadStarted);
    downstream.lifecycle.memory.add(cost::TLS).map_err(Refusal::out_of_memory)?;
    let vault = Arc::clone(&control.snapshot().vault);
    let listener = vault.listener().ok_or(Refusal::bad_request(Detail::TlsListenerRemoved))?;
    stream.accept(&listener.configs, hello).await.map_err(handshake_refusal)?;

    let malformed = Refusal::new(DenyReason::CredentialsInvalid, Detail::MalformedCertificate);
    let chain = stream.tls().and_then(|tls| tls.peer_certificates());
    let certificate =
        chain.map(|chain| listener.parse_client(chain).ok_or(malformed)).transpose()?;
    let server = stream.server_name().and_then(|name| Host::parse(name).ok());
    let _ = downstream.connection.peer.tls.set(Arc::new(PeerTls { server, certificate }));
    downstream.lifecycle.apply(ConnectionEvent::TlsAccepted);
    Ok(())
}

fn handshake_refusal(error: io::Error) -> Refusal {
    use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
    tracing::debug!(%error, "a handshake on the TLS listener failed");
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(NoCertificatesPresented) => {
            Refusal::new(DenyReason::CredentialsMissing, Detail::MissingCertificate)
        }
        Some(InvalidCertificate(CertificateError::Other(_))) => {
            Refusal::new(DenyReason::CredentialsInvalid, Detail::UnsupportedCertificate)
        }
        Some(InvalidCertificate(_)) => {
            Refusal::new(DenyReason::CredentialsInvalid, Detail::UntrustedCertificate)
        }
        _ => Refusal::bad_request(Detail::TlsHandshakeFailed),
    }
}
