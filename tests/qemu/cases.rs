//! Each case in a shorter form, with all its CPUs, on the virtual clock. The simulator's figures are held
//! against the cases' targets elsewhere; here the real hypervisor must give the very same ones.

use super::runs::assert_same;
use crate::production_hosts::EVERYTHING;
use crate::support::{command, number, output, run, simulate};

on_both!(each_case_fails_and_is_cured_as_in_the_simulator, a_production_host_runs_as_in_the_simulator);

/// A case, the keys that shorten it, and the least by which its score must improve.
const CASES: [(&str, &[&str], f64); 6] = [
    ("vhost-stall", &["duration=45ms", "warmup=30ms", "vm.*.net.verify=sample"], 1.43),
    ("nine-on-eight", &["thread.burn.steps=['run 2s']"], 1.1),
    ("nice-hogs", &["thread.build.repeat=20"], 1.5),
    ("halted-vcpus", &["vm.npb.thread.solve.repeat=20"], 1.4),
    ("oltp-vs-hogs", &["duration=150ms"], 1.17),
    ("schbench", &["duration=5s"], 60.0),
];

fn each_case_fails_and_is_cured_as_in_the_simulator(arch: &str) {
    for (case, shorter, least) in CASES {
        let [baseline, cured] = ["baseline", "lagvisor"].map(|policy| {
            let run = |platform: &str| {
                let mut command = command(&format!("run {case} --policy {policy} --json {platform}"));
                output(command.args(shorter.iter().flat_map(|key| ["--set", key]))).json()
            };
            let emulated = run(&format!("--arch {arch} --clock virtual"));
            assert_same(&emulated, &run("--platform sim"));
            emulated["score"].clone()
        });
        let ratio = number(&cured["value"]) / number(&baseline["value"]);
        let gain = if cured["better"] == "higher" { ratio } else { 1.0 / ratio };
        assert!(gain >= least, "{case}: {baseline} became {cured}");
    }
}

fn a_production_host_runs_as_in_the_simulator(arch: &str) {
    let emulated = run(EVERYTHING, &format!("--arch {arch} --clock virtual --json")).json();
    assert_same(&emulated, &simulate(EVERYTHING, ""));
    for mechanism in ["rt_reserve", "inheritance", "fastest_idle", "move_up", "quota"] {
        assert!(number(&emulated["mechanisms"][mechanism]) > 0.0, "{mechanism}");
    }
    // On the real clock the speeds have no effect, and the rest must come to its end.
    let real = run(EVERYTHING, &format!("--arch {arch} --clock real --json"));
    assert!(real.stderr.contains("`speeds` has no effect on the real clock"), "{}", real.stderr);
    assert_eq!(real.json()["ending"], "duration");
}
