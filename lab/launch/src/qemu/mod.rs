//! Runs a plan on the bare-metal hypervisor under QEMU, and watches over it until it ends.

#[allow(unsafe_code)]
pub mod files;
#[allow(unsafe_code)]
mod job_control;
#[allow(unsafe_code)]
mod process;
#[allow(unsafe_code)]
mod ram;
mod relay;
mod uplink;

use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use lagvisor_abi::machine::{MAX_CPUS, Mailbox, Word};
use lagvisor_abi::{Clock, Plan, Window};
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{Arch, Sink};

pub use self::process::Qemu;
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

/// On s390x QEMU loads a boot loader even when it starts a kernel. It puts its own near the end of RAM, on top of
/// a guest, at an offset that depends on the version. It puts one that is not an ELF file at 0x9000, below the
/// host image. So it is given this one, which never runs.
const S390X_FIRMWARE: &[u8] = &[0; 8];

pub fn run(arch: Arch, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let cpus = plan.host.topology.cpu_count();
    if cpus > MAX_CPUS {
        let cause = format!("the host has {cpus} CPUs, and a QEMU machine at most {MAX_CPUS}");
        return Err(Error::input(cause).help("use --platform sim"));
    }
    let ram = Ram::new(plan, &images::guests(arch, plan)?)?;
    let relay = Relay::listen(&plan.switch.published)?;
    let uplink = uplink::arguments(arch, &relay.forwards, plan.has_packed_rings());
    let firmware = (arch == Arch::S390x).then_some(("-bios", S390X_FIRMWARE));
    let contents = Vec::from_iter([("-kernel", images::host(arch))].into_iter().chain(firmware));
    let arguments = arguments(arch, plan, &ram, &uplink);
    let mut qemu = Qemu::start(arch, &Vec::from_iter(arguments.split(' ')), &contents, &[ram.file()])?;
    let mut merge = Merge::new(ram.ring(), ram.windows().iter().map(Window::ring));
    let outcome = watch(plan, &mut qemu, ram.mailbox(), &relay, &mut merge, sink);
    drop(qemu);
    relay.finish();
    merge.finish(sink);
    outcome
}

fn arguments(arch: Arch, plan: &Plan, ram: &Ram, uplink: &str) -> String {
    let host = &plan.host;
    let machine = match arch {
        Arch::X86_64 => {
            "-cpu max -machine microvm,acpi=off,pic=off,pit=off,rtc=off,isa-serial=off,x-option-roms=off"
        }
        Arch::S390x => "-machine s390-ccw-virtio",
    };
    // On the virtual clock one CPU runs at a time, and a change of CPU is cheapest within one thread.
    let threads = if host.clock == Clock::Real { "multi" } else { "single" };
    let (cpus, size) = (host.topology.cpu_count(), ram.mebibytes());
    let ram = ram.file().as_raw_fd();
    format!(
        "{machine},memory-backend=ram -accel tcg,thread={threads},tb-size=64 -smp {cpus},sockets=1,cores={cpus} \
         -m {size}M -object memory-backend-file,id=ram,size={size}M,mem-path=/dev/fd/{ram},share=on{uplink}"
    )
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
