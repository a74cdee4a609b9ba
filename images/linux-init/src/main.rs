//! The init of a real Linux under QEMU. It prepares the machine, waits for a job, and runs it.
//!
//! The lab takes a snapshot of the machine while this waits, and starts every run from that. So whatever is slow and the
//! same for all jobs comes before the wait.

#![no_std]
#![no_main]

extern crate alloc;

#[allow(unsafe_code)]
mod channel;
#[allow(unsafe_code)]
mod cpu;
mod machine;
mod objects;
mod perf;
mod run;
#[allow(unsafe_code)]
mod start;
#[allow(unsafe_code)]
mod sys;
mod thread;

use alloc::string::String;

use lagvisor_sched::Nanos;

use self::channel::Channel;
use self::perf::Samplers;

/// A failure, in words for the user.
type Result<T = ()> = core::result::Result<T, String>;

fn main() -> Result {
    machine::mount()?;
    let channel = Channel::find()?;
    let cpus = machine::start_cpus()?;
    let samplers = Samplers::open(cpus)?;
    channel.say_ready();
    let job = loop {
        match channel.job() {
            Some(job) => break job,
            None => sys::sleep(Nanos::millis(100)),
        }
    };
    run::run(job, channel, samplers)
}
