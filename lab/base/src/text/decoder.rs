//! The one decoder of the text files that users bring: scenarios, other tools' files and traces.

use std::io::{self, BufRead, Read};

/// The bytes that are decoded at once.
const CHUNK: u64 = 64 << 10;

/// Reads UTF-8, UTF-16 or Latin-1 in constant memory, and gives UTF-8 without byte order marks, whose lines
/// end in `\n` and whose spaces are plain ones. What is not text is [`io::ErrorKind::InvalidData`].
pub struct Decoder<R> {
    source: R,
    /// Known from the first two bytes.
    encoding: Option<Encoding>,
    /// Read, but not yet decoded: between chunks, the start of a character.
    raw: Vec<u8>,
    text: String,
    /// How much of `text` the reader has had.
    taken: usize,
    /// Whether the last character was `\r`, so that a `\n` now ends no further line.
    after_return: bool,
    keeps_zeros: bool,
}

#[derive(Clone, Copy)]
enum Encoding {
    /// A byte that is not UTF-8 is read as Latin-1.
    Utf8,
    /// With what makes a code unit of two bytes.
    Utf16(fn([u8; 2]) -> u16),
}

impl<R: Read> Decoder<R> {
    /// The text of these bytes.
    pub fn new(source: R) -> Self {
        Self {
            source,
            encoding: None,
            raw: Vec::new(),
            text: String::new(),
            taken: 0,
            after_return: false,
            keeps_zeros: false,
        }
    }

    /// Has it pass on bytes of zero, which otherwise show that a file is not text.
    #[must_use]
    pub fn keeping_zeros(self) -> Self {
        Self { keeps_zeros: true, ..self }
    }

    /// Replaces `text` with that of the next chunk. Returns whether more may follow.
    fn refill(&mut self) -> io::Result<bool> {
        let more = self.source.by_ref().take(CHUNK).read_to_end(&mut self.raw)? as u64 == CHUNK;
        self.text.clear();
        self.taken = 0;
        let encoding = *self.encoding.get_or_insert(match self.raw[..] {
            [0xff, 0xfe, ..] | [1..=255, 0, ..] => Encoding::Utf16(u16::from_le_bytes),
            [0xfe, 0xff, ..] | [0, 1..=255, ..] => Encoding::Utf16(u16::from_be_bytes),
            _ => Encoding::Utf8,
        });
        let used = match encoding {
            Encoding::Utf8 => Some(utf8(&self.raw, more, &mut self.text)),
            Encoding::Utf16(unit) => utf16(&self.raw, unit, more, &mut self.text),
        };
        let used = used.filter(|_| self.keeps_zeros || !self.text.contains('\0')).ok_or_else(|| {
            io::Error::new(io::ErrorKind::InvalidData, "it is not text in UTF-8, UTF-16 or Latin-1")
        })?;
        self.raw.drain(..used);
        self.tidy();
        Ok(more)
    }

    fn tidy(&mut self) {
        if std::mem::replace(&mut self.after_return, self.text.ends_with('\r')) && self.text.starts_with('\n')
        {
            self.text.remove(0);
        }
        if self.text.contains('\r') {
            self.text = self.text.replace("\r\n", "\n").replace('\r', "\n");
        }
        // DOS ends a file with Ctrl-Z, and files that were joined have a byte order mark in the middle.
        if !self.text.is_ascii() || self.text.contains('\u{1a}') {
            self.text = self.text.replace(['\u{feff}', '\u{1a}'], "").replace(['\u{a0}', '\u{202f}'], " ");
        }
    }
}

/// Decodes `raw` into `text`, but for a character whose rest may come if there is `more`. Returns the bytes used.
fn utf8(raw: &[u8], more: bool, text: &mut String) -> usize {
    if let Ok(all) = str::from_utf8(raw) {
        text.push_str(all);
        return raw.len();
    }
    let mut used = 0;
    for chunk in raw.utf8_chunks() {
        text.push_str(chunk.valid());
        used += chunk.valid().len();
        if !more || used + chunk.invalid().len() < raw.len() {
            text.extend(chunk.invalid().iter().copied().map(latin1));
            used += chunk.invalid().len();
        }
    }
    used
}

/// Latin-1, with the quotes and dashes that Windows adds to it.
fn latin1(byte: u8) -> char {
    match byte {
        0x91..=0x97 => ['‘', '’', '“', '”', '•', '–', '—'][usize::from(byte - 0x91)],
        _ => byte.into(),
    }
}

/// As [`utf8`]; `None` if `raw` is not UTF-16.
fn utf16(raw: &[u8], unit: fn([u8; 2]) -> u16, more: bool, text: &mut String) -> Option<usize> {
    let (mut pairs, []) = raw.as_chunks() else { return None };
    if let [whole @ .., last] = pairs
        && more
        && (0xd800..0xdc00).contains(&unit(*last))
    {
        pairs = whole;
    }
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.ok()?);
    }
    Some(2 * pairs.len())
}

impl<R: Read> BufRead for Decoder<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.taken == self.text.len() && self.refill()? {}
        Ok(&self.text.as_bytes()[self.taken..])
    }

    fn consume(&mut self, amount: usize) {
        self.taken += amount;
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

    fn decode(bytes: &[u8]) -> Option<String> {
        io::read_to_string(Decoder::new(bytes)).ok()
    }

    fn in_utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        let saved = [
            "\u{feff}a =\u{a0}\"1µs–\"\n".into(),
            b"a = \"1\xb5s\x96\"\r\x1a".to_vec(),
            in_utf16("\u{feff}a = \"1µs–\"\r\n", u16::to_le_bytes),
            in_utf16("\u{feff}a = \"1µs–\"\r\n", u16::to_be_bytes),
            in_utf16("a = \"1µs–\"\r\n", u16::to_le_bytes),
            in_utf16("a = \"1µs–\"\r\n", u16::to_be_bytes),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).as_deref(), Some("a = \"1µs–\"\n"), "{bytes:x?}");
        }
    }

    #[test]
    fn what_is_not_text_is_refused() {
        for bytes in [&b"\x7fELF\x02\x01\0\0"[..], b"\xff\xfea\0b", b"\xff\xfe\0\0a\0\0\0", b"a\0\0\xd8"] {
            assert_eq!(decode(bytes), None, "{bytes:x?}");
        }
    }

    #[test]
    fn a_chunk_may_end_anywhere_in_a_character_or_a_line_end() {
        for length in CHUNK as usize - 8..=CHUNK as usize {
            let [saved, clean] = ["\r\n", "\n"].map(|end| format!("{}🦀{end}µ", "x".repeat(length)));
            assert!(decode(saved.as_bytes()) == Some(clean.clone()), "{length}");
            assert!(decode(&in_utf16(&saved, u16::to_le_bytes)) == Some(clean), "{length}");
        }
    }
}
