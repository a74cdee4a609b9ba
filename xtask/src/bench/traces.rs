//! How fast `lagvisor report` reads a trace of 1 GB and in how much memory, and how fast its page draws.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use lagvisor_images::{Result, status};
use xshell::{Shell, cmd};

use super::compare::{Goal, ratio, rounds, table};
use crate::shell::target_dir;
use crate::{lagvisor, page, tools};

const TRACE_BYTES: usize = 1_000_000_000;
const CPUS: usize = 64;
const TASKS: usize = 2000;

/// What one would write for a trace's longest wait without lagvisor.
const AWK: &str = r#"
    $5 == "sched_wakeup:" { woken[substr($7, 5)] = $4 + 0 }
    $5 == "sched_switch:" { pid = substr($12, 10); if (pid in woken) { wait = $4 - woken[pid]; delete woken[pid] }
                            if (wait > longest) longest = wait }
    END { print longest }"#;

pub fn reading(sh: &Shell) -> Result {
    tools::require(sh, "time")?;
    let (lagvisor, folder) = (lagvisor::build(sh)?, target_dir()?.join("bench/traces"));
    let _inside = sh.push_dir(sh.create_dir(&folder)?);
    status("Writing", "two traces");
    write_linux(&folder.join("linux.txt"))?;
    cmd!(sh, "{lagvisor} run oltp-vs-hogs --platform sim --duration 10s --json --trace own.txt").read()?;

    let lagvisor = lagvisor.to_str().ok_or("the target folder's name is not text")?;
    let contenders: [(&str, &[&str]); 4] = [
        ("awk, for the longest wait alone", &["awk", AWK, "linux.txt"]),
        ("report", &[lagvisor, "report", "linux.txt"]),
        ("report --html", &[lagvisor, "report", "--html", "page.html", "linux.txt"]),
        ("report, of lagvisor's own trace", &[lagvisor, "report", "own.txt"]),
    ];
    let mut samples = [(); 4].map(|()| Vec::new());
    for round in 1..=rounds()? {
        status("Measuring", &format!("round {round}"));
        for ((_, words), samples) in contenders.iter().zip(&mut samples) {
            samples.push(measure(sh, words)?);
        }
    }
    fs::remove_dir_all(folder)?;
    let rows = |figure: usize| {
        let rows = contenders.iter().zip(&samples);
        rows.map(move |((name, _), samples)| (*name, samples.iter().map(|it| it[figure]).collect()))
    };
    let speeds = table("Reading a trace", "MB a CPU second", rows(0));
    ratio("report to awk", speeds[1] / speeds[0], Goal::None);
    ratio(
        "the slowest report to 50 MB/s",
        speeds[1].min(speeds[2]).min(speeds[3]) / 50.0,
        Goal::AtLeast(1.0),
    );
    let memory = table("The most memory in use", "MiB", rows(1));
    ratio("the largest to 256 MiB", memory.into_iter().fold(0.0, f64::max) / 256.0, Goal::AtMost(1.0));
    Ok(())
}

/// The speed and the memory of a command whose last word is a trace.
fn measure(sh: &Shell, words: &[&str]) -> Result<[f64; 2]> {
    cmd!(sh, "time -o used -f '%U %S %M' {words...}").read()?;
    let bytes = fs::metadata(sh.current_dir().join(words[words.len() - 1]))?.len();
    let [user, system, kib] = numbers(&sh.read_file("used")?)?[..] else {
        return Err("`time` is not GNU's".into());
    };
    Ok([bytes as f64 / 1e6 / (user + system), kib / 1024.0])
}

fn numbers(text: &str) -> Result<Vec<f64>> {
    Ok(text.split_whitespace().map(str::parse).collect::<std::result::Result<_, _>>()?)
}

/// Writes ftrace's text of a busy machine, with nothing but the events that cost the most to read.
fn write_linux(path: &Path) -> Result {
    let (mut out, mut text, mut written) = (BufWriter::new(File::create(path)?), Vec::new(), 0);
    let mut state = 1u64;
    let mut draw = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    let mut asleep: Vec<usize> = (CPUS + 1..=TASKS).collect();
    let mut cpus: Vec<(usize, Option<usize>)> = (1..=CPUS).map(|pid| (pid, None)).collect();
    let mut micros = 5_000_000_000;
    while written < TRACE_BYTES {
        micros += draw(8);
        let cpu = draw(CPUS);
        let (pid, waiter) = &mut cpus[cpu];
        let head = format!(
            "{:>16}-{pid:<7} [{cpu:03}] d..2. {}.{:06}",
            format!("task{pid}"),
            micros / 1_000_000,
            micros % 1_000_000
        );
        text.clear();
        if let Some(next) = waiter.take() {
            let prev = format_args!("prev_comm=task{pid} prev_pid={pid} prev_prio=120 prev_state=S");
            writeln!(
                text,
                "{head}: sched_switch: {prev} ==> next_comm=task{next} next_pid={next} next_prio=120"
            )?;
            asleep.push(std::mem::replace(pid, next));
        } else {
            let wakee = *waiter.insert(asleep.swap_remove(draw(asleep.len())));
            for event in ["sched_waking", "sched_wakeup"] {
                writeln!(text, "{head}: {event}: comm=task{wakee} pid={wakee} prio=120 target_cpu={cpu:03}")?;
            }
        }
        out.write_all(&text)?;
        written += text.len();
    }
    Ok(out.flush()?)
}

pub fn drawing(sh: &Shell) -> Result {
    let _inside = page::enter(sh, &lagvisor::build(sh)?)?;
    let printed = cmd!(sh, "node tests/frames.js").read()?;
    let frames = printed.lines().map(numbers).collect::<Result<Vec<_>>>()?;
    let rows = ["a hundredth of the events", "over a million events"].into_iter().zip(frames);
    let medians = table("One frame of a zoom, with no GPU", "ms of CPU time", rows);
    ratio("a million events to a hundredth of them", medians[1] / medians[0], Goal::None);
    Ok(())
}
