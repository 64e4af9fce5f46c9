//! `egret audit suggest`

use std::io::{self, Write};

use anyhow::bail;
use clap::Args;
use serde_json::json;

use super::{LogContext, QueryArgs, warn_if_partial};
use crate::audit::read::LogReader;
use crate::audit::review::Suggestion;
use crate::cli::{CommandResult, Context, SUCCESS, output};
use crate::store::Store;
use crate::sys::text::notice;

#[derive(Args)]
pub(in crate::cli) struct SuggestArgs {
    #[command(flatten)]
    query: QueryArgs,
}

impl SuggestArgs {
    pub(super) fn run(self, context: &Context) -> CommandResult {
        let filter = &self.query.filter;
        let [agent] = &filter.agent[..] else { bail!("name one agent, with --agent") };
        let policy = context.policy()?;
        let LogContext { source, stdout, operator, .. } = self.query.open(context)?;
        let tokens = operator.unwrap_or_else(|| context.state(&policy)).read(Store::all_tokens)?;
        let mut reader = LogReader::open(&source, filter.query())?;
        let decisions = reader.by_ref().filter(|record| filter.matches(record));
        let suggestion = Suggestion::from_decisions(&policy, &tokens, agent, decisions)?;
        drop(stdout);
        let partial = reader.partial();
        if context.json {
            let mut fields = json!(suggestion);
            fields["policy"] = suggestion.policy();
            if !partial.is_whole() {
                fields["partial"] = json!(partial);
            }
            output::json(&fields)?;
        } else {
            write!(io::stdout(), "{suggestion}")?;
            if suggestion.is_empty() {
                notice("there is no rule to add");
            }
        }
        warn_if_partial(&partial);
        SUCCESS
    }
}
