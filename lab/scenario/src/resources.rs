//! The mutexes and connections that a thread holds at each step. Steps never branch, so this is known without running them.

use std::collections::BTreeSet;

use lagvisor_abi::{Program, Step};
use lagvisor_base::error::Result;

use super::steps::Compiled;

/// Something that a thread takes in one step and gives up in another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Mutex(u32),
    Connection(u8),
}

/// The resource that `step` uses, whether the thread must hold it before, and whether it holds it afterwards.
/// `current` is the number of the connection that the thread uses.
fn effect(step: &Step, current: &mut u8) -> Option<(Resource, bool, bool)> {
    let connection = Resource::Connection(*current);
    match *step {
        Step::Connection(number) => {
            *current = number;
            None
        }
        Step::Await(_, Some(mutex)) => Some((Resource::Mutex(mutex.0), true, true)),
        Step::Lock(mutex) | Step::Spinlock(mutex) => Some((Resource::Mutex(mutex.0), false, true)),
        Step::Unlock(mutex) => Some((Resource::Mutex(mutex.0), true, false)),
        Step::Connect { .. } | Step::Accept { .. } => Some((connection, false, true)),
        Step::Send(_) | Step::Recv(_) | Step::Echo => Some((connection, true, true)),
        Step::Close => Some((connection, true, false)),
        _ => None,
    }
}

/// What a thread holds when it comes to the step at `index`, in its first pass or a `later` one.
pub fn held(program: &Program, index: usize, later: bool) -> BTreeSet<Resource> {
    let (earlier, from) = if later { (&program.steps[..], program.setup as usize) } else { (&[][..], 0) };
    let steps = earlier.iter().chain(program.steps.get(from..index).unwrap_or_default());
    let (mut held, mut current) = (BTreeSet::new(), 0);
    for (resource, _, kept) in steps.filter_map(|step| effect(step, &mut current)) {
        if kept {
            held.insert(resource)
        } else {
            held.remove(&resource)
        };
    }
    if let Some(Step::Await(_, Some(mutex))) = program.steps.get(index) {
        held.remove(&Resource::Mutex(mutex.0));
    }
    held
}

/// Refuses a thread that uses or gives up what it does not hold, in any of its `passes`.
pub fn check(compiled: &Compiled<'_>, passes: Option<u64>) -> Result<()> {
    let steps = &compiled.program.steps;
    let (mut held, mut current) = (BTreeSet::new(), 0);
    let mut take = |index: usize, when: &str| {
        let Some((resource, needed, kept)) = effect(&steps[index], &mut current) else { return Ok(()) };
        let had = if kept { !held.insert(resource) } else { held.remove(&resource) };
        let source = compiled.sources[index];
        match resource {
            _ if had || !needed => Ok(()),
            Resource::Mutex(_) => Err(source.error(format!("the thread does not hold this mutex{when}"))),
            Resource::Connection(_) => Err(source
                .error(format!("the thread has no connection here{when}"))
                .help("`connect` or `accept` first, for example in `setup`")),
        }
    };
    // A block leaves the same resources held each time round, so going round it twice shows every fault.
    let again = " the second time round";
    let mut blocks = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Repeat(times) => blocks.push((index, *times)),
            Step::For(_) => blocks.push((index, u64::MAX)),
            Step::End => {
                if let Some((start, 2..)) = blocks.pop() {
                    (start..index).try_for_each(|index| take(index, again))?;
                }
            }
            _ => take(index, "")?,
        }
    }
    if passes != Some(1) {
        (compiled.program.setup as usize..steps.len()).try_for_each(|index| take(index, again))?;
    }
    Ok(())
}
