//! Refuses a workload that loops without taking time: its run would never reach its duration.
//!
//! A loop that only waits is fine if what it waits for takes time. So the check marks every program that loops
//! for ever without a timed step, then unmarks each that waits for an unmarked one, and refuses the rest.

use std::collections::HashMap;

use lagvisor_abi::Step;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

use super::limits::ZERO_TIME_STEPS;
use super::steps::Compiled;
use super::tree::Node;

/// An object at which one thread waits for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SyncObject {
    Semaphore(u32),
    Condition(u32),
    Barrier(u32),
}

fn awaits(step: &Step) -> Option<SyncObject> {
    match step {
        Step::Wait(semaphore) | Step::Spin(semaphore) => Some(SyncObject::Semaphore(semaphore.0)),
        Step::Await(condition, _) => Some(SyncObject::Condition(condition.0)),
        Step::Barrier(barrier) => Some(SyncObject::Barrier(barrier.0)),
        _ => None,
    }
}

fn posts_to(step: &Step) -> Option<SyncObject> {
    match step {
        Step::Post(semaphore, _) => Some(SyncObject::Semaphore(semaphore.0)),
        Step::Signal(condition) | Step::Broadcast(condition) => Some(SyncObject::Condition(condition.0)),
        _ => None,
    }
}

fn takes_time(step: &Step) -> bool {
    match step {
        Step::Run(span) | Step::Busy(span) | Step::Sleep(span) | Step::Every(span) => span.max > Nanos::ZERO,
        Step::Timer(period, ..) => *period > Nanos::ZERO,
        Step::Connect { .. } | Step::Accept { .. } | Step::Send(_) | Step::Recv(_) | Step::Echo => true,
        Step::Call(_) => true,
        _ => false,
    }
}

/// Checks the programs of one kernel, each with the number of passes that its threads make.
pub fn check(programs: &[(Compiled<'_>, Option<u64>)]) -> Result<()> {
    let mut endless = Vec::new();
    for (compiled, passes) in programs {
        let pass = &compiled.program.steps[compiled.program.setup as usize..];
        let steps = check_blocks(compiled)?.saturating_mul(passes.unwrap_or(u64::MAX));
        endless.push(steps > ZERO_TIME_STEPS && !pass.iter().any(takes_time));
    }
    let programs: Vec<_> = programs.iter().map(|(compiled, _)| compiled).collect();
    let mut marked: Vec<bool> = endless.iter().zip(can_finish(&programs)).map(|(a, b)| *a && b).collect();
    unmark_waiters(&programs, &mut marked);
    match programs.iter().zip(marked).find(|&(_, is_marked)| is_marked) {
        Some((compiled, _)) => Err(refuse(&compiled.sources[compiled.program.setup as usize..])),
        None => Ok(()),
    }
}

/// Refuses a long block that neither takes time nor waits. Returns the steps in one pass.
fn check_blocks(compiled: &Compiled<'_>) -> Result<u64> {
    let steps = &compiled.program.steps;
    let (mut outer, mut count) = (Vec::new(), 0u64);
    for (index, step) in steps.iter().enumerate() {
        if index == compiled.program.setup as usize {
            count = 0;
        }
        count = match *step {
            Step::Repeat(times) => {
                outer.push((index, times, count));
                0
            }
            Step::For(_) => {
                outer.push((index, u64::MAX, count));
                0
            }
            Step::End => {
                let (start, times, before) = outer.pop().expect("a compiled block has a start");
                let inside = count.max(1).saturating_mul(times);
                let paced =
                    || steps[start..index].iter().any(|step| takes_time(step) || awaits(step).is_some());
                if inside > ZERO_TIME_STEPS && !paced() {
                    return Err(refuse(&compiled.sources[start..index]));
                }
                before.saturating_add(inside)
            }
            _ => count.saturating_add(1),
        };
    }
    Ok(count)
}

/// Which programs can get to their end. The others deadlock, and the run reports that.
fn can_finish(programs: &[&Compiled<'_>]) -> Vec<bool> {
    // For each semaphore, who is stuck at it; `None` once something has posted to it.
    let mut stuck: HashMap<u32, Option<Vec<(usize, usize)>>> = HashMap::new();
    let mut ready: Vec<_> = (0..programs.len()).map(|program| (program, 0)).collect();
    let mut finished = vec![false; programs.len()];
    while let Some((program, index)) = ready.pop() {
        match programs[program].program.steps.get(index) {
            None => finished[program] = true,
            Some(Step::Wait(semaphore) | Step::Spin(semaphore)) => {
                let waiters = stuck.entry(semaphore.0).or_insert(Some(Vec::new()));
                waiters.as_mut().unwrap_or(&mut ready).push((program, index + 1));
            }
            Some(step) => {
                ready.push((program, index + 1));
                if let Step::Post(semaphore, _) = step {
                    ready.extend(stuck.insert(semaphore.0, None).flatten().unwrap_or_default());
                }
            }
        }
    }
    finished
}

/// Unmarks each program that waits for an object that no marked one posts or signals, or at a barrier with an
/// unmarked one.
fn unmark_waiters(programs: &[&Compiled<'_>], marked: &mut [bool]) {
    let pass = |program: usize| {
        let program = &programs[program].program;
        program.steps[program.setup as usize..].iter()
    };
    let mut waiters: HashMap<SyncObject, Vec<usize>> = HashMap::new();
    let mut posts: HashMap<SyncObject, usize> = HashMap::new();
    for (program, step) in
        (0..programs.len()).flat_map(|program| pass(program).map(move |step| (program, step)))
    {
        if let Some(object) = posts_to(step) {
            *posts.entry(object).or_default() += 1;
        }
        if let Some(object) = awaits(step) {
            waiters.entry(object).or_default().push(program);
        }
    }
    let unposted =
        |object: &SyncObject| !matches!(object, SyncObject::Barrier(_)) && !posts.contains_key(object);
    let mut paced: Vec<SyncObject> = waiters.keys().copied().filter(unposted).collect();
    let mut unmarked: Vec<usize> = (0..programs.len()).filter(|&program| !marked[program]).collect();
    while !(paced.is_empty() && unmarked.is_empty()) {
        for step in unmarked.drain(..).flat_map(pass) {
            if let Step::Barrier(barrier) = step {
                paced.push(SyncObject::Barrier(barrier.0));
            } else if let Some(object) = posts_to(step) {
                let left = *posts.entry(object).and_modify(|posts| *posts -= 1).or_default();
                paced.extend((left == 0).then_some(object));
            }
        }
        let freed = paced.drain(..).filter_map(|object| waiters.remove(&object)).flatten();
        unmarked.extend(freed.filter(|&program| std::mem::take(&mut marked[program])));
    }
}

fn refuse(sources: &[&Node]) -> Error {
    const MOST_NAMED: usize = 6;
    let mut steps = sources.iter().filter_map(|source| source.text().ok()).map(|text| format!("`{text}`"));
    let named: Vec<_> = steps.by_ref().take(MOST_NAMED).collect();
    let more = if steps.next().is_some() { ", ..." } else { "" };
    sources[0]
        .error(format!("these steps loop without taking time: {}{more}", named.join(", ")))
        .help("add a step such as \"run 1us\" or \"sleep 1ms\", or a small `repeat`")
}
