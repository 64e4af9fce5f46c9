//! Reads the settings in one of git's configuration files. Includes are not followed.

use std::iter::Peekable;
use std::str::Chars;

/// Each setting's full name and value, in file order, as `git config --list` gives them.
pub(crate) fn parse(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n");
    let (mut rest, mut section, mut settings) =
        (text.chars().peekable(), String::new(), Vec::new());
    while let Some(first) = rest.next() {
        match first {
            '#' | ';' => skip_line(&mut rest),
            '[' => section = read_section(&mut rest),
            _ if first.is_ascii_alphabetic() => {
                let mut name = String::from(first);
                name.extend(std::iter::from_fn(|| {
                    rest.next_if(|c| c.is_ascii_alphanumeric() || *c == '-')
                }));
                skip_blanks(&mut rest);
                if rest.next_if_eq(&'=').is_some() {
                    let name = format!("{section}.{}", name.to_ascii_lowercase());
                    settings.push((name, read_value(&mut rest)));
                }
            }
            _ => {}
        }
    }
    settings
}

fn read_section(rest: &mut Peekable<Chars<'_>>) -> String {
    let (mut section, mut is_quoted) = (String::new(), false);
    while let Some(next) = rest.next() {
        match (next, is_quoted) {
            ('\n', _) | (']', false) => break,
            ('"', false) => {
                section.push('.');
                is_quoted = true;
            }
            ('"', true) => is_quoted = false,
            ('\\', true) => section.extend(rest.next()),
            (' ' | '\t', false) => {}
            (_, true) => section.push(next),
            (_, false) => section.push(next.to_ascii_lowercase()),
        }
    }
    section
}

fn read_value(rest: &mut Peekable<Chars<'_>>) -> String {
    let (mut value, mut is_quoted) = (String::new(), false);
    while let Some(next) = rest.next() {
        match next {
            '\n' => break,
            '#' | ';' if !is_quoted => {
                skip_line(rest);
                break;
            }
            '"' => is_quoted = !is_quoted,
            '\\' => value.extend(rest.next().and_then(|escaped| match escaped {
                '\n' => None,
                'n' => Some('\n'),
                't' => Some('\t'),
                'b' => Some('\u{8}'),
                _ => Some(escaped),
            })),
            _ => value.push(next),
        }
    }
    value.trim().to_owned()
}

fn skip_line(rest: &mut Peekable<Chars<'_>>) {
    rest.find(|&next| next == '\n');
}

fn skip_blanks(rest: &mut Peekable<Chars<'_>>) {
    while rest.next_if(|next| matches!(next, ' ' | '\t')).is_some() {}
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_comments_and_continued_lines() {
        let text = "\u{feff}# url = no\r\n[core]\r\n\tbare\r\n[Remote \"Or\\\"]g\"] URL = \"a#b\" ; c\n\
                    pushurl=one\\\ntwo\n[remote.Old]\nurl = d";
        let found = super::parse(text).into_iter().map(|(name, value)| format!("{name}={value}"));
        assert_eq!(
            Vec::from_iter(found),
            ["remote.Or\"]g.url=a#b", "remote.Or\"]g.pushurl=onetwo", "remote.old.url=d"]
        );
    }
}
