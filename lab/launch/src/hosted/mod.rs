//! Runs a plan in threads of this process, and drains its rings until it ends.

mod pins;

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use lagvisor_abi::{Plan, PortPlan};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal;
use lagvisor_base::units::plural;
use lagvisor_hosted::{Guests, Machine, Socket, Tap};
use lagvisor_scenario::Sink;

use super::merge::Merge;
use crate::{interrupt, limits};

/// The pause between two rounds of draining. Each round may take a core from one of the run's CPUs.
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// The same, while nothing happens.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// After a round with this many records, the next begins at once.
const MANY_RECORDS: usize = 8192;

pub fn run_on_kvm(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    run(plan, true, sink)
}

/// Serves the plan's vhost-user ports. Only its VMs, if it has any, need KVM.
pub fn serve(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    run(plan, !plan.vms.is_empty(), sink)
}

fn run(plan: &Plan, needs_kvm: bool, sink: &mut Sink<'_>) -> Result<()> {
    let pins = pins::choose(&plan.host.topology, &crate::host_cpus(), plan.has_ports())?;
    let tap = plan.switch.tap.as_deref().map(Tap::open).transpose();
    let tap = tap.map_err(|error| convert_error(Error::input, error).at("--tap"))?;
    let guests = needs_kvm.then(|| load_guests(plan)).transpose()?;
    let bind = |port: &PortPlan| {
        Socket::bind(port.socket.as_ref()).map_err(|error| convert_error(Error::input, error).at("--socket"))
    };
    let sockets = plan.switch.ports.iter().map(bind).collect::<Result<Vec<_>>>()?;
    let machine = Machine::new(plan, guests, tap.clone(), &sockets).map_err(failed)?;

    let (mut merge, mut last_records) = (Merge::new(machine.ring(), machine.guest_rings()), 1);
    let outcome = machine.run(&pins.numbers, || {
        let records = merge.drain();
        let flow = merge.deliver(sink);
        if records < MANY_RECORDS {
            let is_idle = records + last_records == 0 && plan.has_ports();
            thread::park_timeout(if is_idle { IDLE_INTERVAL } else { POLL_INTERVAL });
        }
        last_records = records;
        if interrupt::requested() { ControlFlow::Break(()) } else { flow }
    });
    merge.finish(sink);
    if let Some(refused @ 1..) = tap.as_ref().map(Tap::refused) {
        let frames = plural(refused as usize, "frame");
        terminal::warn(&format!("the tap went down or was deleted, and so lost {frames}"));
    }
    outcome.map_err(failed)
}

#[cfg(all(feature = "images", target_arch = "x86_64"))]
fn load_guests(plan: &Plan) -> Result<Box<dyn Guests>> {
    use lagvisor_kvm::{Device, KvmGuests};

    let images = super::images::guests(lagvisor_scenario::Arch::X86_64, plan)?;
    let images: Vec<&[u8]> = images.iter().map(AsRef::as_ref).collect();
    Ok(Box::new(Device::open().and_then(|device| KvmGuests::new(device, plan, &images)).map_err(failed)?))
}

#[cfg(not(all(feature = "images", target_arch = "x86_64")))]
fn load_guests(_: &Plan) -> Result<Box<dyn Guests>> {
    Err(if cfg!(target_arch = "x86_64") {
        Error::input("this build has no guest image, so it cannot run on KVM")
            .help("use --platform sim, or build without --no-default-features")
    } else {
        Error::input("the KVM platform needs Linux on x86_64").help("use --platform qemu or --platform sim")
    })
}

fn failed(error: lagvisor_hosted::Error) -> Error {
    convert_error(Error::failed, error)
}

fn convert_error(kind: fn(String) -> Error, error: lagvisor_hosted::Error) -> Error {
    match (kind(error.cause), error.help, error.errno) {
        (error, Some(help), _) => error.help(help),
        (error, None, Some(errno)) => limits::with_help(error, &std::io::Error::from_raw_os_error(errno)),
        (error, None, None) => error,
    }
}
