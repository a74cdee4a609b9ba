//! Refuses a workload that loops without taking time: its run would never reach its duration.
//!
//! A loop that only waits is fine if what it waits for takes time. So the threads that go round for ever
//! with no timed step are suspects, and each that waits for a thread above suspicion is cleared.

use std::collections::HashMap;

use lagvisor_abi::Step;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

use super::limits::ZERO_TIME_STEPS;
use super::steps::Listing;
use super::tree::Node;

/// What one thread can wait for another at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Meeting {
    Semaphore(u32),
    Condition(u32),
    Barrier(u32),
}

fn awaits(step: &Step) -> Option<Meeting> {
    match step {
        Step::Wait(semaphore) | Step::Spin(semaphore) => Some(Meeting::Semaphore(semaphore.0)),
        Step::Await(condition, _) => Some(Meeting::Condition(condition.0)),
        Step::Barrier(barrier) => Some(Meeting::Barrier(barrier.0)),
        _ => None,
    }
}

fn posts_to(step: &Step) -> Option<Meeting> {
    match step {
        Step::Post(semaphore, _) => Some(Meeting::Semaphore(semaphore.0)),
        Step::Signal(condition) | Step::Broadcast(condition) => Some(Meeting::Condition(condition.0)),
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
pub fn check(programs: &[(Listing<'_>, Option<u64>)]) -> Result<()> {
    let mut endless = Vec::new();
    for (listing, passes) in programs {
        let pass = &listing.program.steps[listing.program.setup as usize..];
        let steps = blocks(listing)?.saturating_mul(passes.unwrap_or(u64::MAX));
        endless.push(steps > ZERO_TIME_STEPS && !pass.iter().any(takes_time));
    }
    let programs: Vec<_> = programs.iter().map(|(listing, _)| listing).collect();
    let mut suspects: Vec<bool> = endless.iter().zip(finish(&programs)).map(|(a, b)| *a && b).collect();
    clear(&programs, &mut suspects);
    match programs.iter().zip(suspects).find(|&(_, suspect)| suspect) {
        Some((listing, _)) => Err(refuse(&listing.sources[listing.program.setup as usize..])),
        None => Ok(()),
    }
}

/// Refuses a long block that neither takes time nor waits. Returns the steps in one pass.
fn blocks(listing: &Listing<'_>) -> Result<u64> {
    let steps = &listing.program.steps;
    let (mut outer, mut count) = (Vec::new(), 0u64);
    for (index, step) in steps.iter().enumerate() {
        if index == listing.program.setup as usize {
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
                    return Err(refuse(&listing.sources[start..index]));
                }
                before.saturating_add(inside)
            }
            _ => count.saturating_add(1),
        };
    }
    Ok(count)
}

/// Which programs can get to their end. The others deadlock, which a run explains better.
fn finish(programs: &[&Listing<'_>]) -> Vec<bool> {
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

/// Clears the suspects that wait for what no suspect posts or signals, or at a barrier with a cleared thread.
fn clear(programs: &[&Listing<'_>], suspects: &mut [bool]) {
    let pass = |program: usize| {
        let program = &programs[program].program;
        program.steps[program.setup as usize..].iter()
    };
    let mut waiters: HashMap<Meeting, Vec<usize>> = HashMap::new();
    let mut posts: HashMap<Meeting, usize> = HashMap::new();
    for (program, step) in
        (0..programs.len()).flat_map(|program| pass(program).map(move |step| (program, step)))
    {
        if let Some(meeting) = posts_to(step) {
            *posts.entry(meeting).or_default() += 1;
        }
        if let Some(meeting) = awaits(step) {
            waiters.entry(meeting).or_default().push(program);
        }
    }
    let unposted =
        |meeting: &Meeting| !matches!(meeting, Meeting::Barrier(_)) && !posts.contains_key(meeting);
    let mut paced: Vec<Meeting> = waiters.keys().copied().filter(unposted).collect();
    let mut cleared: Vec<usize> = (0..programs.len()).filter(|&program| !suspects[program]).collect();
    while !(paced.is_empty() && cleared.is_empty()) {
        for step in cleared.drain(..).flat_map(pass) {
            if let Step::Barrier(barrier) = step {
                paced.push(Meeting::Barrier(barrier.0));
            } else if let Some(meeting) = posts_to(step) {
                let left = *posts.entry(meeting).and_modify(|posts| *posts -= 1).or_default();
                paced.extend((left == 0).then_some(meeting));
            }
        }
        let freed = paced.drain(..).filter_map(|meeting| waiters.remove(&meeting)).flatten();
        cleared.extend(freed.filter(|&program| std::mem::take(&mut suspects[program])));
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
