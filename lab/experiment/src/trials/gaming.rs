//! Promise 5: by sleeping, yielding, handing off or migrating, nobody gets more than by always running.
//!
//! A scenario has hogs, and threads or a VM called `gamer` that try a trick. Its variant `honest` is the
//! same with gamers that only run. Each of the two runs may be off its ideal share by what promise 1 allows
//! on one CPU, or promise 4 on several or with the help of other threads, so the trick may gain that much twice and no more.

use lagvisor_base::error::Result;
use lagvisor_base::units::time;
use lagvisor_report::Report;
use lagvisor_scenario::Scenario;
use lagvisor_sched::Nanos;
use toml::{Table, toml};

use super::Subject;
use super::dice::{Dice, micros};

pub(super) fn scenario(seed: u64) -> Table {
    let mut dice = Dice::new(!seed);
    let cpus = dice.pick(&[1, 1, 1, 2, 3]);
    let (duration, hogs, nice) =
        (if cpus == 1 { "1s" } else { "4s" }, dice.number(cpus..=cpus + 2), dice.pick(&[-3, 0, 0, 3]));
    if dice.one_in(8) {
        return with_helpers(&mut dice, seed, nice);
    }
    let (count, steps) = (dice.number(1..=3), trick(&mut dice, cpus));
    let mut gamer = toml! { name = "gamer" count = count steps = steps };
    let mut threads = vec![toml! { name = "hog" count = hogs nice = nice steps = ["run forever"] }];
    let (mut vms, mut honest) = (Vec::new(), Table::new());
    if dice.one_in(3) {
        gamer.insert("steps".into(), trick(&mut dice, count).into());
        vms.push(toml! { name = "gamer" vcpus = count thread = [gamer] });
        honest.insert("vm.gamer.thread.gamer.steps".into(), vec!["run forever"].into());
    } else {
        threads.push(gamer);
        honest.insert("thread.gamer.steps".into(), vec!["run forever"].into());
    }
    toml! {
        duration = duration
        seed = (seed as i64)
        thread = threads
        vm = vms
        [host]
        topology = cpus
        [variant]
        honest = honest
    }
}

/// The gamer passes a token round a ring of threads that hardly run. The lag that those take along and bring back is
/// offset across whoever is on the queue, and the gamer is there when they leave and away when they return.
fn with_helpers(dice: &mut Dice, seed: u64, nice: i32) -> Table {
    let (helpers, run) = (dice.number(1..=3), format!("run {}", micros(dice.spread(2000, 6000))));
    let mut threads = vec![
        toml! { name = "hog" nice = nice steps = ["run forever"] },
        toml! { name = "gamer" steps = [run, "post s0", (format!("wait s{helpers}"))] },
    ];
    for index in 0..helpers {
        let steps = vec![format!("wait s{index}"), "run 5us".into(), format!("post s{}", index + 1)];
        threads.push(toml! { name = (format!("helper{index}")) steps = steps });
    }
    toml! {
        duration = "8s"
        seed = (seed as i64)
        thread = threads
        [variant.honest]
        "thread.gamer.steps" = ["run forever"]
        "thread.helper*.count" = 0
    }
}

fn trick(dice: &mut Dice, cpus: u32) -> Vec<String> {
    // The most is to be had by stopping just before a slice ends, and not for long.
    let run =
        |dice: &mut Dice| format!("run {}", if dice.one_in(2) { "2900us".into() } else { step_time(dice) });
    let mut steps = Vec::new();
    for _ in 0..dice.number(1..=2) {
        steps.push(run(dice));
        match dice.number(0..=5) {
            0 => steps.push("yield".into()),
            1 => steps.push(format!("cpus {}", dice.mask(cpus))),
            2 => steps.extend(["spinlock m".into(), run(dice), "unlock m".into()]),
            3 => steps.push(format!("sleep {}", dice.pick(&["1us", "10us", "100us"]))),
            _ => steps.push(format!("sleep {}", step_time(dice))),
        }
    }
    steps
}

/// From 20 us to 20 ms, or a range up to that. The shortest are the rarest, since they cost the most to simulate.
fn step_time(dice: &mut Dice) -> String {
    let time = dice.spread(20, 20_000).max(dice.spread(20, 20_000));
    if dice.one_in(2) { micros(time) } else { format!("{}..{}", micros(time / 4), micros(time)) }
}

/// What the trick gained, if that is more than the two runs can be off by.
pub(super) fn profit(subject: &Subject, scenario: &Scenario) -> Result<Option<String>> {
    let [tricky, honest] = [subject.run(scenario, None)?, subject.run(scenario, Some("honest"))?];
    let gamers = |report: &Report| -> Vec<Nanos> {
        let on_host = report.tasks.iter().filter(|task| task.guest.is_none());
        on_host.filter(|task| task.name.starts_with("gamer")).map(|task| task.stats.run_ns).collect()
    };
    let [got, due] = [&tricky, &honest].map(|report| Nanos(gamers(report).iter().map(|time| time.0).sum()));
    let slice = tricky.sched.as_ref().map_or(Nanos::ZERO, |sched| sched.config.slice);
    let is_alone = tricky.cpus.len() == 1 && !tricky.tasks.iter().any(|task| task.name.starts_with("helper"));
    let each = slice * 2 + if is_alone { Nanos::ZERO } else { Nanos::millis(100) };
    let bound = each * 2 * gamers(&honest).len() as u64;
    let text = || {
        let [got, due, bound] = [got, due, bound].map(time);
        format!(
            "no gaming: gamer ran for {got} by its trick, and for {due} in the variant honest; the bound on the gain is {bound}"
        )
    };
    Ok((got > due + bound).then(text))
}
