//! Random threads for one kernel. They use every step but `call`, and cannot deadlock.
//!
//! Mutexes are taken in the order of their names. A thread holds none while it waits for another thread in any
//! other way, and it does that in one way at most, for threads that never end.

use toml::{Table, Value, toml};

use super::dice::{Dice, micros};

/// How fast the threads of a scenario go round.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// The time that a step takes, in microseconds, within a factor of four either way.
    pub step: u32,
    /// The shortest slice, in microseconds.
    pub shortest_slice: u32,
    /// One table of threads in this many does more than run; none if it is zero.
    pub sleeper_odds: u32,
}

impl Pace {
    /// Half of the scenarios have nothing fast in them, so that they last long enough to show an unfair share.
    pub fn draw(dice: &mut Dice) -> Self {
        let (shortest_step, shortest_slice) = dice.pick(&[(20, 10), (1000, 2000)]);
        let step = dice.spread(shortest_step, 60_000);
        Self { step, shortest_slice, sleeper_odds: dice.pick(&[0, 1, 2, 2, 3]) }
    }

    /// A slice of up to 100 ms, in microseconds.
    pub fn slice(self, dice: &mut Dice) -> u32 {
        dice.spread(self.shortest_slice, 100_000)
    }
}

/// Draws the tables of one kernel, and estimates what simulating them costs.
pub(super) struct Threads<'a> {
    dice: &'a mut Dice,
    pace: Pace,
    cpus: u32,
    /// The kernel's slice, in microseconds.
    slice: u32,
    /// One table in this many has a mask.
    mask_odds: u32,
    pub tables: Vec<Table>,
    /// About how many steps and turns they take in a second.
    pub events_per_second: f64,
}

impl<'a> Threads<'a> {
    pub fn draw(dice: &'a mut Dice, pace: Pace, cpus: u32, slice: u32, kinds: u32) -> Self {
        let mask_odds = dice.pick(&[1, 2, 4, 100]);
        let mut threads =
            Self { dice, pace, cpus, slice, mask_odds, tables: Vec::new(), events_per_second: 0.0 };
        (0..kinds).for_each(|_| threads.add_kind());
        threads
    }

    /// Adds one table, or two that wait for each other.
    fn add_kind(&mut self) {
        let count = if self.dice.one_in(2) {
            self.dice.spread(1, self.cpus)
        } else {
            self.dice.number(1..=self.cpus + 2)
        };
        let id = self.tables.len();
        if self.pace.sleeper_odds == 0 || !self.dice.one_in(self.pace.sleeper_odds) {
            self.add(count, vec!["run forever".into()]);
            return;
        }
        let mut steps = self.steps();
        let wait = self.dice.pick(&["wait", "wait", "spin"]);
        match self.dice.number(0..=11) {
            0 | 1 => steps.push(format!("barrier b{}", self.dice.number(0..=1)).into()),
            2 => {
                let server = vec![
                    format!("wait ask{id}-{{i}}").into(),
                    self.run(),
                    format!("post reply{id}-{{i}}").into(),
                ];
                self.add(count, server);
                steps
                    .extend([format!("post ask{id}-{{i}}").into(), format!("{wait} reply{id}-{{i}}").into()]);
            }
            3 => {
                let producer = vec![self.sleep(), format!("post work{id} {count}").into()];
                self.add(1, producer);
                steps.push(format!("{wait} work{id}").into());
            }
            4 => {
                let signal = self.dice.pick(&["signal", "broadcast"]);
                let signaller = vec![self.sleep(), format!("{signal} c{id}").into()];
                self.add(1, signaller);
                steps.extend(["lock m1".into(), format!("await c{id} m1").into(), "unlock m1".into()]);
            }
            5 => {
                let repeat = self.dice.spread(1, 200);
                self.add(count, steps).insert("repeat".into(), repeat.into());
                return;
            }
            // These never sleep, unless they do so with the lock held.
            6 | 7 => steps = self.critical_section(1, "spinlock"),
            _ => {}
        }
        self.add(count, steps);
    }

    /// Adds a table with these steps, and any weight, slice, mask and start.
    pub fn add(&mut self, count: u32, steps: Vec<Value>) -> &mut Table {
        let (name, only_runs) = (format!("t{}", self.tables.len()), steps == ["run forever".into()]);
        let mut table = toml! { name = name count = count steps = steps };
        let mut set = |key: &str, value: Value| table.insert(key.into(), value);
        match self.dice.number(0..=5) {
            0 | 1 => set("nice", self.dice.nice().into()),
            2 => set("weight", self.dice.weight().into()),
            _ => None,
        };
        let mut slice = self.slice;
        if self.dice.one_in(4) {
            slice = self.pace.slice(self.dice);
            set("slice", micros(slice).into());
        }
        if self.dice.one_in(self.mask_odds) {
            set("cpus", self.dice.mask(self.cpus).into());
        }
        for key in ["start", "stagger"] {
            if self.dice.one_in(6) {
                set(key, micros(self.dice.spread(1, 16 * self.pace.step)).into());
            }
        }
        if self.dice.one_in(12) {
            set("setup", vec![self.run()].into());
        }
        let turn = if only_runs { slice } else { slice.min(self.pace.step) };
        self.events_per_second += f64::from(count.min(self.cpus)) * 1e6 / f64::from(turn);
        self.tables.push_mut(table)
    }

    /// Steps that wait for nothing but time and mutexes.
    fn steps(&mut self) -> Vec<Value> {
        let mut steps = Vec::new();
        for _ in 0..self.dice.number(1..=2) {
            if self.dice.one_in(3) {
                let (mutex, lock) = (self.dice.number(0..=1), self.dice.pick(&["lock", "spinlock"]));
                steps.extend(self.critical_section(mutex, lock));
            } else {
                steps.extend([self.run(), self.other_step()]);
            }
        }
        if self.dice.one_in(8) {
            let (inner, mut block) = (vec![self.run(), self.other_step()], Table::new());
            if self.dice.one_in(2) {
                block.insert("repeat".into(), self.dice.spread(1, 50).into());
            } else {
                block.insert("for".into(), micros(self.dice.spread(1, 50) * self.pace.step).into());
            }
            block.insert("steps".into(), inner.into());
            steps.push(block.into());
        }
        steps
    }

    fn critical_section(&mut self, mutex: u32, lock: &str) -> Vec<Value> {
        let mut steps = vec![format!("{lock} m{mutex}").into(), self.run()];
        match self.dice.number(0..=7) {
            0 if mutex == 0 => steps.extend(self.critical_section(1, lock)),
            1 => steps.push(self.other_step()),
            _ => {}
        }
        steps.push(format!("unlock m{mutex}").into());
        steps
    }

    fn other_step(&mut self) -> Value {
        match self.dice.number(0..=15) {
            0 | 1 => "yield".into(),
            2 => format!("nice {}", self.dice.nice()).into(),
            3 => format!("weight {}", self.dice.weight()).into(),
            4 => format!("cpus {}", self.dice.mask(self.cpus)).into(),
            5 => format!("busy {}", self.time()).into(),
            6 => format!("sleep {}", micros(self.dice.spread(1, 100))).into(),
            _ => self.sleep(),
        }
    }

    fn run(&mut self) -> Value {
        format!("run {}", self.time()).into()
    }

    pub fn sleep(&mut self) -> Value {
        match self.dice.number(0..=5) {
            0 => format!("every {}", self.time()).into(),
            1 => {
                let (period, options) = (self.period(), self.dice.pick(&["", " absolute", " shared"]));
                format!("timer {}{options}", micros(period)).into()
            }
            _ => format!("sleep {}", self.time()).into(),
        }
    }

    fn period(&mut self) -> u32 {
        self.dice.spread(self.pace.step / 4, self.pace.step * 4)
    }

    /// A time, or a range of times.
    fn time(&mut self) -> String {
        let time = self.period();
        if self.dice.one_in(2) { micros(time) } else { format!("{}..{}", micros(time / 2), micros(time * 2)) }
    }
}
