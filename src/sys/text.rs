//! Formatting for messages, and safe display of untrusted text.

use std::borrow::Cow;
use std::fmt;

use tracing::Level;

use super::diagnostics::{self, DiagnosticLine};

/// Escapes every character that a terminal would act on or would not display.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    if text.chars().all(is_plain) {
        return Cow::Borrowed(text);
    }
    let escape = |c: char| if is_plain(c) { c.to_string() } else { c.escape_debug().to_string() };
    Cow::Owned(text.chars().map(escape).collect())
}

/// Returns equivalent JSON in which every character that [`printable`] would escape is a `\u`
/// escape.
pub(crate) fn printable_json(json: &str) -> Cow<'_, str> {
    if json.bytes().fold(true, |all, byte| all & (byte < 0x7f)) {
        return Cow::Borrowed(json);
    }
    let escape = |c: char| match c {
        _ if c == '\n' || is_plain(c) => c.to_string(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    Cow::Owned(json.chars().map(escape).collect())
}

fn is_plain(c: char) -> bool {
    matches!(c, ' '..='~') || c.escape_debug().len() == 1
}

/// At most the first `limit` bytes of `text`.
pub(crate) fn truncate_str(text: &str, limit: usize) -> &str {
    (0..=limit.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// "1 file", "2 files".
pub(crate) fn plural(count: impl fmt::Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// Writes part of a command's output to standard error, and ignores a write error. `EGRET_LOG` does
/// not filter this text. Except under `serve`, the call waits for the reader, so code that runs
/// inside a proxy uses the macros of [`diagnostics`] instead.
pub(crate) fn notice(text: impl fmt::Display) {
    for line in text.to_string().split('\n') {
        diagnostics::print(&DiagnosticLine::new(Level::INFO, line));
    }
}

/// Returns the candidate of which `input` is most likely a misspelling, if any is close.
pub(crate) fn closest_match<'a>(
    input: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let normalize = |text: &str| text.replace(['_', '-', ' '], "").to_lowercase();
    let input = normalize(truncate_str(input, 100));
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&input, &normalize(candidate)), candidate))
        .filter(|&(distance, candidate)| distance <= if candidate.len() < 8 { 1 } else { 2 })
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Builds a message such as `unknown tool "wbe": did you mean "web"?`. If no choice is close to
/// `input`, the message lists the choices.
pub(crate) fn unknown<'a>(
    kind: &str,
    input: &str,
    choices: impl IntoIterator<Item = &'a str> + Clone,
) -> String {
    const MAX_CHOICES: usize = 16;
    let advice = match closest_match(input, choices.clone()) {
        Some(suggestion) => format!("did you mean {suggestion:?}?"),
        None => {
            let names: Vec<_> = choices.into_iter().take(MAX_CHOICES + 1).map(printable).collect();
            match names.len() {
                0 => "there are none".to_owned(),
                1..=MAX_CHOICES => format!("use one of {}", names.join(", ")),
                _ => format!("use one of {}, ...", names[..MAX_CHOICES].join(", ")),
            }
        }
    };
    format!("unknown {kind} {:?}: {advice}", truncate_str(input, 100))
}

/// Whether `word` is one of `words`, which white space separates.
pub(crate) fn has_word(words: &str, word: &str) -> bool {
    words.split_ascii_whitespace().any(|own| own == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_controls_are_escaped_and_other_text_is_kept() {
        assert_eq!(printable("a\u{1b}[2J\t\n\u{9b}\u{202e}"), r"a\u{1b}[2J\t\n\u{9b}\u{202e}");
        assert_eq!(printable(r#"爬虫 "é" \ it's"#), r#"爬虫 "é" \ it's"#);
    }

    #[test]
    fn clipping_respects_characters() {
        assert_eq!(truncate_str("aé", 2), "a");
        assert_eq!(truncate_str("aé", 9), "aé");
    }
}
