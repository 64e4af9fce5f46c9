//! `egret approvals watch`: asks about one approval at a time, and takes one key as the answer.

use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use foldhash::HashSet;

use super::{describe, describe_denial};
use crate::cli::output::{line, time};
use crate::cli::{CommandResult, Context, SUCCESS};
use crate::control::Operator;
use crate::store::{ApprovalRecord, ApprovalRequest, ApprovalScope, Store};
use crate::sys::keyboard::{Keyboard, KeyboardInput};
use crate::sys::text::{notice, plural, printable};

const POLL: Duration = Duration::from_millis(250);

/// Keys are ignored for this long after a question appears, because they were meant for the
/// previous question.
const KEY_DELAY: Duration = Duration::from_millis(600);

/// A pending question stays for at least this long, so an agent cannot keep the keys from working.
const MIN_DISPLAY_TIME: Duration = Duration::from_secs(3);

const GRANT_TTL: Duration = Duration::from_secs(3600);

enum Answer {
    Once,
    Hour,
    No,
}

struct Question {
    approval: ApprovalRecord,
    shown_at: Instant,
}

struct Watch<'a> {
    context: &'a Context,
    operator: &'a Operator,
    keyboard: Keyboard,
    question: Option<Question>,
    /// The ids of the pending approvals that the operator has skipped.
    skipped: HashSet<String>,
    is_store_down: bool,
}

pub(super) fn run(context: &Context, operator: &Operator) -> CommandResult {
    ensure!(!context.json, "`approvals watch` prints no JSON: use `egret --json approvals list`");
    let keyboard = Keyboard::open().ok().context(
        "`approvals watch` needs a terminal: in a script, use `approvals list`, `approve` and `deny`",
    )?;
    operator.read(Store::pending_approvals)?;
    line(format_args!("Watching {} for approvals. Press q to quit.", operator.paths.store))?;
    let skipped = HashSet::default();
    Watch { context, operator, keyboard, question: None, skipped, is_store_down: false }.run()
}

impl Watch<'_> {
    fn run(mut self) -> CommandResult {
        loop {
            self.refresh()?;
            match self.keyboard.read(POLL)? {
                Some(KeyboardInput::End | KeyboardInput::Key('q')) => return SUCCESS,
                Some(KeyboardInput::Key('o')) => self.answer(Answer::Once)?,
                Some(KeyboardInput::Key('h')) => self.answer(Answer::Hour)?,
                Some(KeyboardInput::Key('n')) => self.answer(Answer::No)?,
                Some(KeyboardInput::Key('s')) => self.skip()?,
                Some(KeyboardInput::Key(_)) | None => {}
            }
        }
    }

    /// Reads the store, and shows another question if that is due.
    fn refresh(&mut self) -> anyhow::Result<()> {
        let read = self.operator.read(Store::pending_approvals);
        let was_down = std::mem::replace(&mut self.is_store_down, read.is_err());
        let mut pending = match read {
            Ok(pending) => pending,
            Err(_) if was_down => return Ok(()),
            Err(error) => {
                notice(format_args!("warning: {error:#}. Trying again"));
                return Ok(());
            }
        };
        let is_pending = |id: &String| pending.iter().any(|approval| approval.id == *id);
        self.skipped.retain(is_pending);
        if self.question.take_if(|question| !is_pending(&question.approval.id)).is_some() {
            line("  no longer pending")?;
        }
        pending.retain(|approval| !self.skipped.contains(&approval.id));
        let next = match &self.question {
            None => pending.iter().find(|approval| approval.is_held()).or(pending.last()),
            Some(question) if question.shown_at.elapsed() < MIN_DISPLAY_TIME => None,
            Some(question) => replacement(&question.approval, &pending),
        };
        next.map_or(Ok(()), |approval| self.ask(approval.clone()))
    }

    fn ask(&mut self, approval: ApprovalRecord) -> anyhow::Result<()> {
        let ApprovalRequest { agent, session, labels, host, port, expires } = &approval.question;
        let session = session.as_ref().map_or(String::new(), |name| format!(" (session {name})"));
        let (state, once) = if approval.is_held() {
            (format!("{} held", plural(approval.requests, "request")), "[o] once  ")
        } else {
            (format!("no request held since {}", time(*expires)), "")
        };
        let text =
            format!("{agent}{session} wants to reach {host}:{port} ({state}, {})", approval.id);
        line(format_args!("\n{}", printable(&text)))?;
        if !labels.is_empty() {
            line(format_args!("  labels: {}", printable(&labels.to_string())))?;
        }
        std::thread::sleep(KEY_DELAY);
        self.keyboard.discard_input()?;
        line(format_args!("  {once}[h] for an hour  [n] no  [s] skip"))?;
        self.question = Some(Question { approval, shown_at: Instant::now() });
        Ok(())
    }

    /// If the answer fails, the approval is still pending, and so it is shown again.
    fn answer(&mut self, answer: Answer) -> anyhow::Result<()> {
        if let Some(question) = self.question.take() {
            let result = self.decide(&question.approval, answer);
            let text = result.unwrap_or_else(|error| format!("error: {error:#}"));
            line(format_args!("  {}", printable(&text)))?;
        }
        Ok(())
    }

    fn decide(&self, approval: &ApprovalRecord, answer: Answer) -> anyhow::Result<String> {
        // The policy may have changed since the command started, and it decides the grant's rule.
        let (operator, policy) = self.context.operator_with_fallback()?;
        let ttl = match answer {
            Answer::No => return Ok(describe_denial(&operator.deny(&approval.id)?)),
            Answer::Once => None,
            Answer::Hour => Some(GRANT_TTL),
        };
        let shown = ApprovalScope::Through(approval.last_request);
        Ok(describe(&operator.approve(&approval.id, shown, ttl, policy.as_ref())?))
    }

    fn skip(&mut self) -> anyhow::Result<()> {
        if let Some(question) = self.question.take() {
            self.skipped.insert(question.approval.id);
            line("  skipped")?;
        }
        Ok(())
    }
}

/// What to show in place of `shown` once its requests are no longer held: an approval that has held
/// requests, or else the new state of `shown`.
fn replacement<'a>(
    shown: &ApprovalRecord,
    pending: &'a [ApprovalRecord],
) -> Option<&'a ApprovalRecord> {
    let current = pending.iter().find(|approval| approval.id == shown.id)?;
    if current.is_held() {
        return (current.last_settled() != shown.last_settled()).then_some(current);
    }
    pending.iter().find(|approval| approval.is_held()).or(shown.is_held().then_some(current))
}
