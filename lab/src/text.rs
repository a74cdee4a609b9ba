//! Text as people really save it, and text that is safe to show.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::error::{Error, Result};

/// The text of the file at `path`, or of standard input for `-`, if it has at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let mut take = |from: &mut dyn Read| from.take(limit + 1).read_to_end(&mut bytes);
    let done = match path.to_str() {
        Some("-") => take(&mut io::stdin()),
        _ => File::open(path).and_then(|mut file| take(&mut file)),
    };
    done.map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
    if bytes.len() as u64 > limit {
        return Err(Error::input(format!("{} is over the limit of {} MiB", path.display(), limit >> 20)));
    }
    decode(&bytes).ok_or_else(|| Error::input(format!("{} is not a text file", path.display())))
}

/// UTF-8, UTF-16 or Latin-1, as a string without a byte order mark, whose lines end in `\n` and whose
/// spaces are plain ones.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().map(|&pair| unit(pair))).map(Result::ok).collect(),
        _ => None,
    };
    let text: String = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    };
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    (!text.contains('\0'))
        .then(|| text.replace("\r\n", "\n").replace('\r', "\n").replace(['\u{a0}', '\u{202f}'], " "))
}

/// Whether `line` looks like a shell's prompt, as in `me@box:~$ cat file` or `PS C:\> type file`.
pub fn is_prompt(line: &str) -> bool {
    let line = line.trim();
    let Some(end) = line.find(['$', '#', '%', '>', '❯']) else { return false };
    let (before, after) = line.split_at(end);
    let stands_alone = after.chars().nth(1).is_none_or(char::is_whitespace);
    let is_comment = after.starts_with('#') && !before.contains('@');
    stands_alone && !is_comment && !before.contains(['=', '"', '\'', '<'])
}

/// `text` with everything escaped that could steer a terminal, except the ends of lines.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() && c != '\n' || matches!(c, '\u{202a}'..='\u{202e}');
    if !text.contains(steers) {
        return text.into();
    }
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Whether `name` matches `pattern`, in which `*` stands for any text.
pub fn glob(pattern: &str, name: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.split('*').fold(inner, |rest, part| Some(rest?.split_once(part)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let units = || "a = \"1µs\"\r\n".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        let saved = [
            "\u{feff}a =\u{a0}\"1µs\"\n".into(),
            b"a = \"1\xb5s\"\r".to_vec(),
            [b"\xff\xfe", &little[..]].concat(),
            [b"\xfe\xff", &big[..]].concat(),
            little,
            big,
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).as_deref(), Some("a = \"1µs\"\n"), "{bytes:x?}");
        }
        assert_eq!(decode(b"\x7fELF\x02\x01\0\0"), None);
    }

    #[test]
    fn prompts_are_told_from_content() {
        for prompt in ["$ cat s.toml", "me@box:~$ lscpu", "[root@box ~]# cat s", "PS C:\\x> type s", "box%"] {
            assert!(is_prompt(prompt), "{prompt}");
        }
        for content in ["# about", "[host] # two", "title = \"5 $ each\"", "<domain> ", "[[vm]]", ""] {
            assert!(!is_prompt(content), "{content}");
        }
    }

    #[test]
    fn a_star_matches_any_text_but_never_the_same_text_twice() {
        assert!(glob("*", "") && glob("db*", "db0") && glob("*/io*", "a/io1") && glob("a*b*c", "abc"));
        assert!(!glob("db", "db0") && !glob("a*a", "a") && !glob("*b*b*", "abc"));
    }
}
