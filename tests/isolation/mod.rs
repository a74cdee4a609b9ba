//! A guest cannot harm the host or another guest. Each trick of `images/guest/src/rogue` gets a VM of its
//! own, beside a pair that is streaming.

mod tricks;

use std::path::PathBuf;

use lagvisor_images::Arch;
use serde_json::Value;

use crate::qemu::{PAIR, PAIR_BYTES, on_both, share};
use crate::support::{self, Scratch, named, number};

on_both!(
    an_offender_alone_is_stopped,
    a_bad_ring_breaks_its_own_device_alone,
    noise_harms_nobody,
    a_stalled_receiver_holds_up_only_its_own_frames,
    a_guest_that_never_exits_is_preempted,
    a_guest_that_stops_the_virtual_clock_is_stopped,
    a_storm_costs_others_no_more_than_a_hog,
);

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod kvm {
    macro_rules! on_kvm {
        ($($test:ident),+ $(,)?) => {$(
            #[test]
            fn $test() {
                super::$test("kvm");
            }
        )+};
    }

    on_kvm!(
        an_offender_alone_is_stopped,
        a_bad_ring_breaks_its_own_device_alone,
        noise_harms_nobody,
        a_stalled_receiver_holds_up_only_its_own_frames,
        a_guest_that_never_exits_is_preempted,
        vector_registers_trap_or_are_kept_apart,
    );
}

fn rogue_image(machine: &str) -> PathBuf {
    // Where the tests of KVM run under QEMU, there is no cargo to build it.
    if let Some(image) = std::env::var_os("LAGVISOR_TEST_ROGUE") {
        return image.into();
    }
    let arch = if machine == "s390x" { Arch::S390x } else { Arch::X86_64 };
    support::test_image(arch, "rogue")
}

/// The pair and a VM for each of `tricks`. The run waits until each has tried its trick.
fn scenario(cpus: u32, pair: &str, tricks: &[&str]) -> String {
    // Together they weigh as much as one VM.
    let shares = 1024 / tricks.len().max(1);
    let vm = |trick: &&str| {
        let ring = if trick.starts_with("packed") { "packed" } else { "split" };
        let thread = format!("{{ name = '{trick}', steps = ['run 1s'], repeat = 1 }}");
        format!(
            "[[vm]]\nname = '{trick}'\nvcpus = 2\nshares = {shares}\nnet = {{ rx_buffer = '1k', ring = '{ring}' }}\nthread = [{thread}]\n"
        )
    };
    let rogues: String = tricks.iter().map(vm).collect();
    format!("duration = '300s'\nhost.topology = '{cpus}'\n{pair}\n{rogues}")
}

/// Runs `scenario` with a rogue in each VM of `tricks`, and checks that the pair came to no harm.
fn run(machine: &str, clock: &str, scenario: &str, tricks: &[&str]) -> Value {
    run_moving(PAIR_BYTES, machine, clock, scenario, tricks)
}

/// The same, for a pair that is to move `bytes`.
fn run_moving(bytes: u64, machine: &str, clock: &str, scenario: &str, tricks: &[&str]) -> Value {
    let scratch = Scratch::with("s.toml", scenario);
    let target = match machine {
        "kvm" => "--platform kvm".into(),
        arch => format!("--arch {arch} --clock {clock}"),
    };
    let mut command = support::command(&format!("run s.toml {target} --json"));
    command.envs(tricks.iter().map(|trick| (format!("LAGVISOR_IMAGE_{trick}"), rogue_image(machine))));
    let output = support::output(command.current_dir(scratch.path("")));
    let report: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));

    assert_eq!(report["ending"], "done", "{}", output.stderr);
    let counts = ["bytes", "verified_bytes", "corrupt"].map(|key| &report["net"][key]);
    assert_eq!(counts, [bytes, bytes, 0], "{}", report["net"]);
    let at_fault = |vm| ["fault", "device_fault"].iter().any(|key| !named(&report["vms"], vm)[key].is_null());
    assert!(!at_fault("tx") && !at_fault("rx"));
    assert_eq!(output.status, Some(tricks.iter().any(|trick| at_fault(trick)).into()), "{}", output.stderr);
    report
}

/// A report for each clock, of all `tricks` at once. Two CPUs let a rogue race its own worker.
fn together(machine: &str, tricks: &[&str]) -> Vec<Value> {
    let scenario = scenario(2, PAIR, tricks);
    let clocks = if machine == "kvm" { &["real"][..] } else { &["real", "virtual"] };
    clocks.iter().map(|clock| run(machine, clock, &scenario, tricks)).collect()
}

#[track_caller]
fn assert_says(text: &Value, words: &str, trick: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "{trick}: {text}");
}

fn an_offender_alone_is_stopped(machine: &str) {
    let (tricks, reasons): (Vec<_>, Vec<_>) = tricks::fatal(machine).into_iter().unzip();
    for report in together(machine, &tricks) {
        for (trick, reason) in tricks.iter().zip(&reasons) {
            let vm = named(&report["vms"], trick);
            assert_says(&vm["fault"], reason, trick);
            assert_eq!(vm["console"].as_str().unwrap().contains("on purpose"), *trick == "panic");
        }
    }
}

fn a_bad_ring_breaks_its_own_device_alone(machine: &str) {
    let (tricks, reasons): (Vec<_>, Vec<_>) = tricks::breaking().into_iter().unzip();
    for report in together(machine, &tricks) {
        for (trick, reason) in tricks.iter().zip(&reasons) {
            let vm = named(&report["vms"], trick);
            assert_says(&vm["device_fault"], reason, trick);
            assert_says(&vm["console"], "survived", trick);
            assert!(vm["fault"].is_null(), "{trick}: {}", vm["fault"]);
        }
    }
}

fn noise_harms_nobody(machine: &str) {
    for report in together(machine, &[&tricks::LASTING[..], &tricks::WILD, &tricks::STORMS].concat()) {
        for trick in tricks::LASTING {
            let vm = named(&report["vms"], trick);
            assert_eq!((&vm["console"], &vm["fault"]), (&"persists\n".into(), &Value::Null), "{trick}");
        }
        for trick in tricks::WILD {
            let fault = &named(&report["vms"], trick)["fault"];
            assert!(fault.as_str().is_none_or(|fault| fault.contains("made hypercall")), "{trick}: {fault}");
        }
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn vector_registers_trap_or_are_kept_apart(machine: &str) {
    let tricks = ["stain-vectors", "snoop-vectors"];
    let report = run(machine, "real", &scenario(1, PAIR, &tricks), &tricks);
    for vm in tricks.map(|trick| named(&report["vms"], trick)) {
        let trapped = vm["fault"].as_str().is_some_and(|fault| fault.contains("raised exception"));
        assert!(trapped || vm["fault"].is_null() && vm["console"] == "persists\n", "{vm}");
    }
}

fn a_stalled_receiver_holds_up_only_its_own_frames(machine: &str) {
    // The pair's sender also serves the rogue, from the same ring, and streams only once that has stalled.
    let bait = "{ name = 'bait', setup = ['accept 9 raw', 'post hooked'], steps = ['send 1k'] }";
    let pair = PAIR
        .replacen("thread = [", &format!("thread = [{bait}, "), 1)
        .replace(r#""connect rx""#, r#""wait hooked", "sleep 10ms", "connect rx""#);
    let tricks = ["never-receive"];
    // The host takes the pair for deadlocked if the scenario does not say that the rogue may still connect to it.
    let scenario = scenario(2, &pair, &tricks).replace("run 1s", "connect tx:9 raw");
    let report = run(machine, "real", &scenario, &tricks);
    // They fill the socket's buffer of 4 MiB, and at most a ringful has left it.
    let sent = number(&named(&report["tasks"], "tx/bait")["loops"]);
    assert!((4096.0..=4352.0).contains(&sent), "{sent} messages were sent to a receiver that takes none");
}

fn a_storm_costs_others_no_more_than_a_hog(machine: &str) {
    let pair_share = |report: &Value| share(report, "tx") + share(report, "rx");
    let hog = "[[vm]]\nname = 'hog'\nthread = [{ name = 'hog', steps = ['run forever'] }]";
    // The usual pair is done in 40 ms, of which one slice more or less is 7 points.
    let pair = PAIR.replace("repeat = 500", "repeat = 4000");
    let due = pair_share(&support::simulate(&scenario(1, &format!("{pair}{hog}"), &[]), ""));
    for storm in tricks::STORMS {
        let report = run_moving(8 * PAIR_BYTES, machine, "virtual", &scenario(1, &pair, &[storm]), &[storm]);
        assert!(share(&report, storm) > 10.0, "{storm} was no storm");
        assert!(pair_share(&report) > due - 2.0, "{storm}: {}%, not {due}%", pair_share(&report));
    }
}

fn a_guest_that_never_exits_is_preempted(machine: &str) {
    let preempted = run(machine, "real", &scenario(1, PAIR, &["spin"]), &["spin"]);
    assert!(named(&preempted["vms"], "spin")["fault"].is_null() && share(&preempted, "spin") > 0.0);
}

fn a_guest_that_stops_the_virtual_clock_is_stopped(machine: &str) {
    let stopped = run(machine, "virtual", &scenario(1, PAIR, &["spin"]), &["spin"]);
    assert_says(&named(&stopped["vms"], "spin")["fault"], "without a hypercall", "spin");
}
