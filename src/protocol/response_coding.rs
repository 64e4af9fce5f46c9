//! Undoing the content coding of a response as it streams, a bounded piece at a time.

use bytes::{Buf, Bytes};
use compression_codecs::core::util::{PartialBuffer, WriteBuffer};
use compression_codecs::zstd::params::DParameter;
use compression_codecs::{BrotliDecoder, DecodeV2, GzipDecoder, ZlibDecoder, ZstdDecoder};

use super::coding::MAX_ZSTD_WINDOW_LOG;

/// The most that one step decodes, however far its input expands.
const PIECE: usize = 32 << 10;

#[derive(Clone, Copy, Debug, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub(crate) enum ResponseCoding {
    #[strum(serialize = "gzip", serialize = "x-gzip")]
    Gzip,
    Deflate,
    Br,
    Zstd,
}

pub(crate) struct Decoder {
    codec: Box<dyn DecodeV2 + Send + Sync>,
    input: Bytes,
    /// The last step filled its output, so the codec may hold more.
    may_have_more: bool,
    /// The input so far ends between two streams, or is empty.
    is_complete: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Corrupt;

impl ResponseCoding {
    /// The largest window of the coding, and the decoder's other state.
    pub(crate) fn memory_cost(self) -> u64 {
        match self {
            Self::Gzip | Self::Deflate => 96 << 10,
            Self::Br => 17 << 20,
            Self::Zstd => 9 << 20,
        }
    }

    /// The cost for the stream that begins with `start`. Brotli's first byte gives its window (RFC 7932, section 9.1).
    pub(crate) fn memory_cost_of(self, start: &[u8]) -> u64 {
        match (self, start.first()) {
            (Self::Br, Some(byte)) if byte & 1 == 0 => 2 << 20,
            (Self::Br, Some(byte)) if byte >> 1 & 7 > 0 => {
                (1 << (17 + (byte >> 1 & 7))) + (1 << 20)
            }
            _ => self.memory_cost(),
        }
    }

    pub(crate) fn decoder(self) -> Decoder {
        let codec: Box<dyn DecodeV2 + Send + Sync> = match self {
            Self::Gzip => Box::new(GzipDecoder::new()),
            Self::Deflate => Box::new(ZlibDecoder::new()),
            Self::Br => Box::new(BrotliDecoder::new()),
            Self::Zstd => Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(
                MAX_ZSTD_WINDOW_LOG,
            )])),
        };
        Decoder { codec, input: Bytes::new(), may_have_more: false, is_complete: true }
    }
}

impl Decoder {
    /// Takes more input, once [`Self::next_piece`] has returned `None`.
    pub(crate) fn push(&mut self, input: Bytes) {
        self.input = input;
    }

    /// Returns `None` if more input is needed.
    pub(crate) fn next_piece(&mut self) -> Result<Option<Bytes>, Corrupt> {
        let mut piece = Vec::new();
        while !self.input.is_empty() || self.may_have_more {
            if self.is_complete {
                self.codec.reinit().or(Err(Corrupt))?;
            }
            piece.resize(PIECE, 0);
            let (mut input, mut output) =
                (PartialBuffer::new(&self.input[..]), WriteBuffer::new_initialized(&mut piece));
            self.is_complete = match self.codec.decode(&mut input, &mut output) {
                Ok(has_ended) => has_ended,
                // Some codecs call it an error when they have nothing more to give.
                Err(_) if self.input.is_empty() => false,
                Err(_) => return Err(Corrupt),
            };
            let (read, written) = (input.written().len(), output.written_len());
            if read == 0 && written == 0 && !self.input.is_empty() && !self.may_have_more {
                return Err(Corrupt);
            }
            self.input.advance(read);
            self.may_have_more = written == PIECE && !self.is_complete;
            if written > 0 {
                piece.truncate(written);
                piece.shrink_to_fit();
                return Ok(Some(piece.into()));
            }
        }
        Ok(None)
    }

    pub(crate) fn finish(&self) -> Result<(), Corrupt> {
        if self.is_complete { Ok(()) } else { Err(Corrupt) }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::protocol::coding::Coding;

    fn encoded_forms(plain: &[u8]) -> [(ResponseCoding, Vec<u8>); 4] {
        let mut brotli = Vec::new();
        brotli::CompressorReader::new(plain, 4096, 1, 22).read_to_end(&mut brotli).unwrap();
        [
            (ResponseCoding::Gzip, Coding::Gzip.encode(plain)),
            (ResponseCoding::Deflate, Coding::Deflate.encode(plain)),
            (ResponseCoding::Zstd, Coding::Zstd.encode(plain)),
            (ResponseCoding::Br, brotli),
        ]
    }

    fn decode(coding: ResponseCoding, encoded: &[u8], chunk: usize) -> Result<Vec<u8>, Corrupt> {
        let (mut decoder, mut decoded) = (coding.decoder(), Vec::new());
        for chunk in encoded.chunks(chunk) {
            decoder.push(Bytes::copy_from_slice(chunk));
            while let Some(piece) = decoder.next_piece()? {
                assert!(piece.len() <= PIECE);
                decoded.extend(piece);
            }
        }
        decoder.finish().map(|()| decoded)
    }

    #[test]
    fn any_chunking_gives_the_same_bytes_in_bounded_pieces() {
        for length in [0, 5, PIECE, 10 * PIECE, 10 * PIECE + 1] {
            let plain = vec![b'a'; length];
            for (coding, encoded) in encoded_forms(&plain) {
                for chunk in [1, 7, usize::MAX] {
                    assert!(
                        decode(coding, &encoded, chunk).unwrap() == plain,
                        "{coding:?} {length} {chunk}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_second_stream_is_decoded_and_a_cut_or_corrupt_one_is_an_error() {
        for (coding, encoded) in encoded_forms(b"hello") {
            assert_eq!(decode(coding, &encoded.repeat(2), usize::MAX).unwrap(), b"hellohello");
            assert_eq!(
                decode(coding, &encoded[..encoded.len() - 1], 3),
                Err(Corrupt),
                "{coding:?}"
            );
            assert_eq!(
                decode(coding, b"plain text, not compressed", 9),
                Err(Corrupt),
                "{coding:?}"
            );
        }
    }
}
