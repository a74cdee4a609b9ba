//! Runs a plan on KVM, in threads of this process, and drains its rings until it ends.

mod pins;

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use lagvisor_abi::Plan;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal;
use lagvisor_base::units::plural;
use lagvisor_kvm::{Device, Machine, Tap};
use lagvisor_scenario::{Arch, Sink};

use super::images;
use super::merge::Merge;
use crate::{interrupt, limits};

/// The pause between two rounds of draining. Each round may take a core from one of the run's CPUs.
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// After a round with this many records, the next begins at once.
const MANY_RECORDS: usize = 8192;

pub fn run(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let pins = pins::choose(&plan.host.topology, &crate::host_cpus())?;
    let images = images::guests(Arch::X86_64, plan)?;
    let images: Vec<&[u8]> = images.iter().map(AsRef::as_ref).collect();
    let tap = plan.switch.tap.as_deref().map(Tap::open).transpose();
    let tap = tap.map_err(|error| convert_error(Error::input, error).at("--tap"))?;
    let failed = |error| convert_error(Error::failed, error);
    let machine =
        Machine::new(Device::open().map_err(failed)?, plan, &images, tap.clone()).map_err(failed)?;

    let mut merge = Merge::new(machine.ring(), machine.guest_rings());
    let outcome = machine.run(&pins.numbers, || {
        let records = merge.drain();
        let flow = merge.deliver(sink);
        if records < MANY_RECORDS {
            thread::sleep(POLL_INTERVAL);
        }
        if interrupt::requested() { ControlFlow::Break(()) } else { flow }
    });
    merge.finish(sink);
    if let Some(refused @ 1..) = tap.as_ref().map(Tap::refused) {
        let frames = plural(refused as usize, "frame");
        terminal::warn(&format!("the tap went down or was deleted, and so lost {frames}"));
    }
    outcome.map_err(failed)
}

fn convert_error(kind: fn(String) -> Error, error: lagvisor_kvm::Error) -> Error {
    match (kind(error.cause), error.help, error.errno) {
        (error, Some(help), _) => error.help(help),
        (error, None, Some(errno)) => limits::with_help(error, &std::io::Error::from_raw_os_error(errno)),
        (error, None, None) => error,
    }
}
