//! The handshake with which `egret run --proxy` attaches one connection of its jail to this proxy.
//!
//! The handshake gives a credential, and says which of the jail's listeners accepted the connection.
//! The connection is then served as if that listener were this proxy's own. The handshake allows
//! nothing: each request that follows is authenticated, authorized and recorded.

use std::num::NonZeroU16;

use http::HeaderValue;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;

use crate::identity::{CredentialKey, ListenerAuth, Peer};
use crate::policy::{Detail, Target};
use crate::proxy::authz::Authorizer;
use crate::proxy::conn::{ConnectionEvent, ConnectionInfo, ListenerMode, Teardown};
use crate::proxy::exchange::Downstream;
use crate::proxy::reject::{ErrorResponse, Refusal};
use crate::tls::{FrameKind, MaybeTls, read_frame};

/// How many lines may wait for a launcher that does not read. Further lines are dropped.
const MAX_QUEUED_DENIALS: usize = 16;

/// The payload of the handshake frame, as JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AttachHandshake {
    /// A value of `Proxy-Authorization`.
    authorization: String,
    listener: JailListener,
}

/// The wire format of a [`ListenerMode`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum JailListener {
    Proxy,
    ByName(NonZeroU16),
    ByNameOr(String),
    To(String),
}

impl AttachHandshake {
    /// Builds the frame for a connection to a jail's listener with this `mode`.
    pub(crate) fn encode(
        authorization: &HeaderValue,
        mode: &ListenerMode,
    ) -> anyhow::Result<Vec<u8>> {
        let listener = match mode {
            ListenerMode::Proxy => JailListener::Proxy,
            ListenerMode::ByName(port) => JailListener::ByName((*port).try_into()?),
            ListenerMode::ByNameOr(target) => JailListener::ByNameOr(target.to_string()),
            ListenerMode::To(target) => JailListener::To(target.to_string()),
            ListenerMode::SecureProxy => anyhow::bail!("a jail has no TLS listener"),
        };
        let handshake = Self { authorization: authorization.to_str()?.to_owned(), listener };
        Ok(FrameKind::Handshake.encode(&serde_json::to_vec(&handshake)?))
    }

    /// `first_bytes` were already read from `stream`. The client must send nothing after the frame
    /// until it has the reply.
    async fn read(
        stream: &mut MaybeTls,
        mut first_bytes: &[u8],
    ) -> Option<(HeaderValue, ListenerMode)> {
        let (_, payload) = read_frame(&mut (&mut first_bytes).chain(stream)).await.ok()??;
        let Self { authorization, listener } = serde_json::from_slice(&payload).ok()?;
        let mode = match listener {
            JailListener::Proxy => ListenerMode::Proxy,
            JailListener::ByName(port) => ListenerMode::ByName(port.get()),
            JailListener::ByNameOr(target) => {
                ListenerMode::ByNameOr(Target::from_connect(&target).ok()?)
            }
            JailListener::To(target) => ListenerMode::To(Target::from_connect(&target).ok()?),
        };
        first_bytes.is_empty().then_some((authorization.try_into().ok()?, mode))
    }
}

/// Whether `first_bytes` begin a handshake. No client in a jail may send one, whether the jail is
/// this process's own or is attached.
pub(super) fn is_handshake(peer: &Peer, first_bytes: &[u8]) -> bool {
    let is_jailed = matches!(peer.auth, ListenerAuth::Launched(_)) || peer.attached.is_some();
    !is_jailed && first_bytes.starts_with(&[FrameKind::Handshake as u8])
}

/// Answers a handshake, and returns the description of the connection that `stream` now carries.
pub(super) async fn accept(
    authorizer: &Authorizer,
    downstream: &Downstream,
    stream: &mut MaybeTls,
    first_bytes: &[u8],
) -> Result<ConnectionInfo, Teardown> {
    let Downstream { connection, lifecycle, .. } = downstream;
    lifecycle.apply(ConnectionEvent::HeadStarted);
    let (key, mode) =
        authenticate(authorizer, downstream, stream, first_bytes).await.map_err(|response| {
            Teardown::SendAndClose(FrameKind::Denial.encode(response.terminal_line().as_bytes()))
        })?;
    let written = stream.write_all(&FrameKind::Accepted.encode(&[])).await;
    written.and(stream.flush().await).or(Err(Teardown::Drop))?;
    lifecycle.apply(ConnectionEvent::AttachAccepted);

    let (sender, receiver) = mpsc::channel(MAX_QUEUED_DENIALS);
    stream.add_framing(receiver);
    // The rest of the peer stays, so the listener's `allowFrom` and the client's certificate still
    // bind every request.
    let peer = Peer { attached: Some(Box::new(key)), ..connection.peer.clone() };
    let attached = ConnectionInfo::new(peer, connection.local, mode);
    Ok(ConnectionInfo { denials: Some(sender), ..attached })
}

/// Reads the handshake and checks its credential. A refusal is recorded.
async fn authenticate(
    authorizer: &Authorizer,
    downstream: &Downstream,
    stream: &mut MaybeTls,
    first_bytes: &[u8],
) -> Result<(CredentialKey, ListenerMode), Box<ErrorResponse>> {
    let Some((authorization, mode)) = AttachHandshake::read(stream, first_bytes).await else {
        let refusal = Refusal::bad_request(Detail::InvalidAttachHandshake);
        return Err(authorizer.refuse_unparsed(downstream, None, &refusal).await);
    };
    let caller = authorizer.authenticate_connection(downstream, authorization).await?;
    Ok((caller.key.clone(), mode))
}
