//! Text as editors, terminals and Windows save it, made plain.

use std::io::{self, BufRead, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

/// The most bytes that are decoded at once.
const CHUNK: usize = 64 << 10;

/// `text` with lines that end in `\n`, with plain spaces, and without marks that carry no text.
pub fn normalise(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    // DOS ends a file with Ctrl-Z, and files that were joined have a byte order mark in the middle.
    let text = text.replace('\u{1a}', "");
    if text.is_ascii() { text } else { text.replace('\u{feff}', "").replace(['\u{a0}', '\u{202f}'], " ") }
}

/// Reads a stream of any length as [normalised](normalise) text. It is UTF-8, or UTF-16 if it has a byte
/// order mark. Bytes that are neither become U+FFFD.
pub struct Decoder<R> {
    source: DecodeReaderBytes<R, Vec<u8>>,
    chunk: Vec<u8>,
    /// The part of `chunk` that the reader has yet to take.
    unread: std::ops::Range<usize>,
    /// Whether the last chunk ended in `\r`, so that a `\n` now belongs to that line end.
    after_return: bool,
    /// Whether any character so far is U+FFFD.
    pub has_replacements: bool,
}

impl<R: Read> Decoder<R> {
    /// The text of `source`.
    pub fn new(source: R) -> Self {
        let source = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding_rs::UTF_8))
            .bom_override(true)
            .build_with_buffer(source, vec![0; CHUNK])
            .expect("the buffer holds a character");
        Self { source, chunk: vec![0; CHUNK], unread: 0..0, after_return: false, has_replacements: false }
    }

    /// Reads the next chunk, and returns whether there was one.
    fn refill(&mut self) -> io::Result<bool> {
        let length = self.source.read(&mut self.chunk)?;
        let bytes = &self.chunk[..length];
        self.unread = usize::from(self.after_return && bytes.starts_with(b"\n"))..length;
        self.after_return = bytes.ends_with(b"\r");
        // Nearly every chunk is plain already, and this is the quickest way to see that.
        if !bytes.is_ascii() || memchr::memchr2(b'\r', 0x1a, bytes).is_some() {
            // Each read gives whole characters, and normalising never makes text longer.
            let plain = normalise(str::from_utf8(bytes).map_err(io::Error::other)?);
            self.has_replacements |= plain.contains(char::REPLACEMENT_CHARACTER);
            self.unread.end = plain.len();
            self.chunk[..plain.len()].copy_from_slice(plain.as_bytes());
        }
        Ok(length > 0)
    }
}

impl<R: Read> BufRead for Decoder<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty() && self.refill()? {}
        Ok(&self.chunk[self.unread.clone()])
    }

    fn consume(&mut self, amount: usize) {
        self.unread.start += amount;
    }
}

impl<R: Read> Read for Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_may_end_anywhere_in_a_character_or_a_line_end() {
        for length in CHUNK - 12..=CHUNK {
            let [saved, plain] = ["\r\n", "\n"].map(|end| format!("{}🦀{end}µ", "x".repeat(length)));
            let utf16: Vec<u8> =
                format!("\u{feff}{saved}").encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [saved.as_bytes(), &utf16] {
                assert!(io::read_to_string(Decoder::new(bytes)).unwrap() == plain, "{length}");
            }
        }
    }
}
