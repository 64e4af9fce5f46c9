//! Finding the token counts in a response as it streams, in constant memory.
//!
//! The response is one JSON value, a list of them, or server-sent events that carry them. Only
//! braces, strings and keys are tracked, and only the `usage` objects themselves are parsed.

use serde_json::Value;

const MAX_USAGE: usize = 16 << 10;
const MAX_KEY: usize = 16;

/// The counts of every vendor. Each is cumulative in a stream, so the largest value stands.
const INPUT: [&str; 6] = [
    "/input_tokens",
    "/cache_creation_input_tokens",
    "/cache_read_input_tokens",
    "/prompt_tokens",
    "/promptTokenCount",
    "/toolUsePromptTokenCount",
];
const CACHED: [&str; 4] = [
    "/cache_read_input_tokens",
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/cachedContentTokenCount",
];
const OUTPUT: [&str; 4] =
    ["/output_tokens", "/completion_tokens", "/candidatesTokenCount", "/thoughtsTokenCount"];

/// The keys of the strings that a model generates.
const GENERATED: [&str; 8] =
    ["arguments", "content", "delta", "partial_json", "reasoning", "refusal", "text", "thinking"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tokens {
    /// This includes the cached tokens.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

#[derive(Default)]
pub(crate) struct UsageScanner {
    position: ScanPosition,
    input: [u64; INPUT.len()],
    cached: [u64; CACHED.len()],
    output: [u64; OUTPUT.len()],
    has_final_usage: bool,
    generated_bytes: u64,
}

/// Where the scanner is in one JSON value.
#[derive(Default)]
struct ScanPosition {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of the last string.
    string: Vec<u8>,
    /// The key of the value that is being read, and that of the enclosing object at depth two.
    key: Vec<u8>,
    outer_key: Vec<u8>,
    is_generated: bool,
    is_at_line_start: bool,
    /// The depth of a usage object, whether it is the last word, and its text so far.
    usage: Option<(usize, bool, Vec<u8>)>,
}

impl UsageScanner {
    pub(crate) fn scan(&mut self, bytes: &[u8]) {
        bytes.iter().filter(|&&byte| byte != b'\r').for_each(|&byte| self.step(byte));
    }

    pub(crate) fn reported(&self) -> Tokens {
        Tokens {
            input: self.input.iter().sum(),
            cached: self.cached.iter().sum(),
            output: self.output.iter().sum(),
        }
    }

    /// Whether the provider has sent the usage with which it ends a response.
    pub(crate) fn has_final_usage(&self) -> bool {
        self.has_final_usage
    }

    /// Whether the provider reports the total so far with each part of a response.
    pub(crate) fn has_running_total(&self) -> bool {
        self.input
            .iter()
            .zip(INPUT)
            .any(|(count, pointer)| *count > 0 && pointer.ends_with("TokenCount"))
    }

    pub(crate) fn generated_bytes(&self) -> u64 {
        self.generated_bytes
    }

    fn step(&mut self, byte: u8) {
        let at = &mut self.position;
        // A blank line ends an event, whatever came before it.
        if std::mem::replace(&mut at.is_at_line_start, byte == b'\n') && byte == b'\n' {
            *at = ScanPosition::default();
        }
        if let Some((.., text)) = at.usage.as_mut().filter(|(.., text)| text.len() < MAX_USAGE) {
            text.push(byte);
        }
        if at.is_in_string {
            at.is_in_string = byte != b'"' || at.is_escaped;
            at.is_escaped = byte == b'\\' && !at.is_escaped;
            if at.is_in_string && at.string.len() < MAX_KEY {
                at.string.push(byte);
            }
            self.generated_bytes += u64::from(at.is_in_string && at.is_generated);
            return;
        }
        match byte {
            b'{' => at.open_object(),
            _ if at.depth == 0 => {}
            b'"' => {
                at.is_in_string = true;
                at.is_generated = GENERATED.iter().any(|key| key.as_bytes() == at.key);
                at.string.clear();
            }
            b':' => std::mem::swap(&mut at.key, &mut at.string),
            b',' => at.key.clear(),
            b'}' => {
                let (depth, usage) = (at.depth, &mut at.usage);
                at.depth -= 1;
                if let Some((_, is_final, text)) = usage.take_if(|(own, ..)| *own == depth) {
                    self.read_usage(&text, is_final);
                }
            }
            _ => {}
        }
    }

    fn read_usage(&mut self, text: &[u8], is_final: bool) {
        let Ok(usage) = serde_json::from_slice::<Value>(text) else { return };
        let counts = self.input.iter_mut().zip(INPUT);
        let counts = counts
            .chain(self.cached.iter_mut().zip(CACHED))
            .chain(self.output.iter_mut().zip(OUTPUT));
        for (count, pointer) in counts {
            let Some(found) = usage.pointer(pointer).and_then(Value::as_u64) else { continue };
            *count = found.min(u32::MAX.into()).max(*count);
            self.has_final_usage |= is_final;
        }
    }
}

impl ScanPosition {
    /// A model can write a `usage` object too, in the input of a tool, but only deeper than these.
    fn open_object(&mut self) {
        let is_final = match (self.depth, &self.outer_key[..], &self.key[..]) {
            (1, _, b"usage") | (2, b"response", b"usage") => Some(true),
            (1, _, b"usageMetadata") | (2, b"message", b"usage") => Some(false),
            _ => None,
        };
        self.depth += 1;
        if let Some(is_final) = is_final {
            self.usage = Some((self.depth, is_final, vec![b'{']));
        }
        if self.depth == 2 {
            self.outer_key.clone_from(&self.key);
        }
        self.key.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendors_counts_are_found_and_the_models_own_are_not() {
        let start = "event: a\r\ndata: {'message':{'usage':{'input_tokens':3,'cache_read_input_tokens':4,'cache_creation_input_tokens':5,'output_tokens':1}}}\r\n\r\n";
        for (body, expected, is_final) in [
            (start.to_owned(), [12, 4, 1], false),
            (format!("{start}: {{\n\ndata: {{'usage':{{'output_tokens':9}}}}\n\n"), [12, 4, 9], true),
            ("{'usage':{'prompt_tokens':7,'prompt_tokens_details':{'cached_tokens':2},'completion_tokens':3}}".into(), [7, 2, 3], true),
            ("data: {'response':{'usage':null}}\n\ndata: {'response':{'usage':{'input_tokens':7,'output_tokens':3}}}".into(), [7, 0, 3], true),
            ("[{'usageMetadata':{'promptTokenCount':7}},\n{'usageMetadata':{'candidatesTokenCount':3,'thoughtsTokenCount':2}}]".into(), [7, 0, 5], false),
            (r"{'content':[{'text':'\\\'}]},\'usage\':{','input':{'usage':{'output_tokens':9}}}]}".into(), [0, 0, 0], false),
        ] {
            let mut scanner = UsageScanner::default();
            scanner.scan(body.replace('\'', "\"").as_bytes());
            let Tokens { input, cached, output } = scanner.reported();
            assert_eq!(([input, cached, output], scanner.has_final_usage()), (expected, is_final), "{body}");
        }
    }
}
