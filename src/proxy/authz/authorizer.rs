//! The stages from a request to its recorded decision: authenticate, authorize the name and the
//! request, apply limits, inspect, resolve, authorize the addresses, and record.

use std::sync::Arc;

use super::approval::await_approval;
use super::authenticate::authenticate;
use super::authorized::{Authorized, QueuedAllow};
use super::inspect::PendingRequest;
use super::limits::{self, Demand};
use super::linked;
use super::node_lookup::{self, Original};
use super::request::{Credentials, ProxyRequest};
use super::secrets::{SecretObligations, select_secrets};
use crate::config::Policy;
use crate::control::ControlPlane;
use crate::identity::{Caller, InvalidToken, Peer, Snapshot};
use crate::limits::cost;
use crate::policy::{
    Allow, AllowedName, Approval, AssetHandling, Denial, DenyReason, Detail, Facts, Inspected,
    Permit, Scheme, Target,
};
use crate::proxy::conn::{Capacity, Drain};
use crate::proxy::exchange::{Admission, AuthzState, Downstream, Exchange};
use crate::proxy::record::{DecisionContext, PageRequest, Recorder, RequestInfo};
use crate::proxy::reject::{ErrorFormat, ErrorResponse, Refusal};
use crate::secrets::ParentProxy;
use crate::upstream::{Addresses, IssuerKeys, Resolver, UpstreamError, UpstreamErrorKind};

pub(crate) struct Authorizer {
    pub control: Arc<ControlPlane>,
    pub resolver: Arc<Resolver>,
    pub issuer_keys: IssuerKeys,
    pub recorder: Arc<Recorder>,
    pub capacity: Arc<Capacity>,
    pub drain: Drain,
}

impl Authorizer {
    /// Counts a refused tunnel that is kept open for its block page, like any other tunnel.
    pub(in crate::proxy) fn admit_refused_tunnel(
        &self,
        caller: &Caller,
        downstream: &Downstream,
    ) -> Option<Admission> {
        let demand = Demand { is_metered: true, needs_connection: true, memory: cost::TLS };
        limits::acquire(&self.capacity, caller, &downstream.lifecycle.memory, demand).ok()
    }

    /// Decides on a request. An allow is in the audit log before this returns `Ok`. A refusal is
    /// in the log too, or in a flood is counted for a `suppressed` record. A tunnel has no `content`.
    pub(crate) async fn authorize(
        &self,
        downstream: &Downstream,
        request: ProxyRequest,
        content: Option<PendingRequest<'_>>,
    ) -> Result<Authorized, Box<ErrorResponse>> {
        let ProxyRequest { info, credentials, fault } = request;
        let mut context = AuthzContext::new(self, downstream, info);
        let decision =
            context.decide(&credentials, fault, content).await.map(|own| context.record_allow(own));
        context.is_decided = true;
        match decision {
            Ok(queued) => queued.written().await,
            Err(refusal) => Err(context.refuse(&refusal).await),
        }
    }
}

/// One request on its way to a decision, with what has been learned of it so far.
pub(super) struct AuthzContext<'a> {
    authorizer: &'a Authorizer,
    downstream: &'a Downstream,
    request: RequestInfo,
    pub caller: Option<Arc<Caller>>,
    invalid_token: Option<Box<InvalidToken>>,
    addresses: Addresses,
    pub is_decided: bool,
}

/// A decision to allow, which is not recorded yet.
struct UnrecordedAllow {
    caller: Arc<Caller>,
    approval: Approval,
    allow: Allow,
    permit: Permit,
    secrets: SecretObligations,
    /// An error here, or in `resolution`, fails the request after it is recorded as allowed.
    parent_proxy: Result<Option<Arc<ParentProxy>>, UpstreamError>,
    resolution: Result<(), UpstreamError>,
    admission: Admission,
}

impl<'a> AuthzContext<'a> {
    pub(super) fn new(
        authorizer: &'a Authorizer,
        downstream: &'a Downstream,
        request: RequestInfo,
    ) -> Self {
        let (caller, invalid_token, addresses) = Default::default();
        Self {
            authorizer,
            downstream,
            request,
            caller,
            invalid_token,
            addresses,
            is_decided: false,
        }
    }

    async fn decide(
        &mut self,
        credentials: &Credentials,
        fault: Option<Denial>,
        mut content: Option<PendingRequest<'_>>,
    ) -> Result<UnrecordedAllow, Refusal> {
        let Authorizer { control, recorder, .. } = self.authorizer;
        let mut caller = self.authenticate(credentials).await?;
        self.downstream
            .lifecycle
            .run_queue
            .get_or_init(|| Arc::clone(&caller.counters.run_queue))
            .note_running();
        let target = &match (fault, &self.request.target) {
            (None, Some(target)) => target.clone(),
            (fault, _) => {
                let fault = fault.unwrap_or(DenyReason::BadRequest.into());
                return Err(caller.rights.deny_malformed(fault).into());
            }
        };
        let tunnel = match credentials {
            Credentials::Tunnel(tunnel) => Some(&**tunnel),
            Credentials::Header(_) | Credentials::Conflicting => None,
        };
        let mut approval = tunnel.map_or(Approval::NotAsked, Exchange::approval);
        if caller.rights.has_browser() {
            self.note_browser_facts(&caller, target, content.as_ref());
        }

        // A request counts against the limits while it is inspected, or held for approval.
        let mut by_name =
            caller.rights.authorize(&Facts { approval, ..self.request.facts(target) });
        let admission = match &by_name {
            Err(denial) if !denial.askable && !denial.needs_inspection() => {
                return Err(denial.clone().into());
            }
            by_name => self.apply_limits(&caller, by_name.as_ref().ok())?,
        };
        if let Some(content) = &mut content
            && by_name.as_ref().is_err_and(Denial::needs_inspection)
        {
            let inspecting = self.inspect(
                content,
                credentials,
                &caller,
                Facts { approval, ..self.request.facts(target) },
            );
            self.request.inspected = Some(Arc::new(Box::pin(inspecting).await?));
            // A body may take long to arrive, and the credential may have been revoked meanwhile.
            caller = self.refresh(&control.snapshot(), &caller)?;
            by_name = caller.rights.authorize(&Facts { approval, ..self.request.facts(target) });
        }
        let mut allow = match by_name {
            // The operator was asked about a refused tunnel already.
            Err(denial)
                if denial.askable && self.downstream.connection.refused_tunnel.is_none() =>
            {
                let held = await_approval(control, recorder, self.peer(), &caller, target, denial);
                approval = Box::pin(held).await?;
                caller = self.refresh(&control.snapshot(), &caller)?;
                caller.rights.authorize(&Facts { approval, ..self.request.facts(target) })?
            }
            by_name => by_name?,
        };

        allow
            .obligations
            .service
            .iter()
            .try_for_each(|used| limits::check_tokens(&caller, used))?;
        if allow.obligations.assets == Some(AssetHandling::Anonymize) {
            limits::count_linked_asset(&caller)?;
        }

        // A look-up sends the name out of this machine, so none is made that cannot be recorded.
        if recorder.log.is_down() {
            return Err(DenyReason::AuditUnavailable.into());
        }
        let mut resolution = Ok(());
        match tunnel {
            _ if allow.is_for_agent_api() => {}
            Some(tunnel) => self.addresses.extend_from_slice(tunnel.permit.addresses()),
            None => resolution = self.resolve(&caller, &allow.name, target).await,
        }

        let head = content.as_ref().map(|content| &*content.head);
        select_secrets(&mut allow.obligations, head);
        for secret in &allow.obligations.inject {
            let vault = Arc::clone(&control.snapshot().vault);
            Box::pin(vault.renew(&secret.name, &caller.agent)).await;
        }

        // During those waits, the policy may have changed or a grant may have expired.
        let snapshot = control.snapshot();
        if caller.generation != snapshot.generation || caller.is_outdated() {
            caller = self.refresh(&snapshot, &caller)?;
        }
        let addresses = Some(&self.addresses[..]);
        let facts = Facts { approval, addresses, ..self.request.facts(target) };
        let mut allow = caller.rights.authorize(&facts)?;
        let permit = allow.permit.take().ok_or(DenyReason::BadRequest)?;
        select_secrets(&mut allow.obligations, head);
        let secrets = SecretObligations::read(&snapshot.vault, &allow.obligations)?;
        let parent_proxy = parent_proxy_for(&snapshot, &permit);
        Ok(UnrecordedAllow {
            caller,
            approval,
            allow,
            permit,
            secrets,
            parent_proxy,
            resolution,
            admission,
        })
    }

    fn note_browser_facts(
        &mut self,
        caller: &Caller,
        target: &Target,
        content: Option<&PendingRequest<'_>>,
    ) {
        let request = &mut self.request;
        request.linked_asset = linked::find(caller, request.scheme, target, content);
        request.page = content.map(|content| Arc::new(PageRequest::of(content.head)));
        if request.is_shown_as_page() && caller.rights.shows_block_page() {
            request.error_format = ErrorFormat::Html;
        }
    }

    /// Reads what the policy needs of the request, and asks GitHub about any node that it names.
    async fn inspect(
        &self,
        content: &mut PendingRequest<'_>,
        credentials: &Credentials,
        caller: &Caller,
        facts: Facts<'_>,
    ) -> Result<Inspected, Refusal> {
        let mut inspected = content.inspect(caller, facts, &self.downstream.lifecycle).await?;
        let request = facts.request.map(|request| request.with(&inspected));
        let decision = caller.rights.authorize(&Facts { request, ..facts });
        if decision.is_err_and(|denial| denial.detail == Some(Detail::RepositoryUnknown)) {
            let original = Original { info: &self.request, credentials, head: content.head };
            node_lookup::resolve(&mut inspected, caller, facts.target, original, content.send_own)
                .await;
        }
        Ok(inspected)
    }

    pub(super) async fn authenticate(
        &mut self,
        credentials: &Credentials,
    ) -> Result<Arc<Caller>, Refusal> {
        let control = &self.authorizer.control;
        if control.liveness.is_failing() {
            return Err(DenyReason::EnforcementUnavailable.into());
        }
        if control.is_stale() {
            return Err(DenyReason::StoreUnavailable.into());
        }
        match credentials {
            Credentials::Header(header) => {
                let found = authenticate(
                    control,
                    &self.authorizer.issuer_keys,
                    self.peer(),
                    header.as_ref(),
                )
                .await?;
                self.invalid_token = found.invalid_token;
                Ok(Arc::clone(self.caller.insert(found.caller?)))
            }
            Credentials::Conflicting => {
                Err(Refusal::new(DenyReason::CredentialsInvalid, Detail::RepeatedCredentials))
            }
            Credentials::Tunnel(tunnel) => self.refresh(&control.snapshot(), &tunnel.caller()),
        }
    }

    /// Finds the same credential in `snapshot`. If it is gone, the record still names the caller.
    fn refresh(
        &mut self,
        snapshot: &Snapshot,
        caller: &Arc<Caller>,
    ) -> Result<Arc<Caller>, Refusal> {
        let current = snapshot.lookup(self.peer(), &caller.key);
        self.caller = Some(Arc::clone(current.as_ref().unwrap_or(caller)));
        Ok(current?)
    }

    /// `allow` is `None` for a request that is yet to be inspected or approved.
    fn apply_limits(&self, caller: &Caller, allow: Option<&Allow>) -> Result<Admission, Refusal> {
        let demand = Demand {
            is_metered: allow.is_none_or(|allow| allow.obligations.charges_budget),
            // A request in a tunnel uses the tunnel's connections, unless another is using them.
            needs_connection: self.request.tunnel.is_none() || self.downstream.is_concurrent,
            memory: match (&self.request.path, self.request.scheme) {
                (None, _) => cost::TUNNEL,
                (Some(_), Scheme::Http) => cost::REQUEST,
                (Some(_), Scheme::Https) => cost::REQUEST_OVER_TLS,
            },
        };
        limits::acquire(
            &self.authorizer.capacity,
            caller,
            &self.downstream.lifecycle.memory,
            demand,
        )
    }

    async fn resolve(
        &mut self,
        caller: &Caller,
        name: &AllowedName,
        target: &Target,
    ) -> Result<(), UpstreamError> {
        let policy = &caller.policy;
        match self.authorizer.resolver.resolve(name, &caller.agent, &policy.settings).await {
            Ok(addresses) => self.addresses = addresses,
            Err(error) => {
                let parent_proxy = policy.settings.parent.as_ref();
                if !parent_proxy.is_some_and(|p| p.allows_unresolved && p.should_proxy(target, &[]))
                {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn record_allow(&self, allowed: UnrecordedAllow) -> QueuedAllow {
        let UnrecordedAllow {
            caller,
            approval,
            allow,
            permit,
            secrets,
            parent_proxy,
            resolution,
            admission,
        } = allowed;
        let (recorder, policy) = (&self.authorizer.recorder, Arc::clone(&caller.policy));
        let receipt = recorder.record_allow(&self.record_context(&policy), &allow);
        let (service, assets) = (allow.obligations.service.clone(), allow.obligations.assets);
        // The exchange begins before the wait, so that a `close` follows even if the client leaves.
        let exchange = self.downstream.begin_exchange(
            self.request.clone(),
            permit,
            AuthzState::new(caller, approval, &allow.obligations),
            admission,
            recorder,
        );
        let parent_proxy = resolution.and(parent_proxy);
        QueuedAllow { receipt, exchange, policy, parent_proxy, secrets, service, assets }
    }

    pub(super) async fn refuse(&self, refusal: &Refusal) -> Box<ErrorResponse> {
        let policy = self.policy();
        let mut response =
            self.authorizer.recorder.refuse(&self.record_context(&policy), refusal).await;
        response.caller = self.caller.clone();
        response
    }

    pub(super) fn record_context<'b>(&'b self, policy: &'b Policy) -> DecisionContext<'b> {
        DecisionContext {
            connection: &self.downstream.connection,
            request: &self.request,
            policy,
            caller: self.caller.as_deref(),
            invalid_token: self.invalid_token.as_deref(),
            addresses: &self.addresses,
            sni: None,
        }
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        match &self.caller {
            Some(caller) => Arc::clone(&caller.policy),
            None => Arc::clone(&self.authorizer.control.snapshot().policy),
        }
    }

    pub(super) fn peer(&self) -> &'a Peer {
        &self.downstream.connection.peer
    }
}

/// A connection that ends during a look-up or a wait for approval still leaves a record.
impl Drop for AuthzContext<'_> {
    fn drop(&mut self) {
        if self.is_decided {
            return;
        }
        let request = self.caller.as_ref().zip(self.request.target.as_ref());
        let by_name =
            request.and_then(|(caller, target)| caller.rights.authorize(&Facts::new(target)).err());
        let is_draining = self.authorizer.drain.has_begun();
        let otherwise = if is_draining { DenyReason::Overloaded } else { DenyReason::BadRequest };
        let refusal = Refusal::from(by_name.unwrap_or(otherwise.into()));
        let refusal = refusal.with_detail(Detail::ClosedBeforeDecision);
        self.authorizer.recorder.queue_refusal(&self.record_context(&self.policy()), &refusal);
    }
}

fn parent_proxy_for(
    snapshot: &Snapshot,
    permit: &Permit,
) -> Result<Option<Arc<ParentProxy>>, UpstreamError> {
    match &snapshot.policy.settings.parent {
        Some(config) if config.should_proxy(permit.target(), permit.addresses()) => {
            let parent_proxy = snapshot.vault.parent().ok_or(UpstreamErrorKind::ParentProxyAuth)?;
            Ok(Some(Arc::clone(parent_proxy)))
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests;
