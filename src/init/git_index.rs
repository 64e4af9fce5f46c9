//! Finds out from git's index which files are tracked (gitformat-index(5)).

/// The bytes of an entry before its object id.
const STAT_SIZE: usize = 40;
const NAME_LENGTH_MASK: u16 = 0x0fff;
const EXTENDED_FLAG: u16 = 0x4000;

/// The tracked paths for which `is_wanted` holds. An index that cannot be read tracks nothing.
pub(super) fn tracked_paths(index: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
    // The index does not say whether its ids are SHA-1 or SHA-256, but only one size fits the entries.
    [20, 32].into_iter().find_map(|id_size| parse(index, id_size, &is_wanted)).unwrap_or_default()
}

fn parse(index: &[u8], id_size: usize, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<String>> {
    let mut rest = index.strip_prefix(b"DIRC")?;
    let version = u32::from_be_bytes(take(&mut rest)?);
    let count = u32::from_be_bytes(take(&mut rest)?);
    let (mut path, mut wanted) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let before = rest.len();
        rest.split_off(..STAT_SIZE + id_size)?;
        let flags = u16::from_be_bytes(take(&mut rest)?);
        if flags & EXTENDED_FLAG != 0 {
            take::<2>(&mut rest)?;
        }
        // Version 4 stores how much of the previous path to remove, and has no padding.
        let removed = if version == 4 { take_offset(&mut rest)? } else { path.len() };
        path.truncate(path.len().checked_sub(removed)?);
        path.extend(rest.split_off(..memchr::memchr(0, rest)?)?);
        rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
        // No path that Linux can open is too long for the length field.
        if path.len() != usize::from(flags & NAME_LENGTH_MASK) {
            return None;
        }
        wanted.extend(str::from_utf8(&path).ok().filter(|path| is_wanted(path)).map(str::to_owned));
    }
    Some(wanted)
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// A number in the variable-length encoding of gitformat-pack(5).
fn take_offset(rest: &mut &[u8]) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let [byte] = take(rest)?;
        number += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}
