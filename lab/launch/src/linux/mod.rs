//! Runs a plan's threads under a real Linux, on an emulated machine in virtual time.

mod channel;
mod kernel;
mod machine;
mod records;
mod samples;

use std::thread;
use std::time::Duration;

use lagvisor_abi::Plan;
use lagvisor_abi::linux::Word;
use lagvisor_base::error::{Error, Result};
use lagvisor_scenario::{LinuxKernel, Sink, linux};

pub use self::kernel::find_linux;
use self::machine::Machine;
use self::records::Records;
use crate::interrupt;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// In how many rounds in a row the machine may show no progress: about a minute's, and a second's once the user has
/// asked to stop.
const SILENT_ROUNDS: u32 = 6000;
const SILENT_ROUNDS_IF_INTERRUPTED: u32 = 100;

pub fn run(kernel: &LinuxKernel, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    let job = linux::job(plan)?;
    let mut machine = Machine::start(kernel, linux::shape(&plan.host.topology)?, &job)?;
    let (mut records, mut is_interrupted, mut progress, mut silent_rounds) =
        (Records::new(&job), false, [0; 2], 0);
    while !records.is_finished() {
        thread::sleep(POLL_INTERVAL);
        machine.check()?;
        let Machine { qemu, channel, .. } = &mut machine;
        // The sink may block, and the machine would then overwrite what has not been read.
        let flow =
            qemu.stopped(|| channel.read().map(|(messages, samples)| records.take(messages, &samples, sink)));
        if flow??.is_break() || interrupt::requested() {
            is_interrupted = true;
            channel.set(Word::Interrupt, 1);
        }
        let latest = [Word::Heartbeat, Word::Messages].map(|word| channel.get(word));
        silent_rounds =
            if std::mem::replace(&mut progress, latest) == latest { silent_rounds + 1 } else { 0 };
        if silent_rounds > if is_interrupted { SILENT_ROUNDS_IF_INTERRUPTED } else { SILENT_ROUNDS } {
            return Err(Error::failed(format!("Linux {} has hung{}", kernel.release, machine.console())));
        }
    }
    Ok(())
}
