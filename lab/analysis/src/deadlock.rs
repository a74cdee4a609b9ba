//! Says who waits for what, from each thread's last step.

use std::collections::{BTreeSet, HashMap};

use lagvisor_abi::{Ending, Fault, Program, Role, Source, Step};
use lagvisor_report::Waiter;
use lagvisor_scenario::Setup;
use lagvisor_scenario::resources::{self, Resource};

use super::kernel::{Kernel, Progress};

/// What a thread can do that ends the wait of another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Release {
    Unlock(u32),
    Post(u32),
    Signal(u32),
    Arrive(u32),
}

/// The threads that will never run again, and what each waits for.
pub fn waiters(setup: &Setup, kernels: &[Kernel], ending: Option<Ending>) -> Vec<Waiter> {
    let is_stuck =
        |kernel: &Kernel| kernel.deadlocked || matches!(kernel.stopped, Some((_, Fault::Deadlock)));
    // A run also ends in a deadlock when no task at all can run.
    let all_stuck = ending == Some(Ending::Deadlock) && !kernels.iter().any(is_stuck);
    let stuck = setup.kernels().zip(kernels).filter(|(_, kernel)| all_stuck || is_stuck(kernel));
    stuck.flat_map(|((source, ..), kernel)| waiters_in(setup, source, kernel)).collect()
}

fn waiters_in(setup: &Setup, source: Source, kernel: &Kernel) -> Vec<Waiter> {
    let (plan, labels) = setup.kernel(source);
    let has_ring = kernel.progress.iter().any(|progress| progress.in_ring);
    let threads = plan.tasks.iter().zip(&kernel.progress).filter_map(|(task, progress)| match task.role {
        Role::Thread { program, .. } => {
            Some((task.name.as_str(), &plan.programs[program as usize], progress))
        }
        _ => None,
    });
    let threads = threads.filter(|(.., progress)| progress.in_ring || !has_ring);
    let mut helpers: HashMap<Release, Vec<(&str, bool)>> = HashMap::new();
    for (name, program, progress) in threads.clone() {
        for help in can_provide(program, progress) {
            helpers.entry(help).or_default().push((name, progress.ended));
        }
    }
    let who = |help| helpers.get(&help).map(|threads| name_some(threads));
    let waiter = |(name, program, progress): (&str, &Program, &Progress)| {
        let waits_for = match *program.steps.get(progress.step.filter(|_| !progress.ended)?)? {
            Step::Lock(id) | Step::Spinlock(id) => {
                let holder = who(Release::Unlock(id.0))
                    .map(|holder| if holder == name { "itself".into() } else { holder });
                format!(
                    "the mutex `{}`, held by {}",
                    labels.mutexes[id.0 as usize],
                    holder.unwrap_or("nobody".into())
                )
            }
            Step::Wait(id) | Step::Spin(id) => {
                let posters =
                    who(Release::Post(id.0)).map_or("no thread".into(), |posters| format!("only {posters}"));
                format!("the semaphore `{}`, posted by {posters}", labels.semaphores[id.0 as usize])
            }
            Step::Await(id, _) => {
                let signallers =
                    who(Release::Signal(id.0)).map_or("no thread".into(), |who| format!("only {who}"));
                format!("the condition `{}`, signalled by {signallers}", labels.conditions[id.0 as usize])
            }
            Step::Barrier(id) => {
                let missing = who(Release::Arrive(id.0)).unwrap_or("nobody".into());
                format!("the barrier `{}`, not reached by {missing}", labels.barriers[id.0 as usize])
            }
            _ if kernel.deadlocked => return None,
            Step::Connect { vm, port, .. } => {
                format!("{} to accept on port {port}", setup.plan.vms[vm.index()].name)
            }
            Step::Accept { port, .. } => format!("a connection to port {port}"),
            Step::Send(_) => "its peer to receive".into(),
            Step::Recv(_) | Step::Echo => "its peer to send".into(),
            _ => return None,
        };
        Some(Waiter { task: name.to_owned(), waits_for })
    };
    threads.filter_map(waiter).collect()
}

fn can_provide(program: &Program, progress: &Progress) -> BTreeSet<Release> {
    let at = if progress.ended { program.steps.len() } else { progress.step.unwrap_or(0) };
    let held =
        resources::held(program, at, progress.looped).into_iter().filter_map(|resource| match resource {
            Resource::Mutex(id) => Some(Release::Unlock(id)),
            Resource::Connection(_) => None,
        });
    let named = program.steps.iter().filter_map(|step| match step {
        Step::Post(id, _) => Some(Release::Post(id.0)),
        Step::Signal(id) | Step::Broadcast(id) => Some(Release::Signal(id.0)),
        Step::Barrier(id) if program.steps.get(at) != Some(step) => Some(Release::Arrive(id.0)),
        _ => None,
    });
    held.chain(named).collect()
}

/// The first few of some threads, each with whether it has ended.
fn name_some(threads: &[(&str, bool)]) -> String {
    const MOST_NAMED: usize = 3;
    let name = |&(name, ended): &(&str, bool)| format!("{name}{}", if ended { " (ended)" } else { "" });
    let named = threads.iter().take(MOST_NAMED).map(name).collect::<Vec<_>>().join(", ");
    match threads.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
