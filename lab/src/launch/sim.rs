//! Runs a plan in the simulator. Users' own policies and guest programs then run in this process, so one
//! that panics or never returns must be caught here.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use lagvisor_abi::{Plan, Source, Window};
use lagvisor_sim::Watchdog;

use super::Sink;
use super::panics::Panic;
use crate::error::{Error, Result};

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
    let inside = Cell::new(Source::Host);
    Panic::catch(|| lagvisor_sim::run(plan, windows, &inside, sink)).map_err(|panic| {
        panic.blame(match inside.get() {
            Source::Host => &plan.host,
            Source::Guest(vm) => &plan.vms[vm.index()].guest.kernel,
        })
    })
}
