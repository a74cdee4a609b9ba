//! Runs a plan in the simulator, on a thread of its own, while this one takes its records. Users' own policies and
//! guest programs run there too, so one that panics or never returns must be caught here.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use lagvisor_abi::{Plan, Window};
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_base::units::time;
use lagvisor_scenario::Script;
use lagvisor_sched::Policy;
use lagvisor_sim::{Batch, Progress, Watchdog};

use super::Sink;
use super::panics::Panic;
use crate::interrupt;

/// Records cross between the threads this many at a time, and this many such batches may wait. Each wakes the other
/// thread, which costs the simulator as much as ten switches.
const BATCH: usize = 12_288;
const BATCHES: usize = 2;

/// A policy has hung if this many of the watchdog's samples in a row find the simulator in the same step. It is given
/// up sooner once the user has asked to stop.
const HUNG_AFTER: u64 = 100;
const HUNG_AFTER_INTERRUPT: u64 = 10;

pub fn run(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
    let ((sender, batches), progress) = (mpsc::sync_channel(BATCHES), Arc::new(Progress::default()));
    let own = (plan.clone(), windows.clone(), Arc::clone(&progress));
    let builder = plan
        .script()
        .map_or_else(thread::Builder::new, |_| thread::Builder::new().stack_size(Script::STACK_BYTES));
    // It is left behind if a policy or a guest program never returns.
    let simulator = builder.spawn(move || simulate(&own.0, &own.1, &sender, &own.2));
    let simulator = simulator.map_err(|error| crate::limits::cannot("start a thread", &error))?;

    // Only a guest program can fail to await. Any other long poll is the policy's doing.
    let vms = plan.vms.iter().zip(&windows).filter(|_| plan.has_calls());
    let pages = vms.flat_map(|(vm, window)| window.pages().iter().map(move |page| (vm, page)));
    let mut watches: Vec<_> = pages.map(|(vm, page)| (vm, page, Watchdog::default())).collect();
    let (mut steps, mut repeats) = (0, 0);
    loop {
        if interrupt::requested() {
            progress.stop();
        }
        match batches.recv_timeout(Duration::from_nanos(Watchdog::INTERVAL.0)) {
            Ok(batch) => {
                if batch.deliver(&mut *sink).is_break() {
                    progress.stop();
                }
            }
            Err(RecvTimeoutError::Disconnected) => return simulator.join().expect("its panics are caught"),
            Err(RecvTimeoutError::Timeout) => {
                for (vm, page, watchdog) in &mut watches {
                    if let Some(task) = watchdog.sample(page) {
                        let name = &vm.guest.kernel.tasks[task.index()].name;
                        let error = Error::failed(format!("a vCPU ran a thread that never awaits: {name}"));
                        return Err(error.help("call `task.pause().await` about every 50 us of work"));
                    }
                }
                repeats =
                    if std::mem::replace(&mut steps, progress.steps()) == steps { repeats + 1 } else { 0 };
                check_for_hang(plan, &progress, repeats)?;
            }
        }
    }
}

/// Fails if the simulator has been found in the same step too often. With a built-in policy, boot may take any time.
fn check_for_hang(plan: &Plan, progress: &Progress, repeats: u64) -> Result<()> {
    let policy = &plan.kernel(progress.kernel()).policy;
    let limit = if interrupt::requested() { HUNG_AFTER_INTERRUPT } else { HUNG_AFTER };
    if repeats < limit || progress.steps() == 0 && Policy::named(policy).is_some() {
        return Ok(());
    }
    let (now, waited) = (time(progress.now()), time(Watchdog::INTERVAL * repeats));
    let cause = format!("the policy `{policy}` has not returned for {waited}, at {now} of simulated time");
    Err(Error::failed(cause).help("look for a loop that never ends").of_kind(Kind::Hang))
}

/// Runs the simulator until it ends or is stopped, and makes an error of a panic.
fn simulate(plan: &Plan, windows: &[Window], sender: &SyncSender<Batch>, progress: &Progress) -> Result<()> {
    // What came before a guest program that never returns must not be lost with the thread.
    let size = if plan.has_calls() { 1 } else { BATCH };
    let mut send = |batch| sender.send(batch).map_or(ControlFlow::Break(()), ControlFlow::Continue);
    Panic::catch(|| lagvisor_sim::run(plan, windows, progress, size, &mut send))
        .map_err(|panic| panic.blame(plan.kernel(progress.kernel())))
}

#[cfg(test)]
mod tests {
    use lagvisor_abi::Record;
    use lagvisor_scenario::{Changes, Scenario};
    use lagvisor_sched::{Entity, Nanos, Rule, RunQueue};

    use super::*;

    struct Hangs;

    impl Rule for Hangs {
        fn ran(&self, _: &Entity, _: Nanos, _: &RunQueue) {
            loop {
                thread::park();
            }
        }
    }

    #[test]
    fn a_policy_that_never_returns_is_named_even_if_it_is_built_in() {
        let mut plan = Scenario::builtin("three-hogs").unwrap().resolve(&Changes::default()).unwrap().plan;
        plan.host.script.0 = Some(&Hangs);
        let error = run(&plan, &mut |_, _| ControlFlow::Continue(())).unwrap_err();
        let cause = "the policy `lagvisor` has not returned for 5.000 s, at 30.0 ms of simulated time";
        assert_eq!((error.status(), error.cause_and_help().0), (1, cause));
    }

    #[test]
    fn batches_hold_the_records_that_come_one_at_a_time_in_the_same_order() {
        let mut plan = Scenario::builtin("ping-pong").unwrap().resolve(&Changes::default()).unwrap().plan;
        plan.duration = Nanos::millis(80);
        let (mut batched, mut single) = (Vec::new(), Vec::new());
        let keep = |all: &mut Vec<_>, source, records: &[Record]| {
            all.extend(records.iter().map(|&record| (source, record)));
            ControlFlow::Continue(())
        };
        run(&plan, &mut |source, records| keep(&mut batched, source, records)).unwrap();
        let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
        lagvisor_sim::run(&plan, &windows, &Progress::default(), 1, &mut |batch| {
            batch.deliver(|source, records| keep(&mut single, source, records))
        });
        assert!(batched.len() > BATCH && batched == single);
    }
}
