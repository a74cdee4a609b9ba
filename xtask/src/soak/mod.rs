//! `cargo xtask soak`: runs that are too long for the tests, looking for what is rare or slow.

mod miri;
mod stream;

use std::thread;
use std::time::{SystemTime, UNIX_EPOCH};

use lagvisor_images::{Arch, Result, run, status};

use crate::bench::compare::Lagvisor;
use crate::{Job, dist, kvm, lagvisor, tools};

pub const SOAKS: &[Job] = &[
    Job { name: "trials", about: "10,000 random scenarios in the simulator", run: trials },
    Job { name: "boots", about: "200 boots of each architecture, on an overloaded machine", run: boots },
    Job {
        name: "x86_64",
        about: "10 minutes of streaming under QEMU",
        run: || stream::on_qemu(Arch::X86_64),
    },
    Job { name: "s390x", about: "10 minutes of streaming under QEMU", run: || stream::on_qemu(Arch::S390x) },
    Job { name: "kvm", about: "10 minutes of streaming on KVM", run: stream::on_kvm },
    Job { name: "miri", about: "the unsafe code that Miri can run, in both byte orders", run: miri::check },
    Job { name: "kvm-in-qemu", about: "the tests of KVM, in Linux under QEMU", run: kvm::test_under_qemu },
    Job {
        name: "install",
        about: "the archive and `cargo install`, from nothing",
        run: dist::try_installing,
    },
];

/// New scenarios each time. One that breaks a promise is shrunk, and written to a file.
fn trials() -> Result {
    let seed = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().to_string();
    let mut check = std::process::Command::new(lagvisor::build()?);
    run(check.args(["check", "--promises", "--trials", "10000", "--seed", &seed]))
}

fn boots() -> Result {
    const BOOTS: usize = 200;
    tools::qemu(&Arch::ALL)?;
    let lagvisor = Lagvisor::build()?;
    // Twice as many machines at once as there are cores, most with several CPUs, are the load.
    let lanes = 2 * thread::available_parallelism()?.get();
    for arch in Arch::ALL.map(Arch::name) {
        let boot = |number: usize| {
            let (clock, cpus) = (["real", "virtual"][number % 2], [1, 2, 3, 8, 48][number % 5]);
            let mut command = lagvisor.command(&format!(
                "stream --arch {arch} --clock {clock} --seed {number} --set host.topology={cpus} \
                 --set vm.*.thread.*.count=4 --set vm.*.thread.*.repeat=4 --set warmup=0s --duration 600s"
            ));
            command.args(["--set", "vm.server.thread.*.steps=['send 30k']"]);
            command.args(["--set", "vm.client.thread.*.steps=['recv 30k']"]);
            let ended = command.output().map_err(|error| error.to_string())?;
            let [report, errors] = [&ended.stdout, &ended.stderr].map(|text| String::from_utf8_lossy(text));
            let done = ended.status.success() && report.contains(r#""ending": "done""#);
            done.then_some(()).ok_or(format!("{command:?} did not get done\n{errors}"))
        };
        thread::scope(|scope| {
            let lane = |first| scope.spawn(move || (first..BOOTS).step_by(lanes).try_for_each(boot));
            let lanes: Vec<_> = (0..lanes).map(lane).collect();
            lanes.into_iter().try_for_each(|lane| lane.join().expect("a lane does not panic"))
        })?;
        status("Booted", &format!("{arch} {BOOTS} times"));
    }
    Ok(())
}
