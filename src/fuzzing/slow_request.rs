//! The search for a request whose work is out of proportion to its size.

use std::sync::LazyLock;

use serde_json::json;

use crate::config::Policy;
use crate::policy::{Rights, Verdict};
use crate::protocol::MAX_HEAD;
use crate::proxy::process_head;
use crate::steps;

/// A short path can have as many readings as a long one, so every request gets a fixed allowance.
const FIXED_STEPS: usize = 2 << 20;

/// A pattern with `**` on both sides examines every segment, and a segment can be one byte.
const STEPS_PER_BYTE: usize = 192;

/// 49 patterns for `a.test`, with every kind of wildcard. Most of the `allow` patterns come before
/// the one that matches a seed, and few `deny` patterns match anything, so nearly all are tried.
static RIGHTS: LazyLock<Rights> = LazyLock::new(|| {
    let numbered = |shapes: &[&str], count: usize| -> Vec<String> {
        let each = |n: usize| shapes.iter().map(move |shape| shape.replace('#', &n.to_string()));
        (0..count).flat_map(each).collect()
    };
    let allow = [
        numbered(&["GET /repos/o#/**", "POST /v#/*/items", "* /p/g%2F#/**", "GET /**/*.x#"], 7),
        numbered(&["GET /**/a/a/b#/**", "* /a/*aaaaaaab#*"], 2),
        numbered(&["* /a/**"], 1),
    ];
    let deny = [
        numbered(&["* /admin#/**", "DELETE /*/k#", "* /**/*.pem#"], 4),
        numbered(&["* /**/.git#/**", "* /**/*secret#*/**"], 2),
    ];
    let rule = json!({ "domains": ["a.test"], "allow": allow.concat(), "deny": deny.concat() });
    let tools = json!({ "allowed": ["web"], "network": { "requestRules": [rule] } });
    let policy = json!({ "agents": { "a": { "tools": tools } } }).to_string();
    Policy::parse(&policy).expect("it is valid").rights("a", None).expect("it has the agent")
});

/// Parsing, authorizing and rewriting a request take steps in proportion to its size.
/// The input is the request's head, in the notation of [`expand`].
pub fn request(input: &[u8]) {
    let head = expand(input);
    let steps = count_steps(&head);
    let limit = FIXED_STEPS + STEPS_PER_BYTE * head.len();
    assert!(steps <= limit, "{steps} steps for {} bytes: {}", head.len(), input.escape_ascii());
}

/// Returns `None` if the head is malformed.
pub fn process_request(head: &[u8]) -> Option<Verdict> {
    process_head(head, &RIGHTS)
}

fn count_steps(head: &[u8]) -> usize {
    LazyLock::force(&RIGHTS);
    steps::measure(|| drop(process_request(head)))
}

/// Lets a short input stand for a large head, which a fuzzer would otherwise seldom reach.
///
/// `|` separates pieces. The piece `3*ab` stands for `ababab`, and `3*a^,` for `a0,a1,a2,`.
/// The result is cut at the size limit of a head.
pub fn expand(input: &[u8]) -> Vec<u8> {
    let mut head = Vec::new();
    for piece in input.split(|&byte| byte == b'|') {
        let (count, text) = split_count(piece).unwrap_or((1, piece));
        let parts: Vec<_> = text.split(|&byte| byte == b'^').collect();
        for number in (0..count).take_while(|_| !text.is_empty()) {
            head.extend(parts.join(number.to_string().as_bytes()));
            if head.len() >= MAX_HEAD {
                head.truncate(MAX_HEAD);
                return head;
            }
        }
    }
    head
}

fn split_count(piece: &[u8]) -> Option<(u16, &[u8])> {
    let star = piece.iter().position(|&byte| byte == b'*')?;
    Some((str::from_utf8(&piece[..star]).ok()?.parse().ok()?, &piece[star + 1..]))
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::{env, fs};

    use fastrand::Rng;

    use super::*;

    const FRAGMENTS: &str =
        r"/ // /a a A . %2F %252F %25 %5C \ ; %3B %3F %20 %ff ? & , ^ GET secret";

    fn seeds() -> Vec<Vec<u8>> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(".fuzz/seeds/request");
        let files = fs::read_dir(folder).unwrap();
        let mut seeds: Vec<_> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
        seeds.sort();
        seeds
    }

    fn mutate(input: &[u8], rng: &mut Rng) -> Vec<u8> {
        let fragments: Vec<_> = FRAGMENTS.split(' ').collect();
        let fragment = fragments[rng.usize(..fragments.len())];
        let scale = rng.u32(1..15);
        let inserted = match rng.u8(..4) {
            0 => String::new(),
            1 => rng.digit(10).to_string(),
            2 => fragment.to_owned(),
            _ => format!("|{}*{fragment}|", rng.u32(..1 << scale)),
        };
        let start = rng.usize(..=input.len());
        let end = input.len().min(start + rng.usize(..3));
        [&input[..start], inserted.as_bytes(), &input[end..]].concat()
    }

    #[test]
    fn the_notation_repeats_and_numbers() {
        assert_eq!(expand(b"x*|3*ab|2*c^,"), b"x*abababc0,c1,");
        assert_eq!(expand(b"60000*ab").len(), MAX_HEAD);
    }

    /// The fixed allowance could hide a small quadratic term, so this also compares two sizes.
    #[test]
    fn four_times_the_size_takes_at_most_four_times_the_steps() {
        for shape in [
            "GET http://a.test/b|#*/a| HTTP/1.1\n\n",
            "GET http://a.test/a/|#*aa|%2Fb;c HTTP/1.1\nX-HTTP-Method: |#*GET,|\n\n",
            "GET http://a.test/a/|#*aa|%2Fb;c?|#*a=1&| HTTP/1.1\nX-HTTP-Method: PUT,POST\n\n",
            "GET http://a.test/a HTTP/1.0\nConnection: |#*h,|\nVia: |#*v,|\nH: 1\n\n",
        ] {
            let [small, large] =
                ["1000", "4000"].map(|n| count_steps(&expand(shape.replace('#', n).as_bytes())));
            assert!(small < large && large <= 4 * small, "{small} and {large} steps: {shape:?}");
        }
    }

    #[test]
    fn every_seed_is_a_whole_request() {
        for seed in seeds() {
            assert!(process_request(&expand(&seed)).is_some(), "{}", seed.escape_ascii());
        }
    }

    /// Climbs from each seed towards more steps, which a fuzzer that follows coverage does not do.
    #[test]
    fn a_search_from_the_seeds_finds_no_slow_request() {
        let rounds = env::var("EGRET_SEARCH_ROUNDS").map_or(10, |rounds| rounds.parse().unwrap());
        let mut rng = Rng::with_seed(1);
        for mut slowest in seeds() {
            let at_first = count_steps(&expand(&slowest));
            let mut most = at_first;
            for _ in 0..rounds {
                let input = mutate(&slowest, &mut rng);
                let steps = count_steps(&expand(&input));
                if steps > most {
                    request(&input);
                    (slowest, most) = (input, steps);
                }
            }
            println!("{at_first} steps, then {most}: {}", slowest.escape_ascii());
        }
    }
}
