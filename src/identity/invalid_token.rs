//! A presented token that the store knows, and that is revoked, expired or otherwise not accepted.
//! It has no rights, but the record of its refusal says whose it was.

use std::sync::Arc;

use super::caller::{Actor, ancestor_fields};
use crate::audit::CallerFields;
use crate::store::{Store, Token};
use crate::sys::digest::Digest;

pub(crate) struct InvalidToken {
    token: Token,
    /// As in a [`Caller`](super::Caller), as far up as the store still has the tokens.
    lineage: Vec<Arc<str>>,
    actor: Option<Actor>,
}

impl InvalidToken {
    pub(crate) fn find(store: &Store, digest: Digest) -> anyhow::Result<Option<Box<Self>>> {
        let Some(token) = store.token_with_digest(digest)? else { return Ok(None) };
        let (mut lineage, mut actor, mut next) = (Vec::new(), None, token.delegation.clone());
        while let Some(delegation) = next {
            let parent = Arc::<str>::from(delegation.parent);
            if let Some(agent) = delegation.actor {
                actor = Some(Actor { agent: agent.into(), credential: parent });
                break;
            }
            let above = store.token(&parent)?.filter(|_| !lineage.contains(&parent));
            next = above.and_then(|above| above.delegation);
            lineage.insert(0, parent);
        }
        Ok(Some(Box::new(Self { token, lineage, actor })))
    }

    pub(crate) fn record_fields(&self) -> CallerFields<'_> {
        let Token { id, agent, session, tool, labels, delegation, .. } = &self.token;
        CallerFields {
            agent: Some(agent),
            session: session.as_deref(),
            tool: tool.as_deref(),
            credential: Some(id),
            subagent: delegation.as_ref().and_then(|delegation| delegation.name.as_deref()),
            labels: labels.if_any(),
            ..ancestor_fields(&self.lineage, self.actor.as_ref())
        }
    }
}
