//! SHA-256, as used for credentials, the audit chain and policy digests.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    /// The digest of the concatenation of `parts`.
    pub(crate) fn of(parts: &[&[u8]]) -> Self {
        // Joining the parts takes less time than setting up a context that takes them in turn.
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest(&SHA256, &parts.concat()).as_ref());
        Self(bytes)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn hex(&self) -> const_hex::Buffer<32> {
        const_hex::Buffer::new().const_format(&self.0)
    }

    /// The first 64 bits in hex, which is enough for an identifier.
    pub(crate) fn short(&self) -> String {
        const_hex::encode(&self.0[..8])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.hex().as_str())
    }
}

impl FromStr for Digest {
    type Err = const_hex::FromHexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        const_hex::decode_to_array(hex).map(Self)
    }
}
