//! `browser.blockPage`: a tunnel that was refused, and that the proxy accepts only to say why.
//!
//! A browser shows nothing of the response to a CONNECT. So the proxy itself ends the tunnel's TLS, and
//! connects to nothing. Each request in the tunnel is authorized on its own, as if it had an absolute URL,
//! because a browser may open a tunnel before a page has linked the asset that it then asks for.

use std::sync::Arc;

use http::HeaderValue;
use tokio::time::timeout;

use crate::identity::Caller;
use crate::policy::{Scheme, Target};
use crate::protocol::tls_hello::may_be_tls;
use crate::proxy::conn::{ConnectionEvent, ConnectionInfo, RefusedTunnel, Teardown, read_some};
use crate::proxy::exchange::{Admission, Downstream, Interrupted};
use crate::proxy::http::Handler;
use crate::proxy::http::h1::{self, NextStage};
use crate::proxy::reject::ErrorResponse;
use crate::sys::pki::HTTP_1;
use crate::tls::{LeafCache, MaybeTls, ServerConfigs};

pub(super) struct BlockPage {
    caller: Arc<Caller>,
    target: Target,
    authorization: Option<HeaderValue>,
    tls: ServerConfigs,
    admission: Admission,
}

impl BlockPage {
    /// Returns `None` if `refusal` must be sent as the response to the tunnel's request.
    pub(super) async fn prepare(
        handler: &Handler,
        leaf_cache: &LeafCache,
        downstream: &Downstream,
        authorization: Option<HeaderValue>,
        refusal: &ErrorResponse,
    ) -> Option<Self> {
        let target = refusal.target.clone().filter(|_| refusal.explanation.has_block_page)?;
        let caller = refusal.caller.clone()?;
        let admission = handler.authorizer.admit_refused_tunnel(&caller, downstream)?;
        let tls = leaf_cache.server_config(target.host(), &caller.agent).await.ok()?;
        let tls = Arc::unwrap_or_clone(tls).with_only_protocol(HTTP_1);
        Some(Self { caller, target, authorization, tls, admission })
    }

    /// `first_bytes` were already read from `client`, which has been told that the tunnel is open.
    pub(super) async fn serve(
        self,
        handler: &Handler,
        downstream: &Downstream,
        client: &mut MaybeTls,
        mut first_bytes: Vec<u8>,
    ) -> Result<NextStage, Interrupted> {
        let Self { caller, target, authorization, tls, admission: _admission } = self;
        let handshake = async {
            if first_bytes.is_empty() {
                read_some(client, &mut first_bytes).await?;
            }
            if may_be_tls(&first_bytes) == Some(false) {
                return Ok(Scheme::Http);
            }
            client
                .accept(&tls, std::mem::take(&mut first_bytes).into())
                .await
                .map(|()| Scheme::Https)
        };
        let Ok(Ok(scheme)) = timeout(caller.policy.settings.timeouts.head, handshake).await else {
            return Ok(NextStage::Close(Teardown::Drop));
        };
        let outer = &downstream.connection;
        let connection = ConnectionInfo {
            denials: outer.denials.clone(),
            refused_tunnel: Some(Box::new(RefusedTunnel { target, scheme, authorization })),
            ..ConnectionInfo::new(outer.peer.clone(), outer.local, outer.mode.clone())
        };
        let mut inner = downstream.clone();
        inner.connection = Arc::new(connection);
        inner.lifecycle.apply(ConnectionEvent::Http1Started);
        h1::serve(handler, &inner, client, first_bytes.into(), None).await
    }
}
