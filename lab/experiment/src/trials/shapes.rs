//! Random scenarios in two shapes that are hard for promise 4, and that tasks drawn one by one almost never make.

use toml::{Table, toml};

use super::dice::{Dice, micros};

/// A hog for each pair of adjacent CPUs, a pinned one, and one or two tasks that preempt them in bursts. A burst at one
/// end must move them all.
pub(super) fn chain(seed: u64) -> Table {
    let mut dice = Dice::new(seed);
    let cpus = dice.number(3..=8);
    let anywhere = dice.number(0..=cpus - 1);
    let pinned = dice.pick(&[0, cpus - 1, anywhere]).to_string();
    let masks = (1..cpus).map(|cpu| format!("{}-{cpu}", cpu - 1)).chain([pinned]);
    let mut threads = Vec::from_iter(masks.enumerate().map(|(index, mask)| {
        let nice = if dice.one_in(2) { dice.nice() } else { 0 };
        toml! { name = (format!("hog{index}")) cpus = mask nice = nice steps = ["run forever"] }
    }));

    let steps = bursts(&mut dice);
    let mut bursts = toml! { name = "burst" count = (dice.number(1..=2)) steps = steps };
    bursts.extend(if dice.one_in(2) {
        toml! { class = "rr" }
    } else {
        toml! { weight = 200_000 }
    });
    threads.push(bursts);
    scenario(seed, cpus, threads)
}

/// About a hog for each of many CPUs, and a few other tasks. Most hogs are due a whole CPU, so whatever the others
/// take falls on one or two light ones.
pub(super) fn wide(seed: u64) -> Table {
    let mut dice = Dice::new(seed);
    let (cpus, lights, sleepers) = (dice.number(5..=16), dice.number(1..=3), dice.number(1..=3));
    let mut threads =
        vec![toml! { name = "hog" count = (cpus - dice.number(0..=2)) steps = ["run forever"] }];
    for index in 0..lights + sleepers {
        let run = format!("run {}", micros(dice.spread(400, 30_000)));
        let steps = match dice.number(1..=5) {
            _ if index < lights => vec!["run forever".into()],
            1 => vec![run, format!("sleep {}", micros(dice.spread(20, 2000)))],
            2 => vec![run, "yield".into()],
            3 => vec!["lock m".into(), run, "unlock m".into()],
            _ => bursts(&mut dice),
        };
        let mut thread =
            toml! { name = (format!("t{index}")) count = (dice.pick(&[1, 1, 2, 3])) steps = steps };
        if index >= lights && dice.one_in(4) {
            thread.extend(toml! { class = "rr" });
        } else if !dice.one_in(3) {
            thread.extend(toml! { weight = (dice.spread(10, 20_000)) });
        }
        if !dice.one_in(4) {
            let first = dice.number(0..=cpus - 1);
            thread
                .extend(toml! { cpus = (format!("{first}-{}", (first + dice.number(0..=2)).min(cpus - 1))) });
        }
        if dice.one_in(3) {
            thread.extend(toml! { group = "group" });
        }
        threads.push(thread);
    }
    let mut scenario = scenario(seed, cpus, threads);
    scenario.extend(toml! { group = [{ name = "group", shares = (dice.spread(16, 20_000)) }] });
    scenario
}

fn bursts(dice: &mut Dice) -> Vec<String> {
    let step = |step| {
        let time = dice.spread(200, 30_000);
        if dice.one_in(2) {
            format!("{step} {}", micros(time))
        } else {
            format!("{step} {}..{}", micros(time / 2), micros(time * 2))
        }
    };
    ["run", "sleep"].map(step).to_vec()
}

fn scenario(seed: u64, cpus: u32, threads: Vec<Table>) -> Table {
    toml! {
        duration = "5s"
        until = "duration"
        seed = (seed as i64)
        thread = threads
        [host]
        topology = cpus
    }
}
