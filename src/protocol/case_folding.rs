//! Comparing names as a lenient server does.

/// Ignores case under Unicode's rules, by which the Kelvin sign is a `k` and the long s is an `s`.
pub(super) fn fold_case(letter: char) -> impl Iterator<Item = char> {
    letter.to_uppercase().flat_map(char::to_lowercase)
}

/// The ASCII letters and digits of `name`, after its case is folded.
pub(super) fn alphanumeric(name: &str) -> String {
    name.chars().flat_map(fold_case).filter(char::is_ascii_alphanumeric).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_punctuation_are_ignored() {
        for name in ["accessKey2", "Access-Key_2", "acce\u{17f}s.\u{212a}ey[2]"] {
            assert_eq!(alphanumeric(name), "accesskey2");
        }
    }
}
