//! Runs a plan in the simulator, on a thread of its own, while this one takes its records. Users' own policies and
//! guest programs run there too, so one that panics or never returns must be caught here.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use lagvisor_abi::{Plan, Source, Window};
use lagvisor_base::error::{Error, Result};
use lagvisor_sim::{Batch, Watchdog};

use super::Sink;
use super::panics::Panic;
use crate::interrupt;

/// Records cross between the threads this many at a time, and this many such batches may wait.
const BATCH: usize = 2048;
const BATCHES: usize = 8;

pub fn run(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
    let ((sender, batches), stop) = (mpsc::sync_channel(BATCHES), Arc::new(AtomicBool::new(false)));
    let own = (plan.clone(), windows.clone(), Arc::clone(&stop));
    // It is left behind if a guest program never returns.
    let simulator = thread::Builder::new().spawn(move || simulate(&own.0, &own.1, &sender, &own.2));
    let simulator = simulator.map_err(|error| crate::limits::cannot("start a thread", &error))?;

    let pages =
        plan.vms.iter().zip(&windows).flat_map(|(vm, it)| it.pages().iter().map(move |page| (vm, page)));
    let mut watches: Vec<_> = pages.map(|(vm, page)| (vm, page, Watchdog::default())).collect();
    loop {
        match batches.recv_timeout(Duration::from_nanos(Watchdog::INTERVAL.0)) {
            Ok(batch) => {
                let stops = batch.into_iter().filter(|&(source, record)| sink(source, record).is_break());
                stop.fetch_or(stops.count() > 0 || interrupt::requested(), Relaxed);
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
            }
        }
    }
}

/// Runs the simulator until it ends or is told to `stop`, and makes an error of a panic.
fn simulate(plan: &Plan, windows: &[Window], sender: &SyncSender<Batch>, stop: &AtomicBool) -> Result<()> {
    // What came before a guest program that never returns must not be lost with the thread.
    let (inside, size) = (Cell::new(Source::Host), if plan.has_calls() { 1 } else { BATCH });
    let mut send = |batch| match sender.send(batch) {
        Ok(()) if !stop.load(Relaxed) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    Panic::catch(|| lagvisor_sim::run(plan, windows, &inside, size, &mut send)).map_err(|panic| {
        panic.blame(match inside.get() {
            Source::Host => &plan.host,
            Source::Guest(vm) => &plan.vms[vm.index()].guest.kernel,
        })
    })
}

#[cfg(test)]
mod tests {
    use lagvisor_scenario::{Changes, Scenario};

    use super::*;

    #[test]
    fn batches_hold_the_records_that_come_one_at_a_time_in_the_same_order() {
        let mut plan = Scenario::builtin("ping-pong").unwrap().resolve(&Changes::default()).unwrap().plan;
        plan.duration = lagvisor_sched::Nanos::millis(20);
        let (mut batched, mut single) = (Vec::new(), Vec::new());
        let mut keep = |source, record| {
            batched.push((source, record));
            ControlFlow::Continue(())
        };
        run(&plan, &mut keep).unwrap();
        let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
        lagvisor_sim::run(&plan, &windows, &Cell::new(Source::Host), 1, &mut |batch| {
            single.extend(batch);
            ControlFlow::Continue(())
        });
        assert!(batched.len() > BATCH && batched == single);
    }
}
