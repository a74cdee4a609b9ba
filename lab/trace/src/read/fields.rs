//! The fields of Linux's scheduler events, as the kernel prints them and as trace-cmd's plugin shortens them.
//!
//! ```text
//! prev_comm=a prev_pid=1 prev_prio=120 prev_state=S ==> next_comm=b next_pid=2 next_prio=120
//! a:1 [120] S ==> b:2 [120]
//! ```
//!
//! A line that was cut within a number gives nothing, rather than the wrong task.

use lagvisor_sched::Nanos;

use super::line::{first_word, is_prefix, is_same, number};

/// A task's name and pid.
pub type Named<'a> = (&'a str, u32);

/// What became of the task that left a CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Runnable,
    /// `S`.
    Interruptible,
    /// In any other way.
    Asleep,
    Dead,
}

/// `sched_switch`: who left, in which state, and who came.
pub fn switch(text: &str) -> Option<(Named<'_>, State, Named<'_>)> {
    let (prev, state, next) = match named(text, ["prev_comm=", "prev_pid=", "prev_prio="]) {
        Some((prev, rest)) => {
            let (state, rest) = value(rest, "prev_state=")?;
            (prev, state, named(rest, ["next_comm=", "next_pid=", "next_prio="])?.0)
        }
        None => text.match_indices("==>").find_map(|(at, arrow)| {
            let ((prev, state), (next, _)) = (compact(&text[..at])?, compact(&text[at + arrow.len()..])?);
            Some((prev, state.trim_ascii_end(), next))
        })?,
    };
    Some((prev, self::state(state, next.1 == 0)?, next))
}

/// `sched_waking`, `sched_wakeup` or `sched_wakeup_new`: the wakee and its CPU, and whether it was woken.
pub fn wake(text: &str) -> Option<(Named<'_>, u16, bool)> {
    let (task, rest) = named(text, ["comm=", "pid=", "prio="]).or_else(|| compact(text))?;
    let cpu = match value(rest, "target_cpu=") {
        Some((cpu, _)) => cpu,
        None => rest.rsplit_once(':')?.1,
    };
    Some((task, number(cpu)?, value(rest, "success=").is_none_or(|(success, _)| success != "0")))
}

/// `sched_migrate_task`: the task, and the CPUs that it left and went to.
pub fn migrate(text: &str) -> Option<(Named<'_>, [u16; 2])> {
    let (task, rest) = named(text, ["comm=", "pid=", "prio="])?;
    let (from, rest) = value(rest, "orig_cpu=")?;
    Some((task, [number(from)?, number(value(rest, "dest_cpu=")?.0)?]))
}

/// `sched_stat_runtime`: the task, and how long it has run since the last such event or the start of its turn.
pub fn runtime(text: &str) -> Option<(Named<'_>, Nanos)> {
    let (task, rest) = text.rsplit_once(" runtime=")?;
    let (comm, pid) = task.strip_prefix("comm=")?.rsplit_once("pid=")?;
    Some(((comm.trim_ascii_end(), number(pid.trim_ascii_end())?), Nanos(number(first_word(rest).0)?)))
}

/// Where each word that begins with `key` does. `key` ends with `=`.
#[inline]
fn keys<'a>(text: &'a str, key: &'a str) -> impl DoubleEndedIterator<Item = usize> {
    let bytes = text.as_bytes();
    memchr::memchr_iter(b'=', bytes).filter_map(move |equals| {
        let start = (equals + 1).checked_sub(key.len())?;
        let is_word = start == 0 || bytes[start - 1].is_ascii_whitespace();
        (is_word && is_same(&bytes[start..=equals], key)).then_some(start)
    })
}

/// The first value of `key`, and what follows it.
#[inline]
pub fn value<'a>(text: &'a str, key: &str) -> Option<(&'a str, &'a str)> {
    Some(first_word(&text[keys(text, key).next()? + key.len()..]))
}

/// `comm=NAME pid=1 prio=120`, and what follows. A name may itself look like fields, so the last pid counts.
fn named<'a>(text: &'a str, [comm, pid, prio]: [&str; 3]) -> Option<(Named<'a>, &'a str)> {
    let text = &text[keys(text, comm).next()? + comm.len()..];
    keys(text, pid).rev().find_map(|start| {
        let (digits, rest) = first_word(&text[start + pid.len()..]);
        is_prefix(prio, rest)
            .then_some(((text[..start].trim_ascii_end(), number(digits)?), first_word(rest).1))
    })
}

/// `NAME:1 [120]`, and what follows.
fn compact(text: &str) -> Option<(Named<'_>, &str)> {
    let (task, rest) = text.rsplit_once('[')?;
    let ((comm, pid), (_, rest)) = (task.trim_ascii().rsplit_once(':')?, rest.split_once(']')?);
    Some(((comm, number(pid)?), rest.trim_ascii_start()))
}

/// Letters as in `ps`, or the kernel's bits.
fn state(text: &str, goes_idle: bool) -> Option<State> {
    let bits = match text.split_once(['x', 'X']) {
        Some(("0", hex)) => u32::from_str_radix(hex, 16).ok(),
        _ => number::<u32>(text),
    };
    Some(match (bits, text.as_bytes()) {
        (Some(0), _) | (None, [b'R' | b'r'] | [b'R' | b'r', b'+']) => State::Runnable,
        (Some(1), _) | (None, [b'S' | b's']) => State::Interruptible,
        (Some(16 | 32 | 64), _) | (None, [b'X' | b'x' | b'Z' | b'z', ..]) => State::Dead,
        // The bit above all states marks a preemption. Which bit that is has changed from kernel to kernel,
        // but nothing is preempted in favour of idling.
        (Some(bits @ 256..), _) if bits.is_power_of_two() && !goes_idle => State::Runnable,
        (Some(_), _) | (None, [b'A'..=b'Z' | b'a'..=b'z', ..]) => State::Asleep,
        _ => return None,
    })
}

/// The CPU of a line that says that events are missing, and how many if it says.
pub fn loss(line: &str) -> Option<(u16, u64)> {
    if let Some(rest) = line.strip_prefix("##### CPU ") {
        let (cpu, rest) = first_word(rest);
        return rest.starts_with("buffer started").then_some((number(cpu)?, 0));
    }
    let (cpu, rest) = first_word(line.strip_prefix("CPU:")?);
    let words = rest.strip_prefix('[')?.strip_suffix(']').filter(|words| words.contains("EVENTS"))?;
    Some((number(cpu)?, words.split(' ').find_map(number).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_looks_like_fields_stays_a_name() {
        for name in
            ["rs:main Q:Reg", "a ==> b", "x pid=9 prio=1", "x prev_pid=9", "x next_pid=9", "a:1 [2]", ""]
        {
            let expected = Some(((name, 7), State::Asleep, (name, 8)));
            let keyed = format!(
                "prev_comm={name} prev_pid=7 prev_prio=120 prev_state=D|K ==> next_comm={name} next_pid=8 next_prio=-1"
            );
            assert_eq!(switch(&keyed), expected);
            assert_eq!(switch(&format!("{name}:7 [120] D ==> {name}:8 [120]")), expected);
            let keyed = format!("comm={name} pid=7 prio=120 target_cpu=012");
            assert_eq!(wake(&keyed), Some(((name, 7), 12, true)));
            assert_eq!(wake(&format!("{name}:7 [120] success=1 CPU:012")), Some(((name, 7), 12, true)));
        }
    }

    #[test]
    fn states_are_read_in_letters_and_in_each_kernels_bits() {
        let all = |texts: &[&str], expected| texts.iter().all(|text| state(text, false) == Some(expected));
        assert!(all(&["R", "R+", "0", "256", "1024", "4096", "0x100"], State::Runnable));
        assert!(all(&["D|K", "I", "W", "t", "2", "128", "130", "1026"], State::Asleep));
        assert!(all(&["S", "1"], State::Interruptible));
        assert!(all(&["X", "Z", "x", "16", "32", "64"], State::Dead));
        assert_eq!([state("256", true), state("==>", false)], [Some(State::Asleep), None]);
    }

    #[test]
    fn a_line_that_is_cut_short_gives_nothing() {
        assert_eq!(
            switch("prev_comm=a prev_pid=7 prev_prio=120 prev_state=S ==> next_comm=b next_pid=1"),
            None
        );
        assert_eq!(switch("a:7 [120] S ==> b:1"), None);
        assert_eq!(wake("comm=a pid=7 prio=120"), None);
    }

    #[test]
    fn each_tools_word_of_a_loss_is_read() {
        let lines = ["CPU:3 [LOST 17 EVENTS]", "CPU:3 [17 EVENTS DROPPED]", "CPU:3 [EVENTS DROPPED]"];
        assert_eq!(lines.map(loss), [Some((3, 17)), Some((3, 17)), Some((3, 0))]);
        assert_eq!(["##### CPU 2 buffer started ####", "CPU:3 [idle]"].map(loss), [Some((2, 0)), None]);
    }
}
