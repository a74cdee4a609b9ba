//! Runs a plan on the bare-metal hypervisor under QEMU, and watches over it until it ends.

#[allow(unsafe_code)]
mod files;
#[allow(unsafe_code)]
mod job_control;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod ram;
mod relay;
mod uplink;

use std::thread;
use std::time::{Duration, Instant};

use lagvisor_abi::machine::{MAX_CPUS, Mailbox, Word};
use lagvisor_abi::{Plan, Window};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Arch, Sink};

use self::process::Qemu;
use self::ram::Ram;
use self::relay::Relay;
use super::images;
use super::merge::Merge;
use super::panics::Panic;
use crate::interrupt;

/// The pause between two rounds of draining. Each round may take a core from one of the machine's CPUs.
const POLL_INTERVAL: Duration = Duration::from_millis(4);
/// After a round with this many records, the next begins at once.
const MANY_RECORDS: usize = 8192;
/// How long the machine may go without a heartbeat.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn run(arch: Arch, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let cpus = plan.host.topology.cpu_count();
    if cpus > MAX_CPUS {
        let cause = format!("the host has {cpus} CPUs, and a QEMU machine at most {MAX_CPUS}");
        return Err(Error::input(cause).help("use --platform sim"));
    }
    let ram = Ram::new(plan, &images::guests(arch, plan)?)?;
    let relay = Relay::listen(&plan.switch.published)?;
    let uplink = uplink::arguments(arch, &relay.forwards, plan.has_packed_rings());
    let mut qemu = Qemu::start(arch, plan, images::host(arch), &ram, &uplink)?;
    let mut merge = Merge::new(ram.ring(), ram.windows().iter().map(Window::ring));
    let outcome = watch(plan, &mut qemu, ram.mailbox(), &relay, &mut merge, sink);
    drop(qemu);
    relay.finish();
    merge.finish(sink);
    outcome
}

fn watch(
    plan: &Plan,
    qemu: &mut Qemu,
    mailbox: Mailbox<'_>,
    relay: &Relay,
    merge: &mut Merge<'_>,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let (mut heartbeat, mut silence) = (0, Duration::ZERO);
    loop {
        let round = Instant::now();
        // The hypervisor sets its flags and then switches the machine off, so check for the exit first.
        let exit_error = qemu.exit_error();
        if mailbox.get(Word::Finished) != 0 {
            return Ok(());
        } else if mailbox.get(Word::Panicked) != 0 {
            return Err(Panic::printed(&mailbox.console()).blame(&plan.host));
        } else if let Some(exit_error) = exit_error {
            return Err(exit_error);
        }

        if heartbeat != 0 {
            relay.accept();
        }
        let records = merge.drain();
        if merge.deliver(sink).is_break() || interrupt::requested() {
            mailbox.set(Word::Interrupt, 1);
        }
        if records < MANY_RECORDS {
            thread::sleep(POLL_INTERVAL);
        }

        // A long round is our own delay, such as Ctrl-Z or a full pipe, and says little about the machine.
        silence += round.elapsed().min(25 * POLL_INTERVAL);
        if std::mem::replace(&mut heartbeat, mailbox.get(Word::Heartbeat)) != heartbeat {
            silence = Duration::ZERO;
            qemu.drop_boot_files();
        } else if silence > HEARTBEAT_TIMEOUT {
            let when = if heartbeat == 0 { "before the hypervisor started" } else { "during the run" };
            let seconds = HEARTBEAT_TIMEOUT.as_secs();
            return Err(
                qemu.failure(&format!("hung {when}: it showed no progress for {seconds} s, and was stopped"))
            );
        } else if silence > HEARTBEAT_TIMEOUT / 10 && interrupt::requested() {
            return Err(qemu.failure("did not answer when the run was interrupted, and was stopped"));
        }
    }
}
