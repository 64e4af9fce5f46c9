//! Removes from an MCP server's lists whatever the agent may not use.

use std::sync::Arc;

use http::response;

use super::messages::{MessageEdit, edit_messages};
use crate::policy::{Service, ServiceKind};
use crate::protocol::mcp::{ResultList, filter_lists};
use crate::proxy::exchange::Exchange;
use crate::proxy::http::filter::api::{BodyError, Filter, HttpError, Message};

pub(super) struct ListFilter {
    pub service: Arc<Service>,
    pub exchange: Arc<Exchange>,
}

impl Filter for ListFilter {
    fn on_response(&self, response: &mut Message<'_, response::Parts>) -> Result<(), HttpError> {
        if response.head.status.is_success() {
            let service = Arc::clone(&self.service);
            edit_messages(response, &self.exchange, move |message| {
                let ServiceKind::Mcp(mcp) = &service.kind else { return Ok(MessageEdit::Keep) };
                let filtered = filter_lists(message, |list, name| match list {
                    ResultList::Of(feature) => !mcp.rules_for(feature, name).is_empty(),
                    ResultList::Templates => mcp.allows_template(name),
                });
                Ok(filtered
                    .or(Err(BodyError::Source))?
                    .map_or(MessageEdit::Keep, MessageEdit::Replace))
            });
        }
        Ok(())
    }
}
