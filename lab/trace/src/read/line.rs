//! What every event's line begins with: who ran, on which CPU, when, and the event's name.
//!
//! ```text
//!   CPU 3/KVM-2950  (  2920) [014] d.h.. 576.161432: sched_waking: ...     ftrace; the TGID is optional
//!        sshd-2450  [000]    34.897303: sched_switch: ...                  trace-cmd report
//!        sshd-2450    0d..3   34.897303: sched_switch: ...                 either, in latency format
//!        sshd  2450/2450 [000] 34.897303: 1 sched:sched_switch: ...        perf script
//! ```
//!
//! A task's name may hold anything, so a line is read from its timestamp outwards.

use lagvisor_sched::Nanos;

/// The timestamp ends within this many bytes, however deeply a mail has quoted the line.
const HEAD_BYTES: usize = 400;

/// One event.
#[derive(Debug, PartialEq)]
pub struct Line<'a> {
    pub comm: &'a str,
    /// `None` for a task that perf could no longer name.
    pub pid: Option<u32>,
    pub cpu: u16,
    /// Whether an interrupt's handler was running, rather than the task; `None` if the line has no flags.
    pub in_interrupt: Option<bool>,
    pub at: Nanos,
    /// Without its subsystem.
    pub event: &'a str,
    pub fields: &'a str,
}

/// Why a line is no event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NotAnEvent {
    /// Prose, a comment, a stack frame.
    Other,
    /// It is the scheduler's, but its timestamp is a count of something.
    NoUnit,
    /// It is the scheduler's, but names no CPU.
    NoCpu,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Result<Self, NotAnEvent> {
        let bytes = line.as_bytes();
        let mut unread = NotAnEvent::Other;
        for colon in memchr::memchr_iter(b':', &bytes[..bytes.len().min(HEAD_BYTES)]) {
            if !bytes.get(colon + 1).is_some_and(u8::is_ascii_whitespace) {
                continue;
            }
            // The latency format marks a long delay after the unit, or leaves a space there.
            let (before, stamp) = last_word(line[..colon].trim_ascii_end());
            // A timestamp that fills its column has no space before it.
            let (before, stamp) = match stamp.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                Some((_, stamp)) => (&line[..line[..colon].trim_ascii_end().len() - stamp.len()], stamp),
                None => (before, stamp),
            };
            if !stamp.starts_with(|c: char| c.is_ascii_digit()) {
                continue;
            }
            let (event, fields) = event(&line[colon + 1..]);
            let is_sched = || is_prefix("sched_", event);
            match (time(stamp), place(before)) {
                (Some(at), Some((task, cpu, flags))) if !is_comment(task) => {
                    let (comm, pid) = comm_and_pid(task);
                    let in_interrupt = flags.as_bytes().get(2).map(|flag| b"hHszZ".contains(flag));
                    return Ok(Self { comm, pid, cpu, in_interrupt, at, event, fields });
                }
                (None, Some(_)) if is_sched() && number::<u64>(stamp).is_some() => {
                    unread = NotAnEvent::NoUnit
                }
                (Some(_), None) if is_sched() => unread = NotAnEvent::NoCpu,
                _ => {}
            }
        }
        Err(unread)
    }
}

/// Whether what stands where a task should is rather the start of a comment.
fn is_comment(task: &str) -> bool {
    task.starts_with("# ")
}

/// Whether `bytes` are `word`, in either case. The first test is much quicker, and nearly always enough.
#[inline]
pub fn is_same(bytes: &[u8], word: &str) -> bool {
    bytes == word.as_bytes() || bytes.eq_ignore_ascii_case(word.as_bytes())
}

/// Whether `text` begins with `prefix`, in either case.
pub fn is_prefix(prefix: &str, text: &str) -> bool {
    text.as_bytes().get(..prefix.len()).is_some_and(|start| is_same(start, prefix))
}

/// A number that is all digits.
#[inline]
pub fn number<T: TryFrom<u64>>(digits: &str) -> Option<T> {
    let add = |sum: u64, byte: u8| match byte {
        b'0'..=b'9' => sum.checked_mul(10)?.checked_add((byte - b'0').into()),
        _ => None,
    };
    digits.bytes().try_fold(0, add).filter(|_| !digits.is_empty())?.try_into().ok()
}

/// The first word, and what follows the white space after it.
#[inline]
pub fn first_word(text: &str) -> (&str, &str) {
    let end = text.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(text.len());
    (&text[..end], text[end..].trim_ascii_start())
}

/// What comes before the white space before the last word, and that word.
#[inline]
fn last_word(text: &str) -> (&str, &str) {
    let start = text.bytes().rposition(|byte| byte.is_ascii_whitespace()).map_or(0, |space| space + 1);
    (text[..start].trim_ascii_end(), &text[start..])
}

/// Seconds with a decimal point or comma, or `120us`.
pub fn time(stamp: &str) -> Option<Nanos> {
    let Some(point) = stamp.bytes().position(|byte| matches!(byte, b'.' | b',')) else {
        let micros = stamp.trim_end_matches(['+', '!', '#', '*', '@', '$']).strip_suffix("us")?;
        return number::<u64>(micros)?.checked_mul(1000).map(Nanos);
    };
    let (seconds, fraction) = (number::<u64>(&stamp[..point])?, &stamp[point + 1..]);
    let places = fraction.len().min(9);
    let nanos = number::<u64>(fraction.get(..places)?)? * 10u64.pow(9 - places as u32);
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos).filter(|&all| all <= i64::MAX as u64).map(Nanos)
}

/// The event's name and its fields, past perf's period or the time that trace-cmd adds with `--ts-diff`.
fn event(text: &str) -> (&str, &str) {
    let (mut name, mut fields) = first_word(text.trim_ascii_start());
    if !name.ends_with(':') && name.starts_with(|c: char| c.is_ascii_digit() || c == '(') {
        (name, fields) = first_word(fields);
    }
    let name = name.strip_suffix(':').unwrap_or(name);
    (&name[name.bytes().rposition(|byte| byte == b':').map_or(0, |colon| colon + 1)..], fields)
}

/// The task, the CPU and the flags, from what comes before the timestamp.
fn place(text: &str) -> Option<(&str, u16, &str)> {
    fn bracketed(text: &str) -> Option<(&str, u16)> {
        let inner = text.strip_suffix(']')?;
        let open = inner.bytes().rposition(|byte| byte == b'[')?;
        Some((inner[..open].trim_ascii(), number(inner[open + 1..].trim_ascii())?))
    }
    if let Some((task, cpu)) = bracketed(text) {
        return Some((task, cpu, ""));
    }
    let (before, flags) = last_word(text);
    if let Some((task, cpu)) = bracketed(before).filter(|_| flags.len() <= 8) {
        return Some((task, cpu, flags));
    }
    let (cpu, flags) = flags.split_at(flags.bytes().position(|byte| !byte.is_ascii_digit())?);
    let is_latency = flags.starts_with(['d', 'D', 'b', 'X', '.']) && (3..=8).contains(&flags.len());
    Some((before.trim_ascii(), number(cpu).filter(|_| is_latency)?, flags))
}

/// `name-12`, `name-12 (10)`, `name 12` or `name 10/12`, after any marks of a quotation.
fn comm_and_pid(task: &str) -> (&str, Option<u32>) {
    let without_tgid = task.strip_suffix(')').and_then(|inner| inner.rsplit_once('('));
    let task = without_tgid.map_or(task, |(task, _)| task.trim_ascii_end());
    let (name, pid) =
        task.split_at(task.bytes().rposition(|byte| !byte.is_ascii_digit()).map_or(0, |at| at + 1));
    let (name, pid) = match name.as_bytes() {
        [.., b' ' | b'/', b'-'] if is_prefix(":-1", unquoted(name)) => ("", None),
        [.., b'-'] => (&name[..name.len() - 1], number(pid)),
        [.., b'/'] => (last_word(name).0, number(pid)),
        _ => (name.trim_ascii_end(), number(pid)),
    };
    (unquoted(name), pid)
}

/// `text` without the marks with which a mail quotes it.
pub fn unquoted(text: &str) -> &str {
    &text[text.bytes().position(|byte| !matches!(byte, b'>' | b' ' | b'\t')).unwrap_or(text.len())..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tools_layout_gives_the_same_event() {
        let heads = [
            "  a 1: [2]-7-41 [003] d..2. 12.000500: sched_waking:",
            "a 1: [2]-7-41   (   40) [003] d..2 12.000500: sched_waking:",
            "a 1: [2]-7-41 (-------) [003] 12.000500000123: sched_waking:   ",
            "> > a 1: [2]-7-41\t[3]\t12,0005:\t(+120) sched_waking:",
            "a 1: [2]-7-41     3dN.2.   12.000500: sched_waking:",
            "a 1: [2]-7-41     3d..2 12000500us+: sched_waking:",
            "a 1: [2]-7-41     3.... 12000500us : sched_waking:",
            "a 1: [2]-7-41 [003]12.000500: sched_waking:",
            "a 1: [2]-7    41 [003]    12.000500: sched:sched_waking:",
            "a 1: [2]-7 40/41 [003] 12.000500:    1 sched:sched_waking:",
        ];
        let (comm, pid, at) = ("a 1: [2]-7", Some(41), Nanos(12_000_500_000));
        let line =
            Line { comm, pid, cpu: 3, in_interrupt: None, at, event: "sched_waking", fields: "x=1: y" };
        for head in heads {
            let text = format!("{head} x=1: y");
            assert_eq!(Line { in_interrupt: None, ..Line::parse(&text).unwrap() }, line, "{head}");
        }
    }

    #[test]
    fn an_interrupt_and_a_task_that_has_gone_are_told() {
        let in_interrupt =
            |flags| Line::parse(&format!("a-1 [000] {flags} 1.0: sched_wakeup: x")).unwrap().in_interrupt;
        assert_eq!(["dNh..", "d..2.", ""].map(in_interrupt), [Some(true), Some(false), None]);
        assert_eq!(Line::parse("  :-1    -1 [000] 1.0: sched:sched_switch: x").unwrap().pid, None);
    }

    #[test]
    fn what_is_no_event_says_why() {
        let why = |line| Line::parse(line).unwrap_err();
        assert_eq!(why("a-1 [000] d..2. 8412094: sched_switch: x"), NotAnEvent::NoUnit);
        assert_eq!(why("a-1 [000]4400000000000: sched_switch: x"), NotAnEvent::NoUnit);
        assert_eq!(why("a 1 84.12: sched:sched_switch: x"), NotAnEvent::NoCpu);
        for other in
            ["", "In 6.6: it waits", "# a-1 [000] 1.0: sched_switch: x", "[ 12.5] oops: 1.0: x", "é: 1: "]
        {
            assert_eq!(why(other), NotAnEvent::Other, "{other}");
        }
    }
}
