//! An rt-app workload as threads. They run in the VM of the last domain before their file, or else on the host.

mod events;
mod legacy;
mod policy;
mod task;

use std::collections::HashMap;

use lagvisor_base::error::Result;
use lagvisor_scenario::{limits, values};
use lagvisor_sched::Nanos;

use self::events::{Shared, fork_semaphore};
use self::task::{Global, Task};
use super::draft::{Draft, RunTime, Step};
use super::json::Json;

/// rt-app gives up when a task is forked more often than this.
const FORKS: u64 = 1024;
/// The keys of `global` that are about logging, or about the machine that rt-app runs on.
const IGNORED: [&str; 13] = [
    "calibration",
    "lock_pages",
    "logdir",
    "log_basename",
    "log_size",
    "ftrace",
    "gnuplot",
    "io_device",
    "mem_buffer_size",
    "cumulative_slack",
    "frag",
    "die_on_dmiss",
    "spacing",
];

pub fn read<'a>(root: &Json<'a>, draft: &mut Draft<'a>) -> Result<()> {
    let settings = root.get("global");
    note_others(root, &["tasks", "global", "resources"])?;
    if let Some(settings) = settings {
        note_others(settings, &[&IGNORED[..], &["duration", "default_policy", "pi_enabled"]].concat())?;
    }
    let is_on = |value: &&Json<'_>| !matches!(value.text().and_then(values::switch), Ok(false));
    let setting = |key| settings.and_then(|settings| settings.get(key)).filter(is_on);
    if let Some(value) = setting("die_on_dmiss") {
        value.at.note("the run does not stop at a missed deadline");
    }
    if let Some(value) = setting("spacing") {
        value.at.approximate("`spacing` is not modelled: all threads start together");
    }
    *draft.vms.last_mut().map_or(&mut draft.inheritance, |vm| &mut vm.inheritance) |=
        setting("pi_enabled").is_some();
    let global = Global {
        default_policy: settings.and_then(|it| it.get("default_policy")),
        resources: legacy::resources(root)?,
    };
    let objects = root.get("tasks").unwrap_or(root);
    let mut shared = Shared::new(objects, &mut draft.objects);
    let mut tasks = Vec::new();
    for (name, object) in objects.members()? {
        tasks.push((
            name.as_str(),
            task::read([name, &draft.tasks.fresh(name)], object, &global, &mut shared, &mut draft.groups)?,
        ));
    }

    let (mut threads, forks) = (Vec::new(), forks(&tasks)?);
    for ((name, Task { thread, .. }), forks) in tasks.into_iter().zip(forks) {
        let forked = (forks > 0).then(|| {
            let mut forked = thread.clone();
            (forked.name, forked.count) =
                (draft.tasks.fresh(&format!("{}-fork", thread.name)), forks as usize);
            forked.comment += " Each waits until it is forked.";
            forked.setup.insert(0, Step::Plain(format!("wait {}", shared.name(&fork_semaphore(name)))));
            forked
        });
        threads.extend([thread].into_iter().chain(forked).filter(|thread| thread.count > 0));
    }
    if threads.is_empty() {
        return Err(objects.at.error("these tasks start no thread"));
    }
    if let Some(duration) = settings.and_then(|settings| settings.get("duration"))
        && let seconds @ 1.. = duration.integer(i64::MIN..=(limits::TIME.0 / Nanos::secs(1).0) as i64)?
    {
        let ends_threads = threads.iter().any(|thread| thread.repeat.is_none());
        let time = Nanos::secs(seconds as u64);
        draft.lengths.push(RunTime { time, text: time.to_string(), ends_threads, at: duration.at });
    }
    draft.vms.last_mut().map_or(&mut draft.threads, |vm| &mut vm.threads).extend(threads);
    Ok(())
}

/// A time in microseconds, which rt-app keeps in a C `int`. One with a unit means what it says.
fn micros(value: &Json<'_>) -> Result<Nanos> {
    match value.text()?.trim() {
        text if text.ends_with(char::is_alphabetic) => {
            values::time(text).map_err(|error| value.at.locate(error))
        }
        _ => value.integer(0..=i32::MAX as u64).map(Nanos::micros),
    }
}

fn note_others(object: &Json<'_>, known: &[&str]) -> Result<()> {
    for (key, value) in object.members()? {
        if !known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
            value.at.note(format!("rt-app does not read `{key}` here, so it is left out"));
        }
    }
    Ok(())
}

/// How often each task is forked. No thread is made during a run, so they must all be there from its start.
fn forks(tasks: &[(&str, Task<'_>)]) -> Result<Vec<u64>> {
    let indices: HashMap<&str, usize> =
        tasks.iter().enumerate().rev().map(|(index, task)| (task.0, index)).collect();
    let mut counts = vec![0; tasks.len()];
    // Threads whose own forks are yet to be counted.
    let mut new: Vec<_> = tasks.iter().map(|(_, task)| (task, task.thread.count as u64)).collect();
    let mut total = 0;
    while let Some((parent, threads)) = new.pop() {
        for (name, times, at) in &parent.forks {
            let unknown = || {
                at.error(format!("there is no task `{name}` to fork"))
                    .suggest(name, tasks.iter().map(|it| it.0))
            };
            let child = *indices.get(name.as_str()).ok_or_else(unknown)?;
            let wanted = threads.saturating_mul(*times);
            let made = wanted.min(FORKS - counts[child]);
            if made < wanted {
                at.approximate(format!(
                    "rt-app stops after {FORKS} forks of a task: here further forks do nothing"
                ));
            }
            counts[child] += made;
            limits::add_to(&mut total, made.max(1) as usize, limits::THREADS, "forks")
                .map_err(|error| at.locate(error))?;
            new.extend((made > 0).then_some((&tasks[child].1, made)));
        }
    }
    Ok(counts)
}
