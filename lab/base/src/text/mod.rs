//! Text as people really save it, and text that is safe to show.

mod decoder;

use std::borrow::Cow;

pub use self::decoder::{Decoder, normalise};

/// `text` without the escape sequences that set its colours, as `lscpu` and `grep` print them on a terminal.
pub fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix(['m', 'K']) {
            Some(rest) => plain.push_str(rest),
            None => plain.extend(["\x1b[", part]),
        }
    }
    plain
}

/// `text` without what a copy from a terminal or a mail has above and below it: a shell's prompts, or the
/// fences of a block of code. Lines keep their numbers.
pub fn without_prompts(text: &str) -> String {
    let mut lines: Vec<&str> = text.split('\n').collect();
    let is_margin = |line: &&mut &str| line.trim().is_empty() || line.starts_with("```") || is_prompt(line);
    lines.iter_mut().take_while(is_margin).for_each(|line| *line = "");
    lines.iter_mut().rev().take_while(is_margin).for_each(|line| *line = "");
    lines.join("\n")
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

/// `text` with everything escaped that could control a terminal, except the ends of lines.
pub fn printable(text: &str) -> Cow<'_, str> {
    let reorders = |c: char| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| c.is_control() && c != '\n' || reorders(c);
    if !text.contains(is_unsafe) {
        return text.into();
    }
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// `text` as [`printable`] gives it, on one line.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// `text` as one word of a shell's command line.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")).into() }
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
