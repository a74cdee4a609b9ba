//! `cargo xtask soak`: runs that are too long for the tests, looking for what is rare or slow.

mod miri;
mod stream;

use std::path::Path;
use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use lagvisor_images::{Arch, Result, status};
use xshell::{Shell, cmd};

use crate::bench::compare::Report;
use crate::job::Job;
use crate::{dist, kvm, lagvisor, tools};

pub const SOAKS: &[Job] = &[
    Job::new("trials", "100,000 random scenarios in the simulator", trials),
    Job::new("boots", "200 boots of each architecture, on an overloaded machine", boots),
    Job::new("x86_64", "10 minutes of streaming under QEMU", |sh| stream::on_qemu(sh, Arch::X86_64)),
    Job::new("s390x", "10 minutes of streaming under QEMU", |sh| stream::on_qemu(sh, Arch::S390x)),
    Job::new("kvm", "10 minutes of streaming on KVM", stream::on_kvm),
    Job::new("miri", "the unsafe code that Miri can run, in both byte orders", miri::check),
    Job::new("kvm-in-qemu", "the tests of KVM, in Linux under QEMU", kvm::test_under_qemu),
    Job::new("install", "the archive and `cargo install`, from nothing", dist::try_installing),
];

/// New scenarios each time. One that breaks a promise is shrunk, and written to a file.
fn trials(sh: &Shell) -> Result {
    const TRIALS: u64 = 100_000;
    // Seeds count up from the first, so two runs must begin a whole run apart.
    let (lagvisor, seed) =
        (lagvisor::build(sh)?, SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() * TRIALS);
    let [trials, seed] = [TRIALS, seed].map(|number| number.to_string());
    Ok(cmd!(sh, "{lagvisor} check --promises --trials {trials} --seed {seed}").run()?)
}

fn boots(sh: &Shell) -> Result {
    const BOOTS: usize = 200;
    tools::qemu(sh, &Arch::ALL)?;
    let lagvisor = &lagvisor::build(sh)?;
    // Twice as many machines at once as there are cores, most with several CPUs, are the load.
    let at_once = 2 * thread::available_parallelism()?.get();
    for arch in Arch::ALL.map(Arch::name) {
        let boot_some = |first| {
            let outcome = (first..BOOTS).step_by(at_once).try_for_each(|number| boot(lagvisor, arch, number));
            outcome.map_err(|error| error.to_string())
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..at_once).map(|first| scope.spawn(move || boot_some(first))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("booting does not panic"))
        })?;
        status("Booted", &format!("{arch} {BOOTS} times"));
    }
    Ok(())
}

/// Moves a few frames on a machine whose clock and size depend on `number`.
fn boot(lagvisor: &Path, arch: &str, number: usize) -> Result {
    let (clock, cpus) = (["real", "virtual"][number % 2], ["1", "2", "3", "8", "48"][number % 5]);
    let (sh, seed) = (Shell::new()?, number.to_string());
    let (send, receive) = ("vm.server.thread.*.steps=['send 30k']", "vm.client.thread.*.steps=['recv 30k']");
    let run = cmd!(
        sh,
        "{lagvisor} run --json stream --arch {arch} --clock {clock} --seed {seed} --duration 600s
         --set host.topology={cpus} --set warmup=0s --set vm.*.thread.*.count=4 --set vm.*.thread.*.repeat=4
         --set {send} --set {receive}"
    );
    if Report::of(&run)?.get("/ending")? == "done" {
        Ok(())
    } else {
        Err(format!("`{run}` did not finish").into())
    }
}
