//! Parsers for durations, sizes and tool names.

use std::time::Duration;

use bytesize::ByteSize;
use strum::VariantNames;

use crate::policy::Tool;
use crate::sys::text::unknown;

/// Long enough to mean "never", and short enough to add to any clock without overflow.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);

/// Parses a duration longer than zero, such as `30s` or `1h30m`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("{text:?} is ambiguous: write m for minutes, or months"));
    }
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err(format!("{text:?} must be longer than zero")),
        Ok(duration) if duration > MAX_DURATION => Err(format!("{text:?} is over 100 years")),
        Ok(duration) => Ok(duration),
        Err(_) => Err(format!("{text:?} is not a duration: write one like 30s, 10m, 12h or 7d")),
    }
}

pub(crate) fn parse_tool(text: &str) -> Result<Tool, String> {
    text.trim().parse().map_err(|_| unknown("tool", text, Tool::VARIANTS.iter().copied()))
}

pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<ByteSize>() {
        Ok(size) => Ok(size.as_u64()),
        Err(_) => Err(format!("{text:?} is not a size: write one like 512KiB, 10MiB or 2GB")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        assert_eq!(parse_duration(" 1h 30m"), Ok(Duration::from_secs(5400)));
        for bad in ["30", "0s", "-1s", "10M", "101years", "soon"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn sizes() {
        assert_eq!(parse_size("10MiB"), Ok(10 << 20));
        assert_eq!(parse_size("1.5 kb"), Ok(1500));
        assert!(parse_size("-1MiB").is_err() && parse_size("lots").is_err());
    }
}
