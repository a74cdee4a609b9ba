//! Random scenarios: any topology, weights, slices, masks, sleepers, locks and VMs. A seed names one.

use fastrand::Rng;
use toml::{Table, Value, toml};

/// A scenario for promises 1 to 4.
pub(super) fn scenario(seed: u64) -> Table {
    let mut dice = Dice::new(seed);
    let (topology, cpus) = dice.topology();
    // Promise 4 speaks of times in which nobody sleeps, so some scenarios are all hogs.
    let busy = dice.one_in(3);
    let duration = if busy { "3s" } else { "200ms" };
    let slice = dice.pick(&["1ms", "3ms", "3ms", "10ms"]);
    let threads: Vec<_> = (0..dice.0.usize(1..=5)).map(|index| dice.thread(index, cpus, busy)).collect();
    let vms: Vec<_> = (0..dice.pick(&[0, 0, 1, 3])).map(|index| dice.vm(index, cpus, busy)).collect();
    toml! {
        duration = duration
        until = "duration"
        seed = (seed as i64)
        thread = threads
        vm = vms
        [host]
        topology = topology
        [sched]
        slice = slice
    }
}

pub(super) struct Dice(pub Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    /// From 20 us to 20 ms, each order of magnitude as likely as the next.
    pub fn time(&mut self) -> String {
        let time = self.pick(&[10, 100, 1000]) * self.0.u32(2..20);
        if self.one_in(2) { format!("{time}us") } else { format!("{}us..{time}us", time / 4) }
    }

    /// Some of `cpus` CPUs, and at least one.
    pub fn mask(&mut self, cpus: u32) -> String {
        let (certain, odds) = (self.0.u32(..cpus), self.pick(&[2, 2, 4, 100]));
        let members = (0..cpus).filter(|&cpu| cpu == certain || self.one_in(odds));
        members.map(|cpu| cpu.to_string()).collect::<Vec<_>>().join(",")
    }

    fn topology(&mut self) -> (Value, u32) {
        let (sockets, cores, threads) =
            (self.pick(&[1, 1, 2]), self.pick(&[1, 2, 3, 4]), self.pick(&[1, 1, 2]));
        if !self.one_in(8) {
            return (format!("{sockets}x{cores}x{threads}").into(), sockets * cores * threads);
        }
        // Seven CPUs that share nothing evenly.
        let uneven = toml! {
            cpus = "0-6"
            cores = ["0-1", "2", "3-5", "6"]
            caches = ["0-2", "3-5", "6"]
            sockets = ["0-5", "6"]
            nodes = ["0-2", "3-6"]
        };
        (uneven.into(), 7)
    }

    fn thread(&mut self, index: usize, cpus: u32, busy: bool) -> Table {
        let (name, count) = (format!("t{index}"), self.0.u32(1..=cpus.div_ceil(2) + 1));
        let steps = if busy || self.one_in(3) { vec!["run forever".into()] } else { self.steps(cpus) };
        let mut thread = toml! { name = name count = count steps = steps };
        if self.one_in(2) {
            thread.insert("nice".into(), self.nice().into());
        }
        if self.one_in(4) {
            thread.insert("slice".into(), self.pick(&["100us", "500us", "5ms", "20ms"]).into());
        }
        if self.one_in(3) {
            thread.insert("cpus".into(), self.mask(cpus).into());
        }
        if self.one_in(4) {
            thread.insert("start".into(), format!("{}ms", self.0.u32(1..100)).into());
        }
        thread
    }

    fn nice(&mut self) -> i32 {
        if self.one_in(4) { self.0.i32(-20..=19) } else { self.0.i32(-5..=5) }
    }

    fn steps(&mut self, cpus: u32) -> Vec<String> {
        let mut steps = Vec::new();
        for _ in 0..self.0.u32(1..=3) {
            steps.push(format!("run {}", self.time()));
            match self.0.u32(..10) {
                0 => steps.push("yield".into()),
                1 => steps.push(format!("nice {}", self.nice())),
                2 => steps.push(format!("cpus {}", self.mask(cpus))),
                3 | 4 => {
                    let lock = self.pick(&["lock m", "spinlock m"]);
                    steps.extend([lock.into(), format!("run {}", self.time()), "unlock m".into()]);
                }
                _ => steps.push(format!("sleep {}", self.time())),
            }
        }
        steps
    }

    fn vm(&mut self, index: usize, cpus: u32, busy: bool) -> Table {
        let (name, vcpus) = (format!("vm{index}"), self.0.u32(1..=4));
        let shares = self.pick(&[128, 1024, 1024, 3072, 8192]);
        let threads: Vec<_> = (0..self.0.usize(1..=2)).map(|index| self.thread(index, vcpus, busy)).collect();
        let mut vm = toml! { name = name vcpus = vcpus shares = shares thread = threads };
        if self.one_in(4) {
            vm.insert("cpus".into(), self.mask(cpus).into());
        }
        if !busy && self.one_in(4) {
            vm.insert("quota".into(), format!("{}ms", self.0.u32(1..30)).into());
            vm.insert("period".into(), "20ms".into());
        }
        vm
    }
}
