//! One client connection, from its first byte to its close.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::detect::{Detected, detect};
use super::proxy_protocol;
use crate::control::Role;
use crate::limits::{RunQueue, run_queued};
use crate::policy::{DenyReason, Detail};
use crate::proxy::authz::Authorizer;
use crate::proxy::conn::{
    ConnectionEvent, ConnectionInfo, ConnectionState, Interrupt, Lifecycle, MAX_READ, Teardown,
    poll_read_with,
};
use crate::proxy::exchange::{Downstream, Interrupted, Registry};
use crate::proxy::http::Handler;
use crate::proxy::http::h1::{self, NextStage};
use crate::proxy::reject::Refusal;
use crate::proxy::tunnel::TunnelService;
use crate::tls::MaybeTls;

/// How long a client has to read the last response and close its side.
const LINGER: Duration = Duration::from_secs(2);

/// A new connection runs this long ahead of the anonymous run queue. That is enough to authenticate,
/// so an agent's connection does not wait behind those that never do.
const NEW_CONNECTION_TIME: Duration = Duration::from_micros(200);

pub(crate) struct ConnectionService {
    pub authorizer: Arc<Authorizer>,
    pub handler: Arc<Handler>,
    pub tunnels: TunnelService,
    pub registry: Arc<Registry>,
    /// The run queue of the connections on which no agent has authenticated.
    pub anonymous: Arc<RunQueue>,
    pub role: Role,
}

/// How the stages ended.
enum Dispatched {
    Ended(Teardown),
    /// The stream now carries this connection from a jail or a balancer's client, which goes through the stages in turn.
    Replaced(Box<ConnectionInfo>),
}

impl ConnectionService {
    pub(super) async fn serve(self: Arc<Self>, mut downstream: Downstream, mut stream: MaybeTls) {
        let lifecycle = Arc::clone(&downstream.lifecycle);
        let anonymous = |spent| (spent > NEW_CONNECTION_TIME).then_some(&self.anonymous);
        let queue = |spent| lifecycle.run_queue.get().or_else(|| anonymous(spent));
        run_queued(pin!(self.run(&mut downstream, &mut stream)), queue).await;
        // The socket closes before the connection stops counting as open.
        drop(stream);
    }

    async fn run(&self, downstream: &mut Downstream, stream: &mut MaybeTls) {
        let client = downstream.connection.peer.client.ip();
        let mut is_from_balancer = self.role == Role::Serve
            && self.authorizer.control.snapshot().policy.settings.is_balancer(client);
        let result = loop {
            // An interrupt drops the other future, which stops every byte at once.
            let dispatched = tokio::select! {
                biased;
                interrupted = wait_for_interrupt(downstream) => Err(interrupted),
                dispatched = self.dispatch(downstream, stream, std::mem::take(&mut is_from_balancer)) => dispatched,
            };
            match dispatched {
                Ok(Dispatched::Replaced(connection)) => downstream.connection = connection.into(),
                Ok(Dispatched::Ended(teardown)) => break Ok(teardown),
                Err(interrupted) => break Err(interrupted),
            }
        };
        Box::pin(self.finish(downstream, stream, result)).await;
    }

    async fn finish(
        &self,
        downstream: &Downstream,
        stream: &mut MaybeTls,
        result: Result<Teardown, Interrupted>,
    ) {
        let lifecycle = &downstream.lifecycle;
        let teardown = match (result, lifecycle.interrupt.get()) {
            (Err(interrupted), _) => self.on_interrupt(downstream, interrupted).await,
            (Ok(teardown), None) => teardown,
            // The stage failed because of the interrupt, and may have stopped in mid-message.
            (Ok(_), Some(interrupt)) => {
                if let Interrupt::Refused(_, receipt) = interrupt {
                    receipt.written().await;
                }
                Teardown::Reset
            }
        };
        lifecycle.apply(ConnectionEvent::Closed);
        match teardown {
            Teardown::Drop => {}
            Teardown::Reset => stream.reset_on_drop(),
            Teardown::Close => self.close(lifecycle, stream, &[]).await,
            Teardown::SendAndClose(last) => self.close(lifecycle, stream, &last).await,
        }
    }

    /// The larger stages are boxed, so that an idle tunnel holds no memory for those it has passed.
    async fn dispatch(
        &self,
        downstream: &Downstream,
        stream: &mut MaybeTls,
        is_from_balancer: bool,
    ) -> Result<Dispatched, Interrupted> {
        if is_from_balancer {
            let accepted =
                Box::pin(proxy_protocol::accept(&self.authorizer, downstream, stream)).await;
            return Ok(
                accepted.map_or_else(Dispatched::Ended, |own| Dispatched::Replaced(own.into()))
            );
        }
        let detected = Box::pin(detect(&self.authorizer, downstream, stream)).await;
        let next_stage = match detected {
            Detected::Http(read_ahead) => {
                Box::pin(h1::serve(&self.handler, downstream, stream, read_ahead, None)).await?
            }
            Detected::Tunnel(request, read_ahead) => NextStage::Tunnel(request, read_ahead),
            Detected::Attached(connection) => return Ok(Dispatched::Replaced(connection)),
            Detected::Ended(teardown) => return Ok(Dispatched::Ended(teardown)),
        };
        Ok(Dispatched::Ended(match next_stage {
            NextStage::Tunnel(request, read_ahead) => {
                self.tunnels.serve(downstream, stream, request, read_ahead).await?
            }
            NextStage::WebSocket(websocket, read_ahead) => {
                Box::pin(self.tunnels.serve_websocket(stream, websocket, read_ahead)).await
            }
            NextStage::Close(teardown) => teardown,
        }))
    }

    /// Decides what the client of an interrupted connection is told.
    async fn on_interrupt(&self, downstream: &Downstream, interrupted: Interrupted) -> Teardown {
        if let Some(response) = interrupted.error_response().await {
            return Teardown::SendAndClose(response.to_bytes());
        }
        let refusal = match (&interrupted.interrupt, interrupted.state) {
            (Interrupt::Refused(..), _) => return Teardown::Reset,
            (Interrupt::HeadTimeout, ConnectionState::ReadingHead) => {
                Refusal::bad_request(Detail::HeadTimeout)
            }
            (Interrupt::Evicted | Interrupt::Shutdown, ConnectionState::ReadingHead) => {
                Refusal::new(DenyReason::Overloaded, Detail::ClosedBeforeDecision)
            }
            (_, ConnectionState::Accepted | ConnectionState::KeepAlive) => return Teardown::Drop,
            _ => return Teardown::Reset,
        };
        let tunnel = interrupted.exchanges.last().map(|tunnel| &**tunnel);
        let response = self.authorizer.refuse_unparsed(downstream, tunnel, &refusal).await;
        Teardown::SendAndClose(response.to_bytes())
    }

    /// Closing a socket that has unread bytes resets it, and the client may then lose the response.
    /// So this half-closes, and keeps reading for a while (RFC 9112, section 9.6).
    async fn close(&self, lifecycle: &Lifecycle, stream: &mut MaybeTls, last_bytes: &[u8]) {
        let linger = tokio::time::timeout(LINGER, async {
            stream.write_all(last_bytes).await?;
            stream.shutdown().await?;
            let may_linger = !matches!(lifecycle.interrupt.get(), Some(Interrupt::Evicted));
            while may_linger
                && !self.is_at_capacity()
                && poll_fn(|cx| poll_read_with(stream, cx, MAX_READ, <[u8]>::len)).await? > 0
            {
                // A client that keeps sending must not keep the worker.
                tokio::task::yield_now().await;
            }
            std::io::Result::Ok(())
        });
        // A new interrupt, such as an eviction, cuts the wait short.
        let was_interrupted = lifecycle.interrupt.initialized();
        tokio::select! {
            biased;
            _ = linger => {}
            _ = lifecycle.interrupt.wait(), if !was_interrupted => {}
        }
    }

    pub(super) fn is_at_capacity(&self) -> bool {
        let Authorizer { capacity, control, .. } = &*self.authorizer;
        let limit = capacity.max_clients(&control.snapshot().policy.settings.proxy_limits);
        self.registry.connection_count() >= limit
    }
}

/// Marks the upstream sockets to be reset while they are still open.
async fn wait_for_interrupt(downstream: &Downstream) -> Interrupted {
    let interrupted = downstream.interrupted().await;
    if !matches!(interrupted.interrupt, Interrupt::KeepAliveTimeout) {
        interrupted.exchanges.iter().for_each(|exchange| exchange.reset_upstream());
    }
    interrupted
}
