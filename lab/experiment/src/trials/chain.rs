//! Random scenarios in which the hogs' masks overlap in a chain, so that a burst at one end must move them all.

use toml::{Table, toml};

use super::dice::{Dice, micros};

/// A hog for each pair of adjacent CPUs, a pinned one, and one or two tasks that preempt them in bursts.
pub(super) fn scenario(seed: u64) -> Table {
    let mut dice = Dice::new(seed);
    let cpus = dice.number(3..=8);
    let (anywhere, forever) = (dice.number(0..=cpus - 1), ["run forever"].to_vec());
    let pinned = dice.pick(&[0, cpus - 1, anywhere]).to_string();
    let masks = (1..cpus).map(|cpu| format!("{}-{cpu}", cpu - 1)).chain([pinned]);
    let mut threads = Vec::from_iter(masks.enumerate().map(|(index, mask)| {
        let nice = if dice.one_in(2) { dice.nice() } else { 0 };
        toml! { name = (format!("hog{index}")) cpus = mask nice = nice steps = (forever.clone()) }
    }));

    let steps = ["run", "sleep"].map(|step| {
        let time = dice.spread(200, 30_000);
        if dice.one_in(2) {
            format!("{step} {}", micros(time))
        } else {
            format!("{step} {}..{}", micros(time / 2), micros(time * 2))
        }
    });
    let mut bursts = toml! { name = "burst" count = (dice.number(1..=2)) steps = (steps.to_vec()) };
    bursts.extend(if dice.one_in(2) {
        toml! { class = "rr" }
    } else {
        toml! { weight = 200_000 }
    });
    threads.push(bursts);
    toml! {
        duration = "5s"
        until = "duration"
        seed = (seed as i64)
        thread = threads
        [host]
        topology = cpus
    }
}
