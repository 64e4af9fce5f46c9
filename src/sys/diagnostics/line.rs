//! One diagnostic line, and its text and JSON formats.

use std::fmt::{self, Display};

use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};

use super::{CRATE_TARGET, POLICY_TARGET};
use crate::sys::clock;
use crate::sys::text::{printable, printable_json, truncate_str};

/// The most bytes that are kept of an event's message or of one field. An agent may choose them.
const MAX_VALUE_BYTES: usize = 8192;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum LogFormat {
    /// Plain lines for a person
    Text,
    /// One JSON object per line
    Json,
}

pub(crate) struct DiagnosticLine {
    target: &'static str,
    level: Level,
    message: String,
    fields: Map<String, Value>,
    /// Whether the message already contains the fields' values, so the text format omits them.
    fields_repeat_message: bool,
}

impl DiagnosticLine {
    pub(crate) fn new(level: Level, message: impl Display) -> Self {
        Self::with_target(CRATE_TARGET, level, message)
    }

    /// A line about a policy file. `diagnostic` displays its own position and severity.
    pub(crate) fn about_policy(level: Level, diagnostic: impl Display) -> Self {
        Self::with_target(POLICY_TARGET, level, diagnostic)
    }

    pub(crate) fn with_target(target: &'static str, level: Level, message: impl Display) -> Self {
        let message = message.to_string();
        Self { target, level, message, fields: Map::new(), fields_repeat_message: false }
    }

    /// Adds a field that repeats part of the message, for programs that read the JSON format.
    /// The text format omits the field.
    pub(crate) fn with_field(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(name.to_owned(), value.into());
        self.fields_repeat_message = true;
        self
    }

    pub(super) fn from_event(event: &Event<'_>) -> Self {
        let metadata = event.metadata();
        let mut line = Self::with_target(metadata.target(), *metadata.level(), "");
        event.record(&mut line);
        line
    }

    /// Returns the line with its final newline. Characters that a terminal would act on are
    /// escaped, newlines included, so text from an agent cannot forge another line.
    pub(super) fn render(&self, format: LogFormat) -> String {
        match format {
            LogFormat::Text => format!("{}\n", printable(&self.to_text())),
            LogFormat::Json => format!("{}\n", printable_json(&self.to_json().to_string())),
        }
    }

    fn to_text(&self) -> String {
        let mut text = String::from(match self.level {
            _ if self.target == POLICY_TARGET => "",
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "",
            Level::DEBUG => "debug: ",
            Level::TRACE => "trace: ",
        });
        if self.target.split("::").next() != Some(CRATE_TARGET) {
            text += &format!("{}: ", self.target);
        }
        text += &self.message;
        if self.fields_repeat_message {
            return text;
        }
        for (name, value) in &self.fields {
            text += &match value.as_str() {
                Some(word) if is_one_word(word) => format!(" {name}={word}"),
                _ => format!(" {name}={value}"),
            };
        }
        text
    }

    fn to_json(&self) -> Value {
        let mut object = json!({
            "ts": format!("{:.3}", clock::now()),
            "level": self.level.as_str().to_ascii_lowercase(),
            "target": self.target,
            "message": self.message,
        });
        if !self.fields.is_empty() {
            object["fields"] = self.fields.clone().into();
        }
        object
    }
}

/// Whether a field's value is unambiguous without quotes.
fn is_one_word(text: &str) -> bool {
    !text.is_empty() && !text.contains([' ', '"', '='])
}

impl Visit for DiagnosticLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        let value = truncate_str(value, MAX_VALUE_BYTES);
        match field.name() {
            "message" => self.message = value.to_owned(),
            name => drop(self.fields.insert(name.to_owned(), value.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_error(&mut self, field: &Field, error: &(dyn std::error::Error + 'static)) {
        let causes: Vec<_> = anyhow::Chain::new(error).map(ToString::to_string).collect();
        self.record_str(field, &causes.join(": "));
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.insert(field.name().to_owned(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.insert(field.name().to_owned(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().to_owned(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tracing::Subscriber;
    use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

    use super::*;

    struct Capture(mpsc::Sender<DiagnosticLine>);

    impl<S: Subscriber> Layer<S> for Capture {
        fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
            self.0.send(DiagnosticLine::from_event(event)).unwrap();
        }
    }

    fn capture(emit: impl FnOnce()) -> DiagnosticLine {
        let (sender, lines) = mpsc::channel();
        let subscriber = tracing_subscriber::registry().with(Capture(sender));
        tracing::subscriber::with_default(subscriber, emit);
        lines.try_recv().unwrap()
    }

    #[test]
    fn an_installed_subscriber_receives_the_events_of_the_macros() {
        let line = capture(|| crate::sys::diagnostics::warn!("{} left", 2));
        assert_eq!((line.target, line.level), (module_path!(), Level::WARN));
        assert_eq!(line.render(LogFormat::Text), "warning: 2 left\n");
    }

    #[test]
    fn text_from_an_agent_cannot_control_the_terminal_or_forge_a_line() {
        let hostile = "a\nerror: \u{1b}[2J\u{9b}";
        let line = capture(|| tracing::debug!(host = "a.test", port = 80, hostile, "{hostile}"));
        assert_eq!(
            line.render(LogFormat::Text).strip_suffix('\n').unwrap(),
            r#"debug: a\nerror: \u{1b}[2J\u{9b} host=a.test port=80 hostile="a\nerror: \u001b[2J\u{9b}""#
        );
        let json = line.render(LogFormat::Json);
        assert!(!json.trim_end().contains(char::is_control), "{json}");
        let object: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(object["message"], hostile);
        assert_eq!(object["fields"], json!({ "host": "a.test", "port": 80, "hostile": hostile }));
    }
}
