//! `lagvisor report`. Most files in `fixtures/traces` tell one story, each in another tool's layout: a kworker
//! waits for 12 ms behind the vhost thread that woke it.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::support::{Output, Scratch, named, number};

pub const FTRACE: &str = include_str!("fixtures/traces/ftrace.txt");
const OTHER_LAYOUTS: [&str; 3] = [
    include_str!("fixtures/traces/trace-cmd.txt"),
    include_str!("fixtures/traces/trace-cmd-raw.txt"),
    include_str!("fixtures/traces/perf.txt"),
];

/// Guests, a network, a quota, a change of weight, and threads that end.
pub const BUSY: &str = r#"
    duration = "60ms"
    until = "duration"
    warmup = "5ms"
    host.topology = "1x2x2"
    score = { metric = "throughput" }
    thread = [
        { name = "t", count = 4, steps = ["run 100us..2ms", "lock m", "run 50us", "unlock m", "sleep 0..2ms"] },
        { name = "u", steps = ["nice 3", "run 1ms", "yield", "nice 0"], repeat = 3 },
    ]
    [[vm]]
    name = "a"
    quota = "1ms"
    period = "10ms"
    net = {}
    thread = [{ name = "t", setup = ["accept"], steps = ["send 30k", "run 200us"] }]
    [[vm]]
    name = "b"
    vcpus = 2
    net = {}
    thread = [{ name = "t", setup = ["connect a"], steps = ["recv 30k"] }, { name = "h", steps = ["run 1ms"] }]
    [baseline]
    "sched.policy" = "cfs"
"#;

pub fn report(trace: impl AsRef<[u8]>) -> Output {
    Scratch::with("t.txt", trace).lagvisor("report t.txt --json")
}

/// The figures of a trace, without what its layout adds.
#[track_caller]
fn figures(trace: impl AsRef<[u8]>) -> Value {
    let report = report(trace).json();
    let (trace, warnings) = (&report["trace"], &report["warnings"]);
    // Only some layouts tell a task from an interrupt that came while it ran.
    let waits = trace["longest_waits"].to_string().replace(", or an interrupt that came while it ran", "");
    json!([report["tasks"], report["cpus"], report["elapsed_ns"], waits, warnings])
}

fn without(trace: &str, word: &str) -> String {
    trace.split_inclusive('\n').filter(|line| !line.contains(word)).collect()
}

pub fn longest(report: &Value) -> (&str, f64) {
    let wait = &report["trace"]["longest_waits"][0];
    (wait["task"].as_str().unwrap(), number(&wait["wait_ns"]))
}

/// A line of ftrace, `micros` after the trace's 100 s.
pub fn line(running: u32, cpu: u32, micros: u64, event: &str) -> String {
    format!("t-{running} [{cpu:03}] d..2. {}.{:06}: {event}\n", 100 + micros / 1_000_000, micros % 1_000_000)
}

pub fn switch(cpu: u32, micros: u64, prev: u32, state: &str, next: u32) -> String {
    line(prev, cpu, micros, &format!("sched_switch: t:{prev} [120] {state} ==> t:{next} [120]"))
}

#[test]
fn a_trace_of_linux_gives_each_figure_and_null_for_what_it_cannot_tell() {
    let report = report(FTRACE).json();
    let [vhost, kworker, vcpu] =
        ["vhost-300", "kworker/0:1", "CPU 0/KVM"].map(|it| named(&report["tasks"], it));
    let counts =
        |task: &Value| json!(["run_ns", "switches", "preemptions", "migrations"].map(|key| &task[key]));
    assert_eq!([vhost, kworker].map(counts), [json!([12_820_000, 2, 1, 1]), json!([100_000, 1, 0, 0])]);
    assert_eq!((&vhost["wait_ns"]["max"], &vhost["wakeup_ns"]["max"]), (&json!(50_000), &json!(20_000)));
    assert_eq!(
        kworker["longest_wait"],
        json!({ "from_ns": 100_000_202_000u64, "to_ns": 100_012_202_000u64 })
    );
    assert_eq!(json!([vcpu["kind"], vhost["kind"], vhost["pid"]]), json!(["vcpu", "worker", 301]));
    assert_eq!(
        report["cpus"],
        json!([{ "id": 0, "busy_ns": 12_172_000, "unknown_ns": 0 }, { "id": 1, "busy_ns": 4_750_000, "unknown_ns": 0 }])
    );
    assert_eq!((&report["elapsed_ns"], &report["warnings"]), (&json!(13_000_000), &json!([])));
    let trace = &report["trace"];
    assert_eq!(json!([trace["events"], trace["switches"], trace["skipped_lines"]]), json!([15, 8, 2]));

    let unknown = ["policy", "seed", "score", "net"].map(|key| &report[key]);
    assert!(
        unknown
            .into_iter()
            .chain(["lag_ns", "loops", "response_ns"].map(|key| &vhost[key]))
            .all(Value::is_null)
    );
    let run = crate::support::lagvisor("run three-hogs --platform sim --json").json();
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!([keys(&report), keys(vhost)], [keys(&run), keys(&run["tasks"][0])]);
}

#[test]
fn a_recording_of_linux_gives_the_kernels_own_figures() {
    let trace = include_str!("fixtures/traces/linux-6.12.txt");
    let report = report(trace).json();
    let tasks: Vec<_> =
        trace.lines().filter_map(|line| line.strip_prefix("# figures: ")?.split_once(' ')).collect();
    assert_eq!((tasks.len(), &report["warnings"]), (5, &json!([])));
    for (name, figures) in tasks {
        let theirs: Vec<f64> = figures.split(' ').map(|figure| figure.parse().unwrap()).collect();
        let task = named(&report["tasks"], name);
        let counts = ["switches", "migrations", "preemptions"].map(|key| number(&task[key]));
        assert_eq!(counts, [theirs[2], theirs[3], theirs[5]], "{name}");
        let [mean, count, max] = ["mean", "count", "max"].map(|key| number(&task["wait_ns"][key]));
        let ratios = [number(&task["run_ns"]) / theirs[0], mean * count / theirs[1], max / 1e6 / theirs[4]];
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.003), "{name}: {ratios:?}");
    }
}

#[test]
fn the_story_names_the_waker_the_holder_and_the_idle_cpu() {
    let text = Scratch::with("t.txt", FTRACE).lagvisor("report t.txt").text();
    let facts = [
        "kworker/0:1 waited 12.0 ms for CPU 0, from 100.000202 to 100.012202",
        "vhost-300. It was queued on CPU 0",
        "held by vhost-300 for 12.0 ms",
        "CPU 1 for 8.20 ms",
    ];
    facts.iter().for_each(|fact| assert!(text.contains(fact), "{fact}:\n{text}"));
}

#[test]
fn every_tools_layout_and_every_way_of_saving_gives_the_same_figures() {
    let expected = figures(FTRACE);
    let each_line = |change: &dyn Fn(&str) -> String| FTRACE.lines().map(change).collect::<String>();
    let on_cpu = |cpu: &'static str| FTRACE.split_inclusive('\n').filter(move |line| line.contains(cpu));
    let texts = [
        format!("\u{feff}{}", FTRACE.replace('\n', "\r\n")),
        format!("root@box:~# cat trace\n{}root@box:~# ", FTRACE.replace('\n', "\n\n")),
        FTRACE.replace("  ", "\u{a0} ").replace(" prev_", "\tprev_"),
        FTRACE.replace("sched_", "SCHED_").replace("pid=", "PID="),
        FTRACE.replace(" [00", " (    300) [00"),
        each_line(&|line| format!("> > {line}  \n")),
        on_cpu("[001]").chain(on_cpu("[000]")).collect(),
        format!("{FTRACE}\0\0\0\0"),
    ];
    for text in OTHER_LAYOUTS.map(String::from).into_iter().chain(texts) {
        assert_eq!(figures(&text), expected, "{text}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{FTRACE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(figures(utf16), expected);
}

#[test]
fn a_mail_with_one_cpus_events_quoted_and_wrapped_gives_only_the_waits_that_it_shows() {
    let report = report(include_str!("fixtures/traces/mail.txt")).json();
    assert_eq!(longest(&report), ("kworker/0:1", 12e6));
    // It was woken earlier, on a CPU that the mail leaves out.
    assert_eq!(named(&report["tasks"], "CPU 1/KVM")["wait_ns"]["count"], 0);
    let trace = &report["trace"];
    assert_eq!(json!([trace["events"], trace["skipped_lines"], trace["damaged_lines"]]), json!([12, 7, 0]));
}

#[test]
fn whichever_events_were_switched_on_are_used() {
    assert_eq!(longest(&report(without(FTRACE, "sched_wakeup")).json()), ("kworker/0:1", 12_002e3));
    assert_eq!(longest(&report(without(FTRACE, "sched_waking")).json()), ("kworker/0:1", 12e6));
    let output = report(without(&without(FTRACE, "sched_wak"), "sched_migrate"));
    assert!(output.stderr.contains("no wake-ups"), "{output:?}");
    let report = output.json();
    assert_eq!(
        (longest(&report), &named(&report["tasks"], "vhost-300")["migrations"]),
        (("vhost-300", 50e3), &json!(1))
    );
}

#[test]
fn a_wait_across_lost_events_is_left_out_and_the_loss_is_told() {
    let after = "100.000202: sched_wakeup: comm=kworker/0:1 pid=40 prio=120 target_cpu=000\n";
    let output = report(FTRACE.replace(after, &format!("{after}CPU:0 [LOST 31 EVENTS]\n")));
    assert!(output.stderr.contains("missing in 1 place (31 in all)"), "{output:?}");
    let lossy = output.json();
    assert_eq!((longest(&lossy), &lossy["lost_records"]), (("vhost-300", 50e3), &json!(31)));

    // CPU 1's ring had wrapped, so its events begin long after this wake-up.
    let wake = line(1, 0, 1, "sched_wakeup: t:2 [120] CPU:001");
    let early = [switch(0, 0, 0, "R", 1), wake].concat();
    let late = switch(1, 9000, 0, "R", 2);
    let waits = |mark| {
        report(format!("{early}{mark}{late}")).json()["trace"]["longest_waits"].as_array().unwrap().len()
    };
    assert_eq!(["", "##### CPU 1 buffer started ####\n"].map(waits), [1, 0]);
}

#[test]
fn a_pid_that_comes_back_is_another_task_and_a_starved_task_shows_its_wait() {
    let born = |micros| line(1, 0, micros, "sched_wakeup_new: t:2 [120] CPU:000");
    let lines =
        [born(0), switch(0, 10, 1, "R", 2), switch(0, 30, 2, "X", 1), born(40), line(1, 0, 90, "irq: 4")];
    let report = report(lines.concat()).json();
    let lives = report["tasks"].as_array().unwrap().iter().filter(|task| task["pid"] == 2);
    let lives = lives.map(|task| json!([task["response_ns"], task["turnaround_ns"], task["wait_ns"]["max"]]));
    assert_eq!(lives.collect::<Vec<_>>(), [json!([10_000, 30_000, 10_000]), json!([null, null, 50_000])]);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let timehist = "   time    cpu  task name   wait time  sch delay   run time\n 79.50 [0000]  cc[12]  0.000  0.002  1.1\n";
    let latency =
        "  Task     |   Runtime ms  | Switches | Avg delay ms | Max delay ms |\n  cc:12  |  1.1 ms |  2 |\n";
    let two_files =
        format!(" host.dat: {}guest.dat: {}", switch(0, 0, 0, "R", 41_000_001), switch(0, 1, 0, "R", 7));
    let cases: [(Vec<u8>, &str); 11] = [
        (timehist.into(), "the table that `perf sched timehist` makes"),
        (latency.into(), "the table that `perf sched latency` makes"),
        (two_files.replace("t-0", "   <idle>-0").into(), "mixes the recordings guest.dat and host.dat"),
        ("t-0 [001]5500000000000: sched_switch: t:0 [120] R ==> t:3 [120]".into(), "timestamps have no unit"),
        (Vec::new(), "t.txt has no sched_switch event"),
        (without(FTRACE, "sched_switch").into(), "trace-cmd record -e sched"),
        (FTRACE.replace("100.", "100").into(), "timestamps have no unit\n  --> t.txt:3"),
        (OTHER_LAYOUTS[2].replace(" [000] ", "").replace(" [001] ", "").into(), "name no CPU\n  --> t.txt:1"),
        (b"\x17\x08\x44tracing6\0".into(), "trace-cmd report -i FILE | lagvisor report -"),
        (b"PERFILE2h\0\0".into(), "perf script"),
        (b"\x1f\x8b\x08\0".into(), "zcat"),
    ];
    for (trace, cause) in cases {
        let refusal = report(trace).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let cut = report(&FTRACE[..FTRACE.len() - 16]);
    assert!(
        cut.status == Some(0) && cut.stderr.contains("1 event with fields that are cut short"),
        "{cut:?}"
    );
}

#[test]
fn no_output_replaces_the_trace_or_another_output() {
    let scratch = Scratch::with("t.txt", FTRACE);
    for options in ["--html t.txt", "--perfetto ./t.txt", "--html x --perfetto x"] {
        assert!(scratch.lagvisor(&format!("report t.txt {options}")).refusal().contains("overwrite"));
    }
    assert_eq!(
        (scratch.read("t.txt").as_str(), std::fs::read_dir(scratch.path("")).unwrap().count()),
        (FTRACE, 1)
    );
}

#[test]
fn a_trace_longer_than_memory_streams_and_its_many_tasks_are_all_counted() {
    const SWITCHES: u64 = 600_000;
    let mut trace = String::new();
    for turn in 0..SWITCHES as u32 {
        // Each task runs on one of 20 turns in a row, and the last of those ends it.
        let (pid, micros) = (1 + turn / 20, u64::from(turn) * 10);
        let (prev, next) = if turn % 2 == 0 { (0, pid) } else { (pid, 0) };
        let state = if turn % 20 == 19 { "X" } else { "S" };
        let [seconds, micros] = [micros / 1_000_000, micros % 1_000_000];
        let fields = format_args!("t:{prev} [120] {state} ==> t:{next} [120]");
        writeln!(trace, "{:200}t-{prev} [000] {seconds}.{micros:06}: sched_switch: {fields}", "").unwrap();
    }
    assert!(trace.len() > 140 << 20);
    let output = Scratch::with("t.txt", trace).limited("-d 131072", "report t.txt");
    assert!(output.stderr.contains("after the first 20,000 are pooled"), "{output:?}");
    assert!(output.stdout.contains("(600,000 sched_switch)") && output.stdout.contains("CPUs busy  50.0%"));
}

#[test]
fn lagvisors_own_trace_gives_the_runs_report_again() {
    let scratch = Scratch::with("s.toml", BUSY);
    for policy in ["lagvisor", "baseline"] {
        let run = scratch
            .lagvisor(&format!("run s.toml --platform sim --policy {policy} --json --trace t.txt"))
            .json();
        let mut read = scratch.lagvisor("report t.txt --json").json();
        assert_eq!(read["trace"].take()["damaged_lines"], 0);
        assert!(
            number(&named(&run["tasks"], "a/vcpu0")["throttled_ns"]) > 0.0
                && number(&run["net"]["bytes"]) > 0.0
        );
        assert_eq!(read, run);
    }
}

#[test]
fn an_edited_trace_of_lagvisors_is_not_taken_for_the_whole_run() {
    let scratch = Scratch::with("s.toml", BUSY);
    let run = scratch.lagvisor("run s.toml --platform sim --set warmup=0 --json --trace t.txt").json();
    let trace = scratch.read("t.txt");
    let thinned = report(without(&trace, "lagvisor_depart")).json();
    assert!(number(&thinned["lost_records"]) > 0.0 && thinned["unchecked"].is_string());
    let cut = report(&trace[..trace.len() / 2]);
    assert!(cut.status == Some(0) && cut.stderr.contains("broke off"), "{cut:?}");

    // Linux's three events alone, read as Linux's are, tell the same of the host.
    let bare = report(without(&trace, "lagvisor_scenario: [")).json();
    assert!(bare["warnings"].to_string().contains("only the host's switches are read"));
    for name in ["t/0", "t/3", "u", "b/vcpu1"] {
        let [ours, theirs] = [&run, &bare].map(|report| named(&report["tasks"], name));
        for key in ["run_ns", "switches", "preemptions", "migrations"] {
            assert_eq!(ours[key], theirs[key], "{key} of {name}");
        }
    }
}

#[test]
fn traces_with_random_damage_give_a_report_or_an_error() {
    let scratch = Scratch::with("s.toml", BUSY);
    scratch.lagvisor("run s.toml --platform sim --duration 20ms --trace t.txt").text();
    let mut state = 1u64;
    let mut draw = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    for trace in [scratch.read("t.txt"), FTRACE.repeat(4)] {
        for _ in 0..100 {
            let mut lines: Vec<String> = trace.lines().map(String::from).collect();
            let first = lines.iter().position(|line| !line.starts_with('#')).unwrap();
            for _ in 0..lines.len() / 8 {
                let [a, b] = [(); 2].map(|()| first + draw(lines.len() - first));
                let digit = |value: usize| value.to_string();
                match draw(4) {
                    0 => lines.swap(a, b),
                    1 => lines[a] = lines[b].clone(),
                    2 => {
                        let [old, new] = [(); 2].map(|()| format!("={}", draw(10)));
                        lines[a] = lines[a].replace(&old, &new);
                    }
                    _ => lines[a] = lines[a].replacen(&digit(draw(10)), &digit(draw(4)), 1 + draw(3)),
                }
            }
            std::fs::write(scratch.path("damaged.txt"), lines.join("\n")).unwrap();
            let output = scratch.lagvisor("report damaged.txt --html /dev/null");
            assert!(matches!(output.status, Some(0 | 2)), "{}", output.stderr);
        }
    }
}

#[test]
fn a_trace_of_linux_is_narrowed_to_a_task_a_cpu_or_a_time() {
    let scratch = Scratch::with("t.txt", FTRACE);
    let narrowed = |options: &str| scratch.lagvisor(&format!("report t.txt --json --html t.html {options}"));
    for name in ["vhost-300", "vhost*", "301", "vhost-300:301"] {
        let report = narrowed(&format!("--task {name}")).json();
        assert_eq!((longest(&report), report["tasks"].as_array().unwrap().len()), (("vhost-300", 50e3), 1));
    }

    let [first, second] = ["0", "1"].map(|cpu| narrowed(&format!("--cpu {cpu}")).json());
    let ran = |report: &Value| number(&named(&report["tasks"], "vhost-300")["run_ns"]);
    assert_eq!((ran(&first) + ran(&second), &second["cpus"][0]["id"]), (12_820e3, &json!(1)));
    assert!(longest(&second).1 < 1e6 && !second["tasks"].to_string().contains("kworker"));

    let part = narrowed("--from 100.002 --to 100005ms").json();
    assert_eq!((&part["elapsed_ns"], ran(&part)), (&json!(3_000_000), 3e6));
    assert_eq!(named(&part["tasks"], "kworker/0:1")["wait_ns"]["max"], 3_000_000);

    let refusals = [
        ("--task vhots-300", "did you mean `vhost-300`?"),
        ("--cpu 7", "its CPUs are 0-1"),
        ("--to 2s", "lasts from 100.000000 to 100.013000"),
    ];
    for (options, help) in refusals {
        let refusal = narrowed(options).refusal();
        assert!(refusal.contains(help), "{refusal}");
    }
}

#[test]
fn the_parts_of_lagvisors_own_trace_add_up_to_the_whole() {
    let scratch = Scratch::with("s.toml", BUSY);
    let run = scratch.lagvisor("run s.toml --platform sim --set warmup=0 --json --trace t.txt").json();
    let ran = |options: &str, task| {
        let report = scratch.lagvisor(&format!("report t.txt --json --task {task} {options}")).json();
        let tasks = report["tasks"].as_array().unwrap();
        assert!(tasks.iter().all(|other| other["name"] == task));
        tasks.iter().map(|task| number(&task["run_ns"])).sum::<f64>()
    };
    let whole = |task| number(&named(&run["tasks"], task)["run_ns"]);
    for task in ["t/0", "b/h"] {
        assert_eq!(ran("--to 25ms", task) + ran("--from 25ms", task), whole(task));
    }
    assert_eq!(ran("--cpu 0-1", "t/0") + ran("--cpu 2-3", "t/0"), whole("t/0"));
    assert!(scratch.lagvisor("report t.txt --task t/1").text().contains("The longest wait: t/1 waited"));
}
