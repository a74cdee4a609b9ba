//! Bad input exits 2 with its place, its cause and, where there is one, a way out.

use crate::support::{Scratch, lagvisor, run, simulate};

const HOG: &str = "[[thread]]\nname = \"hog\"\nsteps = [\"run 1ms\"]\n";

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(message.contains(part), "`{part}` is not in:\n{message}"));
}

#[track_caller]
fn refused(scenario: &str, options: &str, parts: &[&str]) {
    assert_says(&run(scenario, &format!("--platform sim {options}")).refusal(), parts);
}

/// A host with these threads, each given by its steps.
fn threads(all: &[&str]) -> String {
    let table = |(index, steps)| format!("[[thread]]\nname = \"t{index}\"\nsteps = [{steps}]\n");
    format!("duration = \"5ms\"\n{}", all.iter().enumerate().map(table).collect::<String>())
}

#[test]
fn an_error_shows_its_line_and_suggests_a_word() {
    let message = run(&format!("{HOG}cuont = 2\n"), "--platform sim").refusal();
    let expected = "\
error: [[thread]] has no key `cuont`
 --> s.toml:4:1
  |
4 | cuont = 2
  | ^^^^^
  help: did you mean `count`?
";
    assert_eq!(message, expected);
}

#[test]
fn wrong_files_name_their_cause() {
    let cases: &[(&str, &[&str])] = &[
        ("slice = 3ms", &["s.toml:4:", "not valid TOML", "quotes"]),
        ("start = 100", &["s.toml:4:", "no unit", "100ms"]),
        ("duration = \"1s\"", &["belongs at the top"]),
        ("nice = 20", &["from -20 to 19"]),
        ("nice = 1\nweight = 5", &["s.toml:5:", "not both"]),
        ("cpus = \"0-3\"", &["no CPU 3", "the CPUs here are 0"]),
        ("repeat = 0", &["at least one pass"]),
        ("setup = [\"slep 1ms\"]", &["did you mean `sleep`"]),
        ("setup = [\"run 2ms..1ms\"]", &["backwards"]),
        ("setup = [\"yield 3\"]", &["not how `yield` is used"]),
        ("setup = [\"unlock m\"]", &["does not hold this mutex"]),
        ("setup = [\"lock m\", { repeat = 2, steps = [\"unlock m\"] }]", &["second time round"]),
        ("setup = [\"accept\"]", &["the host has no network"]),
        (HOG, &["s.toml:5:", "two [[thread]] tables are called `hog`"]),
        ("[sched]\npolicy = \"csf\"", &["did you mean `cfs`"]),
        ("[sched]\nslice = \"1us\"", &["the least is 10us"]),
        ("[score]\nmetric = \"end-time\"\ntasks = \"hogs\"", &["names no task", "did you mean `hog`"]),
        ("[score]\nmetric = \"end-time\"\nrelative_to = \"alone\"", &["no variant `alone`"]),
        ("[[vm]]\nname = \"a/b\"", &["cannot contain '/'"]),
        ("[[vm]]\nname = \"v\"\nvcpus = 2\npin = \"0\"", &["places 1 of the 2 vCPUs"]),
        ("[[vm]]\nname = \"v\"\nvcpus = 2\ntopology = \"1x4x1\"", &["its topology has 4"]),
        ("[[vm]]\nname = \"v\"\ncount = 2\n[[vm]]\nname = \"v1\"", &["two VMs are called `v1`"]),
    ];
    cases.iter().for_each(|(tail, parts)| refused(&format!("{HOG}{tail}"), "", parts));
    refused("<idle>-0 [000] 1.0: sched_switch: prev_comm=a", "", &["is a trace", "lagvisor report s.toml"]);
    refused("cores: 2\nmemory: 2048\nname: mail\n", "", &["Proxmox", "[[vm]]"]);
    refused(include_str!("fixtures/v1/report.json"), "", &["is a report"]);
    refused("", "", &["nothing to run"]);
    refused("version = 2\nnovelty = 1", "", &["version 1"]);
}

#[test]
fn a_connection_needs_a_device_at_both_ends() {
    let vms = |net: &str, steps: &str| {
        format!(
            "vm = [{{ name = \"a\", {net} thread = [{{ name = \"t\", steps = [{steps}] }}] }}, {{ name = \"web\" }}]"
        )
    };
    refused(&vms("", "\"connect web\""), "", &["`a` has no network device"]);
    refused(&vms("net = {},", "\"connect web\""), "", &["`web` has no network device"]);
    refused(&vms("net = {},", "\"connect wbe\""), "", &["did you mean `web`"]);
    refused(&vms("net = {},", "\"accept\", \"close\", \"send 1k\""), "", &["no connection here"]);
}

#[test]
fn wrong_options_name_themselves() {
    let cases: &[(&str, &[&str])] = &[
        ("--set sched.slise=1ms", &["--set sched.slise=1ms", "did you mean `slice`"]),
        ("--set shed.slice=1ms", &["matches nothing", "did you mean `sched`"]),
        ("--set thread.hgo.count=2", &["matches nothing", "did you mean `hog`"]),
        ("--set hog.count=2", &["matches nothing", "did you mean `thread.hog.count`"]),
        ("--set slice=1ms", &["no key `slice`", "as sched.slice"]),
        ("--set variant=alone", &["cannot be changed", "--variant"]),
        ("--trace -", &["standard output is for the report"]),
        ("--set vm.*.shares=2", &["matches nothing"]),
        ("--set thread.hog.count=many", &["not a count"]),
        ("--set sched.slice", &["KEY=VALUE"]),
        ("--policy lagviser", &["--policy lagviser", "did you mean `lagvisor`"]),
        ("--guest-policy nope", &["--guest-policy nope"]),
        ("--policy baseline", &["has no [baseline]"]),
        ("--variant alone", &["no variant `alone`"]),
        ("--duration 5", &["--duration 5", "no unit"]),
        ("--duration 1ms --set warmup=1ms", &["leaves nothing"]),
        ("--arch s390x", &["--platform qemu"]),
        ("--trace s.toml", &["would overwrite"]),
        ("--set thread.hog.quota=10ms", &["no key `quota`", "as vm.NAME.quota"]),
        ("--set sched.quota=10ms", &["vm.NAME.quota"]),
    ];
    cases.iter().for_each(|(options, parts)| refused(HOG, options, parts));
    assert_says(&lagvisor("run three-hog").refusal(), &["did you mean `three-hogs`"]);
}

#[test]
fn a_loop_that_takes_no_time_is_refused_with_its_steps() {
    let cases: &[(&[&str], &str)] = &[
        (&[r#""yield""#], "`yield`"),
        (&[r#""lock m", "run 0s", "unlock m""#], "`lock m`, `run 0s`, `unlock m`"),
        (&[r#""post a", "wait b""#, r#""wait a", "post b""#], "`post a`, `wait b`"),
        (&[r#""barrier b""#, r#""barrier b""#], "`barrier b`"),
        (
            &[r#""run 1ms", { repeat = 100000, steps = [{ repeat = 100000, steps = ["nice 1"] }] }"#],
            "`nice 1`",
        ),
    ];
    cases.iter().for_each(|(all, steps)| refused(&threads(all), "", &["loop without taking time", steps]));
}

#[test]
fn a_loop_that_waits_for_one_that_takes_time_runs() {
    let paced: &[&[&str]] = &[
        &[r#""wait b""#, r#""wait a", "post b""#, r#""sleep 1ms", "post a""#],
        &[r#""barrier b""#, r#""barrier b", "run 1ms""#],
        &[r#"{ repeat = 100, steps = ["yield"] }, "run 1ms""#],
    ];
    paced.iter().for_each(|all| assert_eq!(simulate(&threads(all), "")["ending"], "duration"));
    let stuck = threads(&[r#""wait a", "post b""#, r#""wait b", "post a""#]);
    assert_says(&run(&stuck, "--platform sim").stderr, &["deadlock"]);
}

#[test]
fn input_past_a_limit_is_refused_within_2_gib() {
    let each_of = |count, steps: &str| format!("host.topology = 4096\n{}count = {count}", threads(&[steps]));
    let keys: String = (0..1025).map(|key| format!("k{key} = 1\n")).collect();
    let nested = format!("{}\"run 1ms\"{}", "{ repeat = 2, steps = [".repeat(17), "] }".repeat(17));
    let vm = |keys: &str| format!("[[vm]]\nname = \"v\"\n{keys}\n");
    let cases = [
        (format!("{HOG}count = 100001"), "threads are over the limit of 100000"),
        (format!("{HOG}count = 9223372036854775807"), "threads are over the limit"),
        (format!("host.topology = \"64x64x2\"\n{HOG}"), "CPUs are over the limit of 4096"),
        (vm("count = 257"), "VMs are over the limit of 256"),
        (vm("count = 5\nvcpus = 1000"), "vCPUs are over the limit of 4096"),
        (
            vm("net = {}\nthread = [{ name = \"t\", count = 16385, steps = [\"accept\"] }]"),
            "with a connection",
        ),
        (
            vm(
                "net = {}\nthread = [{ name = \"t\", count = 10000, setup = [\"accept\"], steps = [\"echo\"] }]",
            ),
            "guest memory",
        ),
        (
            format!("{}count = 1001", threads(&[&"\"sleep {i}1ms\", ".repeat(1000)])),
            "steps are over the limit",
        ),
        (
            each_of(100_000, &format!("\"run {{i}}{}ms\"", " ".repeat(1000))),
            "written out for each VM and each `{i}`",
        ),
        (each_of(2, &format!("\"cpus {}{{i}}\"", "0-4095,".repeat(3000))), "CPUs named in lists"),
        (format!("{HOG}[variant.v]\n{keys}"), "keys to change are over the limit of 1024"),
        (format!("{HOG}[baseline]\n{keys}"), "keys to change are over the limit of 1024"),
        (format!("# tracer: nop\n{}", " ".repeat(4 << 20)), "is a trace"),
        (
            format!("{HOG}{}", "[[figure]]\nmetric = \"wait-max\"\n".repeat(65)),
            "figures are over the limit of 64",
        ),
        (threads(&[&format!("\"{}\"", "x".repeat(1 << 20))]), "there is no step"),
        (threads(&[&nested]), "nested repeats are over the limit of 16"),
        (format!("x = {}", "[".repeat(100_000)), "not valid TOML"),
        (format!("duration = \"400d\"\n{HOG}"), "over the limit of 366 days"),
        (format!("{HOG}#{}", " ".repeat(4 << 20)), "over the limit of 4 MiB"),
    ];
    for (scenario, cause) in cases {
        let scratch = Scratch::with("s.toml", scenario);
        let message = scratch.limited("-v 2097152", "run s.toml --platform sim").refusal();
        assert!(message.contains(cause) && message.len() < 2000, "`{cause}` is not in:\n{message}");
    }
}

#[test]
fn a_file_cannot_steer_the_terminal() {
    let scratch = Scratch::with("s.toml", format!("title = \"a\\u001b[2Jb\"\nduration = \"1ms\"\n{HOG}"));
    assert_says(&scratch.lagvisor("run s.toml --platform sim").text(), &["s.toml: a\\u{1b}[2Jb"]);
    assert!(!run("\"\\u001b[2J\" = 1", "").refusal().contains('\x1b'));
}
