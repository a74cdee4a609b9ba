//! Each hook of a script is called when it should be, and its answer takes effect.

use super::{HOGS, folder, run, run_ms};
use crate::support::{named, number};

const NO_COSTS: &str =
    r#"costs = { switch = "0us", kick = "0us", step = "0us", cold_core = "0us", cold_cache = "0us" }"#;
const THE_HOGS: [&str; 3] = ["hog/0", "hog/1", "hog/2"];

fn scenario(rest: &str) -> String {
    format!("duration = '90ms'\n{NO_COSTS}\n{rest}")
}

#[test]
fn events_come_in_order_with_the_clock() {
    let scenario =
        scenario(r#"thread = [{ name = "a", steps = ["run 2ms", "sleep 3ms", "run 1ms"], repeat = 1 }]"#);
    let script = "
        fn init(cpu) { print(`init ${cpu}`); set_timer(ms(4)); }
        fn added(task) { print(`added ${task} ${task.weight}`); }
        fn woke(task) { print(`woke ${task}`); }
        fn ran(task, time) { print(`ran ${task} ${time / 1000}`); }
        fn blocked(task) { print(`blocked ${task}`); }
        fn timer(cpu) { print(`timer ${now()} ${cpu.tasks} ${cpu.waiters}`); }
        fn ended(task) { print(`ended ${task}`); }";
    let expected = [
        "0.000 ms, CPU 0: init CPU 0",
        "0.000 ms, CPU 0: added a 1024",
        "0.000 ms, CPU 0: woke a",
        "2.000 ms, CPU 0: ran a 2000",
        "2.000 ms, CPU 0: blocked a",
        "4.000 ms, CPU 0: timer 4000000 [a] []",
        "5.000 ms, CPU 0: woke a",
        "6.000 ms, CPU 0: ran a 1000",
        "6.000 ms, CPU 0: ended a",
    ];
    assert_eq!(run(&scenario, script).1, expected);
}

#[test]
fn order_pick_and_turn_decide_who_runs_and_for_how_long() {
    let shares = |script| run_ms(&run(HOGS, script).0, THE_HOGS);
    assert_eq!(shares("fn order(task) { -task.id }"), [0.0, 0.0, 90.0]);
    assert_eq!(
        shares("fn pick(cpu) { cpu.waiters.sort(|a, b| b.id - a.id); cpu.waiters[1] }"),
        [0.0, 90.0, 0.0]
    );
    // Equals take turns.
    assert_eq!(shares("fn order() { 0 } fn turn(task) { ms(5) * (task.id + 1) }"), [15.0, 30.0, 45.0]);
    assert_eq!(shares("fn order() { now() } fn turn() { 10 }"), [30.0; 3]);
}

#[test]
fn a_timer_puts_the_queue_in_a_new_order() {
    let script = "
        fn init() { set_timer(ms(20)); }
        fn added(task) { task.level = task.id; }
        fn timer(cpu) { for task in cpu.tasks { task.level = -task.level; } }
        fn order(task) { task.level }";
    assert_eq!(run_ms(&run(HOGS, script).0, THE_HOGS), [20.0, 0.0, 70.0]);
}

#[test]
fn random_numbers_are_even_and_follow_the_seed() {
    let scratch =
        folder(HOGS, "fn pick(cpu) { cpu.waiters[random(cpu.waiters.len())] } fn turn() { us(50) }");
    let tasks =
        |seed: u32| scratch.lagvisor(&format!("run s.toml --policy p.rhai --json --seed {seed}")).json();
    let first = tasks(1);
    assert!(run_ms(&first, THE_HOGS).iter().all(|time| (27.0..=33.0).contains(time)));
    assert!(first["tasks"] == tasks(1)["tasks"] && first["tasks"] != tasks(2)["tasks"]);
}

#[test]
fn a_wakee_preempts_at_once_later_or_not_at_all() {
    let scenario = scenario(
        r#"thread = [{ name = "hog", steps = ["run forever"] }, { name = "late", start = "1ms", steps = ["run 1ms"], repeat = 1 }]"#,
    );
    let wait_ms = |order: &str, answer: &str| {
        let script =
            format!("fn order(task) {{ {order} }} fn turn() {{ ms(10) }} fn preempts() {{ {answer} }}");
        let report = run(&scenario, &script).0;
        number(&named(&report["tasks"], "late")["wait_ns"]["max"]) / 1e6
    };
    assert_eq!(["true", "ms(4)", "false"].map(|answer| wait_ms("-task.id", answer)), [0.0, 3.0, 9.0]);
    // A wakee that preempts and then loses the pick does not stop the clock.
    assert_eq!(wait_ms("task.id", "true"), 89.0);
}

#[test]
fn place_gives_a_task_its_vruntime() {
    let script = "fn order(task) { task.vruntime } fn place(task) { if task.id == 0 { ms(30) } else { 0 } }";
    assert_eq!(run_ms(&run(HOGS, script).0, THE_HOGS), [12.0, 39.0, 39.0]);
}

#[test]
fn placement_sees_the_topology_and_the_loads() {
    let scenario =
        scenario("host.topology = '2x1x2'\nthread = [{ name = 'hog', count = 2, steps = ['run forever'] }]");
    let script = "
        const SCHED = #{ push: false, pull: false, rotation: false };
        fn load(weight) { 7 }
        fn select_cpu(task, cpus, waking) {
            let far = cpus.find(|cpu| cpu.socket == 1 && task.may_use(cpu));
            print(`${waking.first} ${far.idle} ${far.runnable} ${far.load} ${far.speed}`);
            far
        }";
    let (report, lines) = run(&scenario, script);
    assert_eq!(lines, ["0.000 ms, CPU 0: true true 0 0 1.0", "0.000 ms, CPU 0: true false 1 7 1.0"]);
    assert_eq!(run_ms(&report, ["hog/0", "hog/1"]), [45.0; 2]);
}

#[test]
fn placement_in_a_guest_sees_what_the_host_says_of_each_vcpu() {
    let scenario = scenario(
        "host.topology = 2\nvm = [{ name = 'v', vcpus = 2, thread = [{ name = 't', steps = ['run 1ms', 'sleep 20ms'] }] }]",
    );
    let (_, lines) = run(&scenario, "fn select_cpu(task, cpus) { print(cpus.map(|cpu| cpu.vcpu)); }");
    assert!(lines.iter().any(|line| line.ends_with(r#"v/vcpu0: ["running", "halted"]"#)), "{lines:?}");
}

/// Three hogs are on the first of two CPUs, and a short task leaves the second idle after 1 ms.
fn crowded(hook: &str) -> [f64; 3] {
    let scenario = scenario(
        "host.topology = 2
        thread = [{ name = 'hog', count = 3, steps = ['run forever'] }, { name = 'short', steps = ['run 1ms', 'sleep 1s'] }]",
    );
    let script = format!("fn select_cpu(task) {{ task.id / 3 }} fn order(task) {{ task.id }} {hook}");
    run_ms(&run(&scenario, &script).0, THE_HOGS)
}

#[test]
fn an_idle_cpu_steals_whom_the_script_says() {
    let steal = |answer: &str| {
        crowded(&format!(
            "const SCHED = #{{ push: false, rotation: false }}; fn steal(victim) {{ {answer} }}"
        ))
    };
    assert_eq!(steal("victim.waiters[0]"), [90.0, 89.0, 0.0]);
    assert_eq!(steal("victim.waiters[-1]"), [90.0, 0.0, 89.0]);
    assert_eq!(steal(""), [90.0, 0.0, 0.0]);
}

#[test]
fn balance_makes_the_scripts_moves_and_no_others() {
    let balance = |body: &str| {
        crowded(&format!(
            "const SCHED = #{{ push: false, pull: false }}; fn balance(tasks, cpus) {{ {body} }}"
        ))
    };
    assert_eq!(balance(""), [90.0, 0.0, 0.0]);
    let [first, second, third] =
        balance("for task in tasks { if task.id == 2 && now() > ms(40) { task.move_to(cpus[1]); } }");
    assert!(first == 90.0 && second == 0.0 && (40.0..=50.0).contains(&third), "{third}");
}
