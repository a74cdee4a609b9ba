//! Runs a plan in the simulator. Users' own policies and guest programs then run in this process, so one
//! that panics or never returns must be caught here.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use lagvisor_abi::{KernelPlan, Plan, Source, Window};
use lagvisor_sim::Watchdog;

use super::Sink;
use crate::error::{Error, Result};

thread_local! {
    /// Whether this thread is in the simulator.
    static SIMULATING: Cell<bool> = const { Cell::new(false) };
    /// Where it last panicked there, and with what message.
    static PANIC: RefCell<(String, String)> = RefCell::default();
}

pub fn run(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
    if plan.has_calls() { watched(plan, &windows, sink) } else { guarded(plan, &windows, sink) }
}

/// Runs the simulator on a thread of its own, which is left behind if a guest program never returns.
fn watched(plan: &Plan, windows: &[Window], sink: &mut Sink<'_>) -> Result<()> {
    let ((sender, records), stop) = (mpsc::sync_channel(4096), Arc::new(AtomicBool::new(false)));
    let own = (plan.clone(), windows.to_vec(), Arc::clone(&stop));
    let simulator = thread::spawn(move || {
        let (plan, windows, stop) = own;
        guarded(&plan, &windows, &mut |source, record| match sender.send((source, record)) {
            Ok(()) if !stop.load(Relaxed) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        })
    });
    let pages =
        plan.vms.iter().zip(windows).flat_map(|(vm, it)| it.pages().iter().map(move |page| (vm, page)));
    let mut watches: Vec<_> = pages.map(|(vm, page)| (vm, page, Watchdog::default())).collect();
    loop {
        match records.recv_timeout(Duration::from_nanos(Watchdog::GLANCE.0)) {
            Ok((source, record)) => _ = stop.fetch_or(sink(source, record).is_break(), Relaxed),
            Err(RecvTimeoutError::Disconnected) => return simulator.join().expect("its panics are caught"),
            Err(RecvTimeoutError::Timeout) => {
                for (vm, page, watchdog) in &mut watches {
                    if let Some(task) = watchdog.glance(page) {
                        let name = &vm.guest.kernel.tasks[task.index()].name;
                        let error = Error::failed(format!("a vCPU ran a thread that never awaits: {name}"));
                        return Err(error.help("call `task.pause().await` about every 50 us of work"));
                    }
                }
            }
        }
    }
}

/// Runs the simulator, and makes an error of a panic.
fn guarded(plan: &Plan, windows: &[Window], sink: &mut Sink<'_>) -> Result<()> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| match (SIMULATING.get(), info.location()) {
            (true, Some(place)) => PANIC.set((place.to_string(), info.payload_as_str().unwrap_or("").into())),
            _ => usual(info),
        }));
    });
    let inside = Cell::new(Source::Host);
    SIMULATING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| lagvisor_sim::run(plan, windows, &inside, sink)));
    SIMULATING.set(false);
    outcome.map_err(|_| {
        let (place, message) = PANIC.take();
        let kernel = match inside.get() {
            Source::Host => &plan.host,
            Source::Guest(vm) => &plan.vms[vm.index()].guest.kernel,
        };
        blame(kernel, &place, &message)
    })
}

/// Words a panic in `kernel` for the one who has to mend it.
fn blame(kernel: &KernelPlan, place: &str, message: &str) -> Error {
    let policy = format!("the policy `{}`", kernel.policy);
    // The scheduler found its rule at fault. It knows tasks only by number.
    if let Some(deed) = message.strip_prefix("the policy ") {
        let named = deed.split_once("task ").and_then(|(before, after)| {
            let (number, after) = after.split_once(',')?;
            Some(format!("{before}{},{after}", kernel.tasks.get(number.parse::<usize>().ok()?)?.name))
        });
        let error = Error::failed(format!("{policy} {}", named.as_deref().unwrap_or(deed)));
        return error.help("`pick` must return one of `queue.waiters()`");
    }
    match place.rfind("policies/") {
        Some(start) => Error::failed(format!("{policy} panicked: {message}")).at(&place[start..]),
        None if place.contains("src/programs/") => {
            Error::failed(format!("a guest program panicked: {message}")).at(place)
        }
        None => Error::failed(format!("the simulator panicked under {policy}: {message}")).at(place),
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::{Entity, Nanos, Policy, Rule, RunQueue, Slot, TaskId, VirtualTime, Weight};

    use super::*;
    use crate::scenario::{Changes, Scenario};

    fn plan() -> Plan {
        Scenario::load("three-hogs").unwrap().resolve(&Changes::default()).unwrap().plan
    }

    struct WakesTheDead;

    impl Rule for WakesTheDead {
        fn order(&self, task: &Entity) -> VirtualTime {
            task.ticket()
        }

        fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
            Some(queue.entity(Slot::default()))
        }
    }

    #[test]
    fn a_policy_that_picks_a_sleeper_is_told_its_name() {
        let (policy, slice) = (Policy::new("", "", &WakesTheDead, Policy::LAGVISOR.config), Nanos::millis(1));
        let mut queue = RunQueue::new(&policy, slice);
        let [_, awake] = [2, 0].map(|id| queue.add(Entity::new(TaskId(id), Weight::NORMAL, slice)));
        queue.wake(awake);
        let panic = panic::catch_unwind(AssertUnwindSafe(|| _ = queue.pick())).unwrap_err();
        let error = blame(&plan().host, "", panic.downcast_ref::<String>().unwrap()).to_string();
        assert!(error.starts_with("the policy `lagvisor` picked hog/2, which is not runnable"), "{error}");
    }

    #[test]
    fn a_panic_is_an_error_with_its_place() {
        let error = run(&plan(), &mut |_, _| panic!("oops")).unwrap_err().to_string();
        assert!(error.contains("oops\n  --> lab/src/launch/sim.rs:"), "{error}");
        let error = blame(&plan().host, "/home/me/lagvisor/policies/mine.rs:4:2", "oops").to_string();
        assert_eq!(error, "the policy `lagvisor` panicked: oops\n  --> policies/mine.rs:4:2");
    }
}
