//! Intercepting a tunnel's TLS: one handshake with the client, and another with the origin.

use std::io;

use bytes::Bytes;
use tokio::time::timeout;

use crate::audit::Outcome;
use crate::policy::{DenyReason, Detail};
use crate::proxy::conn::Teardown;
use crate::proxy::exchange::Exchange;
use crate::proxy::http::UpstreamHttp;
use crate::proxy::record::Recorder;
use crate::proxy::reject::{Refusal, TLS_ACCESS_DENIED};
use crate::tls::{LeafCache, MaybeTls};
use crate::upstream::{Alpn, TlsClient, UpstreamConn, UpstreamSocket};

/// Adds a layer of TLS to `client`, and returns the connection to the origin if that handshake
/// succeeded too. Otherwise each request connects again, and its response says what is wrong.
pub(super) async fn intercept(
    leaf_cache: &LeafCache,
    tls: &TlsClient,
    recorder: &Recorder,
    tunnel: &Exchange,
    client: &mut MaybeTls,
    origin: Option<UpstreamSocket>,
    hello: Bytes,
) -> Result<Option<UpstreamHttp>, Teardown> {
    let host = tunnel.target().host();
    let config = match leaf_cache.server_config(host, &tunnel.caller().agent).await {
        Ok(config) => config,
        Err(detail) => {
            tunnel.refuse(&Refusal::new(DenyReason::CaUnavailable, detail)).await;
            return Err(Teardown::SendAndClose(TLS_ACCESS_DENIED.into()));
        }
    };
    let caller = tunnel.caller();
    let time_limit = caller.policy.settings.timeouts.head;
    let with_client = async { timeout(time_limit, client.accept(&config, hello)).await? };
    let with_origin = async {
        let Some(origin) = origin else { return Ok(None) };
        let alpn = Alpn::Http1OrHttp2;
        Ok(UpstreamConn::handshake_tls(origin, &caller, host, tls, alpn).await.ok())
    };
    match tokio::try_join!(with_client, with_origin) {
        Ok(((), upstream)) => Ok(upstream),
        Err(error) => {
            record_failed_handshake(recorder, tunnel, &error).await;
            Err(Teardown::Drop)
        }
    }
}

/// A client may reject a certificate with an alert, with an alert that cannot be decrypted, or by
/// closing. So a failed handshake with no other cause is taken to mean that the CA is not trusted.
async fn record_failed_handshake(recorder: &Recorder, tunnel: &Exchange, error: &io::Error) {
    let (id, target) = (tunnel.request.id, tunnel.target());
    tracing::debug!(%id, %target, %error, "the TLS handshake with a client failed");
    let detail = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::NoApplicationProtocol) => Detail::AlpnNotHttp,
        Some(rustls::Error::PeerIncompatible(_)) => Detail::NoCommonCipher,
        _ if error.kind() == io::ErrorKind::TimedOut => {
            tunnel.set_outcome(Outcome::Timeout);
            return;
        }
        _ => {
            tunnel.set_outcome(Outcome::CaNotTrusted);
            recorder.notify(|| {
                format!(
                    "Egret intercepts TLS to {target}, and the client does not trust Egret's \
                     certificate authority (ca_not_trusted). `egret ca export` prints the CA."
                )
            });
            return;
        }
    };
    tunnel.refuse(&Refusal::new(DenyReason::ProtocolNotAllowed, detail)).await;
}
