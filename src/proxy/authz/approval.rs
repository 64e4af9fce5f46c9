//! Holding a request while a person decides whether to allow its host.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use crate::audit::{Change, Event};
use crate::control::ControlPlane;
use crate::identity::{Caller, Peer};
use crate::notify::Notification;
use crate::policy::{Approval, Denial, DenyReason, Detail, Facts, Target};
use crate::proxy::record::Recorder;
use crate::proxy::reject::Refusal;
use crate::store::{ApprovalDecision, ApprovalRequest, Asked, Release};
use crate::sys::clock;

/// Returns when the request is approved, or when a change of policy or a grant has decided the
/// request one way or the other. `denial` is the askable denial that the policy gave.
pub(super) async fn await_approval(
    control: &ControlPlane,
    recorder: &Recorder,
    peer: &Peer,
    caller: &Caller,
    target: &Target,
    denial: Denial,
) -> Result<Approval, Refusal> {
    if recorder.log.is_down() {
        return Err(DenyReason::AuditUnavailable.into());
    }
    let refuse = |detail| Refusal::from(denial.clone()).with_detail(detail);
    let settings = &caller.policy.settings;
    let deadline = Instant::now() + settings.timeouts.ask;
    let request = ApprovalRequest {
        agent: caller.agent.to_string(),
        session: caller.session.as_deref().map(str::to_owned),
        labels: caller.labels.clone(),
        host: target.host().to_string(),
        port: target.port(),
        expires: clock::after(settings.timeouts.ask),
    };
    let (mut changes, limit) = (control.changes(), settings.proxy_limits.pending_approvals);
    let asked = control
        .with_store(Some(&caller.agent), move |store| store.request_approval(&request, limit))
        .await?;
    let pending = match asked {
        Asked::Held(pending) => pending,
        Asked::Denied => return Err(refuse(Detail::ApprovalDenied)),
        Asked::TooMany => return Err(refuse(Detail::TooManyApprovals)),
    };
    let mut held = HeldRequest {
        control,
        agent: &caller.agent,
        approval: &pending.id,
        number: pending.last_request,
        release: Release::Ended,
    };
    if pending.requests + pending.passed == 1 {
        let (by, credential) = (&caller.id, Some(&*caller.id));
        let change = Change { by, credential, ..Change::of_approval("ask", &pending) };
        recorder.record_event(caller, &Event::Approval(change));
        control.notify(&Notification::Ask(&pending));
    }
    recorder.notify(|| {
        format!("Egret is holding {target} until `egret approvals approve {}`.", pending.id)
    });
    loop {
        let snapshot = control.snapshot().clone();
        let current = snapshot.lookup(peer, &caller.key)?;
        if !current.rights.authorize(&Facts::new(target)).is_err_and(|denial| denial.askable) {
            held.release = Release::NoLongerAskable;
            return Ok(Approval::NotAsked);
        }
        match snapshot.approval_decisions.get(&pending.id) {
            Some(&ApprovalDecision::Approve { first, last })
                if (first..=last).contains(&held.number) =>
            {
                return Ok(Approval::Given);
            }
            Some(ApprovalDecision::Deny) => return Err(refuse(Detail::ApprovalDenied)),
            Some(ApprovalDecision::Approve { .. }) | None => {}
        }
        if !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
            return Err(refuse(Detail::ApprovalTimeout));
        }
    }
}

/// Tells the store when a request is no longer held, however its wait ends.
struct HeldRequest<'a> {
    control: &'a ControlPlane,
    agent: &'a Arc<str>,
    approval: &'a str,
    number: u32,
    release: Release,
}

impl Drop for HeldRequest<'_> {
    fn drop(&mut self) {
        let (id, number, release) = (self.approval.to_owned(), self.number, self.release);
        self.control
            .queue_store_job(self.agent, move |store| store.release_request(&id, number, release));
    }
}
