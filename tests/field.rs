//! Faults that other schedulers have had, each reduced to a small scenario. Those that one queue can show
//! are tests of `lagvisor-sched`. A run that broke a promise would fail by itself.

use serde_json::Value;

use crate::support::{named, number, simulate};

/// A `[[thread]]` table of threads that never stop.
fn hogs(name: &str, count: u32, keys: &str) -> String {
    format!("[[thread]]\nname = '{name}'\ncount = {count}\nsteps = ['run forever']\n{keys}\n")
}

/// A `[[vm]]` table with a thread on each vCPU.
fn vm(name: &str, vcpus: u32, keys: &str, steps: &str) -> String {
    format!(
        "[[vm]]\nname = '{name}'\nvcpus = {vcpus}\n{keys}\n[[vm.thread]]\nname = 't'\ncount = {vcpus}\nsteps = [{steps}]\n"
    )
}

fn on(topology: &str, tables: &[String], options: &str) -> Value {
    simulate(&format!("[host]\ntopology = '{topology}'\n{}", tables.concat()), options)
}

/// The part of one CPU that the task, pool or VM called `name` had, in percent.
fn percent(report: &Value, list: &str, name: &str) -> f64 {
    let measured = number(&report["elapsed_ns"]) - number(&report["warmup_ns"]);
    100.0 * number(&named(&report[list], name)["run_ns"]) / measured
}

fn each(report: &Value, key: &str) -> Vec<f64> {
    report["tasks"].as_array().unwrap().iter().map(|task| number(&task[key])).collect()
}

#[test]
fn a_heavy_task_does_not_make_its_socket_look_full() {
    let report =
        on("2x4x1", &[hogs("heavy", 1, "weight = 8192"), hogs("light", 7, "weight = 128")], "--duration 1s");
    assert!(each(&report, "run_ns").iter().all(|&ran| ran >= 0.99e9), "{:?}", each(&report, "run_ns"));
}

#[test]
fn a_wakee_whose_socket_is_busy_runs_on_the_other_at_once() {
    let sleeper = "[[thread]]\nname = 'sleeper'\nsteps = ['sleep 10ms', 'run 1ms']\nrepeat = 1\n".to_owned();
    let tables = [sleeper, hogs("hog", 2, "cpus = '0-1'\nstart = '5ms'")];
    let wait =
        |options: &str| number(&named(&on("2x2x1", &tables, options)["tasks"], "sleeper")["wait_ns"]["max"]);
    assert!(wait("") <= 2000.0);
    // With credit it would not wait either: it would take a hog's CPU, while two others idle.
    let off =
        ["wide_search", "push", "rotation", "sleep_credit"].map(|name| format!("--set sched.{name}=false"));
    assert!(wait(&off.join(" ")) > 100_000.0);
}

#[test]
fn two_threads_that_wake_each_other_settle_in_one_cache_domain() {
    let thread = |name, cpu, steps| {
        format!("[[thread]]\nname = '{name}'\nsetup = ['cpus {cpu}', 'cpus 0-7']\nsteps = [{steps}]\n")
    };
    let tables =
        [thread("a", 0, "'run 50us', 'post b', 'wait a'"), thread("b", 7, "'wait b', 'run 50us', 'post a'")];
    let busy_sockets = |options: &str| {
        let report = on("2x4x1", &tables, &format!("--duration 100ms --set warmup=10ms {options}"));
        let sockets = report["cpus"].as_array().unwrap().chunks(4);
        sockets.filter(|cpus| cpus.iter().any(|cpu| number(&cpu["busy_ns"]) > 0.0)).count()
    };
    assert_eq!((busy_sockets(""), busy_sockets("--set sched.wake_affine=false")), (1, 2));
}

#[test]
fn hogs_that_all_start_on_one_cpu_spread_over_their_mask() {
    let report =
        on("24", &[hogs("hog", 16, "cpus = '3'\nsetup = ['cpus 3-18']")], "--duration 1s --set warmup=100ms");
    for (cpu, entry) in report["cpus"].as_array().unwrap().iter().enumerate() {
        assert_eq!(number(&entry["busy_ns"]), if (3..=18).contains(&cpu) { 0.9e9 } else { 0.0 }, "CPU {cpu}");
    }
    assert_eq!(each(&report, "run_ns"), [0.9e9; 16]);
}

#[test]
fn vms_of_equal_shares_get_half_each_whatever_their_vcpus() {
    let vms = |keys| [vm("one", 1, "cpus = '0'", "'run forever'"), vm("eight", 8, keys, "'run forever'")];
    let report = on("1", &vms(""), "--duration 2s");
    assert!((percent(&report, "vms", "one") - 50.0).abs() < 1.0);

    // While CPU 1 is free, the eight move over to it. Then it is taken by a far heavier thread.
    let mut tables = vms("").to_vec();
    tables.insert(0, hogs("heavy", 1, "cpus = '1'\nweight = 262144\nstart = '500ms'"));
    let report = on("2", &tables, "--duration 5s --set warmup=1s");
    assert!(number(&named(&on("2", &tables, "--duration 1s")["pools"], "eight/vcpu*")["migrations"]) >= 8.0);
    for vm in ["one", "eight"] {
        assert!((percent(&report, "vms", vm) - 50.0).abs() < 2.0, "{vm}: {}", percent(&report, "vms", vm));
    }
}

#[test]
fn one_queue_for_the_machine_is_fair_even_if_all_slices_end_at_once() {
    let report = on("2", &[hogs("hog", 3, "")], "--duration 3s --policy global-rr");
    assert_eq!(each(&report, "run_ns"), [2e9; 3]);
}

#[test]
fn a_thread_that_stops_yielding_gets_its_half() {
    let yielder = hogs("yielder", 1, "setup = [{ repeat = 100, steps = ['run 1us', 'yield'] }]");
    let report = on("1", &[yielder, hogs("hog", 1, "")], "--duration 2s --set warmup=1s");
    assert!((percent(&report, "tasks", "yielder") - 50.0).abs() < 0.5);
}

#[test]
fn slices_of_100_ms_and_1_ms_get_equal_shares() {
    let report =
        on("1", &[hogs("long", 1, "slice = '100ms'"), hogs("short", 1, "slice = '1ms'")], "--duration 20s");
    for task in ["long", "short"] {
        assert!((percent(&report, "tasks", task) - 50.0).abs() < 0.5);
        let lag = &named(&report["tasks"], task)["lag_ns"];
        assert!(number(&lag["min"]) >= -1e8 && number(&lag["max"]) <= 1e8, "{lag}");
    }
}

#[test]
fn threads_that_wake_often_leave_a_running_task_its_minimum_turn() {
    let wakers =
        "[[thread]]\nname = 'waker'\ncount = 50\nsteps = ['run 5us', 'sleep 200us..600us']\n".to_owned();
    let mean_turn = |options: &str| {
        let report = on("2", &[wakers.clone(), hogs("hog", 2, "")], &format!("--duration 300ms {options}"));
        let hogs = named(&report["pools"], "hog");
        number(&hogs["run_ns"]) / number(&hogs["switches"])
    };
    assert!(mean_turn("") >= 99_000.0, "{}", mean_turn(""));
    assert!(mean_turn("--set sched.min_turn=false") < 50_000.0);
}

#[test]
fn nice_19_beside_nice_minus_20_gets_its_tiny_share_and_its_long_wait_is_no_breach() {
    let tables = [hogs("strong", 1, "nice = -20"), hogs("weak", 1, "nice = 19")];
    // Its turns are a minimum turn, or without `urgent_wakeup` a whole slice.
    for (urgent, wait) in [(true, 0.5e9), (false, 10e9)] {
        let report = on("1", &tables, &format!("--duration 600s --set sched.urgent_wakeup={urgent}"));
        let share = percent(&report, "tasks", "weak");
        assert!((share - 0.0169).abs() < 0.0006, "{share}");
        assert!(number(&named(&report["tasks"], "weak")["wait_ns"]["max"]) > wait);
        assert_eq!(report["violations"], serde_json::json!([]));
    }
}

#[test]
fn halt_polling_stops_as_soon_as_another_task_is_runnable() {
    let sleeper = "[[thread]]\nname = 'other'\nnice = 19\nsteps = ['sleep 1ms..2ms', 'run 1us']\n".to_owned();
    let report = on("1", &[sleeper, vm("vm", 1, "", "'run 5us', 'sleep 150us'")], "--duration 1s");
    assert!(number(&report["mechanisms"]["halt_polling"]) > 1000.0 && percent(&report, "vms", "vm") > 50.0);
    // It is too light to preempt, so it waits at most for a burst of the guest.
    assert!(number(&named(&report["tasks"], "other")["wait_ns"]["max"]) < 15_000.0);
}

#[test]
fn a_guest_with_a_spinlock_and_two_vcpus_a_cpu_hardly_spins_and_keeps_its_share() {
    let locker = vm("locker", 8, "", "'run 200us..400us', 'spinlock m', 'run 10us', 'unlock m'");
    let measure = |options: &str| {
        let tables = [locker.clone(), vm("hog", 4, "", "'run forever'")];
        let report = on("4", &tables, &format!("--duration 3s {options}"));
        let threads = named(&report["pools"], "locker/t");
        (
            100.0 * number(&threads["spin_ns"]) / number(&threads["run_ns"]),
            percent(&report, "vms", "locker") / 4.0,
        )
    };
    let (spinning, share) = measure("");
    assert!(spinning < 5.0 && (45.0..=50.5).contains(&share), "{spinning}% spinning, {share}% of the host");
    assert!(measure("--set vm.locker.sched.spin_yield=false").0 > 10.0);
}

#[test]
fn a_vm_is_throttled_only_if_it_wants_more_than_its_quota() {
    let run = |steps| on("4", &[vm("vm", 4, "quota = '50ms'\nperiod = '100ms'", steps)], "--duration 2s");
    let modest = run("'run 1ms', 'every 10ms'");
    assert_eq!((number(&modest["mechanisms"]["quota"]), percent(&modest, "vms", "vm").round()), (0.0, 40.0));
    assert!((percent(&run("'run forever'"), "vms", "vm") - 50.0).abs() < 0.5);
}

#[test]
fn a_task_that_sleeps_gets_no_more_than_one_that_does_not() {
    let share = |cpus, hog_keys, count, steps| {
        let gamers = format!("[[thread]]\nname = 'gamer'\ncount = {count}\nsteps = [{steps}]\n");
        percent(&on(cpus, &[hogs("hog", 3, hog_keys), gamers], "--duration 8s"), "pools", "gamer")
    };
    assert!(share("1", "", 1, "'run 2900us', 'sleep 50us'") < 25.1);
    // These two would like a CPU to themselves, and use all of it. They are due 2048 / 8021 of three.
    assert!(share("3", "nice = -3", 2, "'run 2900us', 'sleep 1700us'") < 78.0);
}

#[test]
fn a_vm_whose_vcpus_keep_halting_for_an_instant_gets_no_more_than_its_half() {
    let tables = [hogs("hog", 1, ""), vm("gamer", 2, "", "'run 45us..180us', 'sleep 10us'")];
    let share = percent(&on("1", &tables, "--duration 2s"), "vms", "gamer");
    assert!((40.0..50.5).contains(&share), "{share}");
}

#[test]
fn room_is_made_for_a_crowd_through_a_chain_of_masks() {
    // `a` starts on CPU 0 and `b` on CPU 1. Both must move up for `c` to have its only CPU.
    let tables = [hogs("a", 1, "cpus = '0-1'"), hogs("b", 1, "cpus = '1-2'"), hogs("c", 1, "cpus = '0'")];
    let report = on("3", &tables, "--duration 2s");
    assert!(each(&report, "run_ns").iter().all(|&ran| ran > 1.95e9), "{:?}", each(&report, "run_ns"));
}

/// Every CPU has a pinned task that is due a part of it, so the heavy one must keep moving, and can never make up
/// for a wait.
#[test]
fn a_task_that_is_due_a_whole_cpu_gets_it_though_it_must_keep_moving() {
    let tables = [
        hogs("heavy", 1, "nice = -17"),
        hogs("left", 1, "nice = 14\ncpus = '0'"),
        hogs("right", 1, "nice = 10\ncpus = '1'\nslice = '20ms'"),
        hogs("free", 1, "nice = 8"),
    ];
    let report = on("2", &tables, "--duration 100s");
    assert!(number(&named(&report["tasks"], "heavy")["migrations"]) > 500.0);
    assert!(percent(&report, "tasks", "heavy") > 99.85);
}

/// Its weight is not far above the others', so it must be well behind before it has them all but shut out.
#[test]
fn a_task_that_is_due_a_whole_cpu_uses_little_of_its_bound_at_the_start() {
    let tables = [
        hogs("heavy", 1, "nice = -8"),
        hogs("left", 2, "nice = -2\ncpus = '0'"),
        hogs("right", 1, "nice = -1\ncpus = '1'"),
        hogs("free", 2, "nice = 5"),
    ];
    let report = on("2", &tables, "--duration 20s --set sched.slice=1ms");
    let lost = 20e9 - number(&named(&report["tasks"], "heavy")["run_ns"]);
    assert!(lost < 60e6, "{lost}");
}

#[test]
fn the_check_of_lag_does_not_drift_over_thousands_of_moves() {
    let pinned = [(1, 19), (1, 2), (2, 14), (1, 4)].into_iter().enumerate();
    let pinned = pinned.map(|(cpu, (count, nice))| {
        hogs(&format!("p{cpu}"), count, &format!("nice = {nice}\ncpus = '{cpu}'"))
    });
    let tables: Vec<_> =
        pinned.chain([hogs("heavy", 1, "nice = -7\ncpus = '1-2'"), hogs("free", 3, "nice = -3")]).collect();
    let report = on("4", &tables, "--duration 400s");
    assert!(each(&report, "migrations").iter().sum::<f64>() > 2000.0);
    assert_eq!(report["violations"], serde_json::json!([]));
}

/// The light tasks' turns are cut to next to nothing beside the heavy one, and must be whole again once it has left.
#[test]
fn tasks_that_a_heavy_one_leaves_behind_take_whole_turns_again() {
    let tables = [
        hogs("heavy", 1, "nice = -5"),
        hogs("left", 3, "nice = 4\ncpus = '0'\nslice = '20ms'"),
        hogs("right", 3, "nice = 12\ncpus = '1'"),
    ];
    let report = on("2", &tables, "--duration 30s");
    assert!(each(&report, "switches").iter().sum::<f64>() < 30_000.0, "{:?}", each(&report, "switches"));
}

/// Wherever the hogs are moved, the sleeper shares a CPU with just one, and there its weight is worth 34%.
#[test]
fn a_sleeper_gains_nothing_by_the_luck_of_its_company() {
    let share = |steps: &str| {
        let tables =
            [hogs("hog", 5, "nice = -3"), format!("[[thread]]\nname = 'gamer'\nsteps = [{steps}]\n")];
        percent(&on("3", &tables, "--duration 60s"), "tasks", "gamer")
    };
    let gain = share("'run 2900us', 'sleep 3ms'") - share("'run forever'");
    assert!((-2.0..0.2).contains(&gain), "{gain}");
}

/// A survey often comes just as such a thread has gone to sleep, and must see both what it gains and what it loses.
#[test]
fn a_thread_that_naps_through_surveys_gets_as_much_as_a_hog_and_no_more() {
    for (run, count) in [("20us", 2), ("10us..40us", 2), ("10us..40us", 3)] {
        let gamer = format!("[[thread]]\nname = 'gamer'\nsteps = ['run {run}', 'sleep 1us']\n");
        let share = percent(&on("1", &[hogs("hog", count, ""), gamer], "--duration 6s"), "tasks", "gamer");
        let more = share - 100.0 / f64::from(count + 1);
        assert!((-1.0..0.3).contains(&more), "{share}");
    }
}
