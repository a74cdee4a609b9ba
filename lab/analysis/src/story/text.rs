//! A story as text: a headline, and the answers to the usual questions about a long wait.

use lagvisor_abi::Source;
use lagvisor_base::table::fill;
use lagvisor_base::terminal::bold;
use lagvisor_base::text::printable;
use lagvisor_base::units::{count, plural, significant, time};
use lagvisor_sched::{CpuId, Nanos, Reason, TaskId};

use super::history::Occupancy;
use super::words::{passed_over, verdict};
use super::{Beginning, Names, Story};
use crate::tracker::{WaitEnd, Waker, Wakeup};

/// The most tasks or CPUs that one answer names.
const NAMED: usize = 3;

impl Story {
    /// Who waited, for how long, when, and where for most of that.
    pub fn headline(&self, names: &dyn Names) -> String {
        let (task, cpu) =
            (names.task(self.source, self.task), names.cpu(self.source, self.notes.longest_stay.0));
        let (length, from, to) =
            (time(self.to - self.from), names.instant(self.from), names.instant(self.to));
        format!("{task} waited {length} for {cpu}, from {from} to {to}")
    }

    /// Each question that can be answered, and its answer. Names are as `names` gives them, unescaped.
    pub fn parts(&self, names: &dyn Names) -> Vec<(&'static str, String)> {
        let parts = [
            self.beginning(names),
            ("Who held the CPU", holders(&self.kernel, self.source, names)),
            ("Meanwhile, on the host", self.steal(names)),
            self.why_it_waited(names),
            ("Which CPUs were idle", self.idle(names)),
            ("How it ended", self.ending(names)),
        ];
        parts.into_iter().filter(|(_, answer)| !answer.is_empty()).collect()
    }

    /// All of it, for a terminal.
    pub fn text(&self, names: &dyn Names) -> String {
        let place = if self.source == Source::Host { "" } else { " in a guest" };
        let headline = format!("The longest wait{place}: {}", self.headline(names));
        let part =
            |(question, answer): (_, String)| format!("  {}\n{}\n", bold(question), fill(&answer, "    "));
        format!(
            "{}\n\n{}",
            bold(&printable(&headline)),
            self.parts(names).into_iter().map(part).collect::<String>()
        )
    }

    fn beginning(&self, names: &dyn Names) -> (&'static str, String) {
        let (task, cpu) = (|task| names.task(self.source, task), |cpu| names.cpu(self.source, cpu));
        let home = cpu(self.first_cpu);
        match self.notes.beginning {
            Beginning::Woken { wakeup: Wakeup { waker, placement }, refused } => {
                let who = match waker {
                    _ if self.is_start && placement.is_some() => "Nobody: this was its start".into(),
                    Waker::Task(by) => task(by),
                    Waker::TaskOrInterrupt(by) => {
                        format!("{}, or an interrupt that came while it ran", task(by))
                    }
                    Waker::Interrupt => "A timer or an interrupt".into(),
                    Waker::Unknown => "The trace does not say".into(),
                };
                let why = placement.map_or(String::new(), |placement| format!(": {placement}"));
                let passed = refused.map_or(String::new(), |(other, finding)| {
                    format!(
                        " {} was passed over: {}.",
                        cpu(other),
                        passed_over(finding, names.plan(self.source))
                    )
                });
                ("Who woke it", format!("{who}. It was queued on {home}{why}.{passed}"))
            }
            Beginning::Preempted { by, reason, numbers } => {
                let to = by.map_or(String::new(), |by| format!(" to {}", task(by)));
                let why = reason.map_or(String::new(), |reason| format!(": {reason}"));
                let numbers = numbers.map_or(String::new(), |it| format!(" It had {}.", it.summary()));
                ("How it began", format!("It was running, and lost {home}{to}{why}.{numbers}"))
            }
        }
    }

    fn steal(&self, names: &dyn Names) -> String {
        match total(&self.host.holders) {
            Nanos::ZERO => String::new(),
            stolen => {
                let (vcpu, holders) = (
                    names.cpu(self.source, self.notes.longest_stay.0),
                    holders(&self.host, Source::Host, names),
                );
                format!("{vcpu} itself waited {} for a host CPU. {holders}", time(stolen))
            }
        }
    }

    fn why_it_waited(&self, names: &dyn Names) -> (&'static str, String) {
        let notes = &self.notes;
        let mut sentences = Vec::new();
        if let Some((preemption, [own, runner])) = notes.verdict {
            let name = names.task(self.source, runner.task);
            sentences.push(format!("It had {}; {name} had {}.", own.summary(), runner.summary()));
            sentences
                .push(format!("The scheduler's verdict: {}.", verdict(preemption, names.plan(self.source))));
        }
        if notes.throttled > Nanos::ZERO {
            sentences.push(format!("Its VM or group was out of quota for {}.", time(notes.throttled)));
        }
        if notes.lost > 0 {
            let picks = plural(notes.lost as usize, "pick");
            sentences.push(match notes.ineligible {
                0 => format!("It lost {picks}."),
                all if all == notes.lost => format!("It lost {picks}, while its lag was negative."),
                some => format!("It lost {picks}, {} of them while its lag was negative.", count(some)),
            });
        }
        let question = match notes.beginning {
            Beginning::Woken { wakeup: Wakeup { placement: None, .. }, .. }
            | Beginning::Preempted { reason: None, .. } => {
                return ("Why it had to wait", "The trace does not record the scheduler's reasons.".into());
            }
            _ if notes.verdict.is_some() => "Why it did not preempt",
            _ => "Why it had to wait",
        };
        (question, sentences.join(" "))
    }

    fn idle(&self, names: &dyn Names) -> String {
        let mask = self.notes.mask.as_ref();
        let (usable, barred): (Vec<_>, Vec<_>) = self
            .kernel
            .idle
            .iter()
            .copied()
            .partition(|&(cpu, _)| mask.is_none_or(|mask| mask.contains(cpu)));
        let cpu = |cpu| names.cpu(self.source, cpu);
        let listed = match usable.len() {
            0..=NAMED => list(&usable, cpu),
            _ => format!("{}, above all {}", self.mean_idle(&usable), list(&usable[..NAMED], cpu)),
        };
        match (usable.len(), barred.len()) {
            (0, 0) if mask.is_none() => "None of those in the trace.".into(),
            (0, 0) => "None.".into(),
            (0, _) => format!("None that it may use. Of those that it may not, {}.", self.mean_idle(&barred)),
            _ if mask.is_none() => format!("{listed}. The trace does not say which it may use."),
            (1, _) => format!("{listed}, which it may use."),
            _ => format!("{listed}, all of which it may use."),
        }
    }

    /// How many of these CPUs were idle at a time.
    fn mean_idle(&self, idle: &[(CpuId, Nanos)]) -> String {
        let mean = idle.iter().map(|(_, time)| time.0 as f64).sum::<f64>() / self.kernel.waited.0 as f64;
        format!("{} on average", significant(mean, 2))
    }

    fn ending(&self, names: &dyn Names) -> String {
        let cpu = names.cpu(self.source, self.cpu);
        let why = self.notes.moves.1.map_or(String::new(), |cause| format!(" ({cause})"));
        let moved = match self.notes.moves.0 {
            0 => String::new(),
            1 => format!("It was moved to {cpu} at {}{why}. ", names.instant(self.notes.arrived)),
            moves => format!("It was moved {} times, last to {cpu}{why}. ", count(moves)),
        };
        match self.end {
            WaitEnd::Ran(Some(Reason::Arrival)) => format!("{moved}{cpu} came out of idle, and picked it."),
            WaitEnd::Ran(Some(reason)) => format!("{moved}It ran when {reason}."),
            WaitEnd::Ran(None) => format!("{moved}It ran."),
            _ => format!("{moved}It was still waiting at the end."),
        }
    }
}

fn holders(occupancy: &Occupancy, source: Source, names: &dyn Names) -> String {
    let name = |holder: Option<TaskId>| holder.map_or("nobody".into(), |task| names.task(source, task));
    let known = match occupancy.holders[..] {
        [] => "The trace does not say.".into(),
        [(None, _)] => "Nobody: it was idle, and had yet to pick.".into(),
        _ => format!("It was held by {}.", list(&occupancy.holders, name)),
    };
    match occupancy.forgotten {
        Nanos::ZERO => known,
        gap => format!("{known} That leaves out the first {}, which is too many switches ago.", time(gap)),
    }
}

fn total<T>(times: &[(T, Nanos)]) -> Nanos {
    times.iter().fold(Nanos::ZERO, |sum, (_, time)| sum + *time)
}

/// `a for 3 ms, b for 2 ms and c for 1 ms`, with the sum of those that are too many to name.
fn list<T: Copy>(times: &[(T, Nanos)], name: impl Fn(T) -> String) -> String {
    let (named, rest) = times.split_at(if times.len() > NAMED + 1 { NAMED } else { times.len() });
    let mut items: Vec<_> =
        named.iter().map(|&(it, length)| format!("{} for {}", name(it), time(length))).collect();
    if !rest.is_empty() {
        items.push(format!("{} for {}", plural(rest.len(), "other"), time(total(rest))));
    }
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::Block;

    use super::*;
    use crate::Focus;
    use crate::story::StoryFinder;
    use crate::tracker::{CpuState, TaskState, Tracker};

    struct Numbers;

    impl Names for Numbers {
        fn task(&self, _: Source, task: TaskId) -> String {
            format!("t{}", task.0)
        }

        fn cpu(&self, _: Source, cpu: CpuId) -> String {
            format!("c{}", cpu.0)
        }
    }

    const T: [TaskId; 6] = [TaskId(0), TaskId(1), TaskId(2), TaskId(3), TaskId(4), TaskId(5)];
    const C: [CpuId; 3] = [CpuId(0), CpuId(1), CpuId(2)];

    /// Those tasks, and this many CPUs of which nothing is known.
    fn tracker(cpus: usize) -> Tracker {
        let mut tracker = Tracker::default();
        T.iter().for_each(|_| tracker.add_task(TaskState::Asleep));
        (0..cpus).for_each(|_| tracker.add_cpu(Nanos::ZERO, CpuState::Unknown));
        tracker
    }

    /// The task of `cpu`, if it has one, goes to sleep, and `next` runs.
    fn sleep_and_switch(tracker: &mut Tracker, at: u64, cpu: CpuId, next: Option<TaskId>) {
        let prev = tracker.runner(cpu);
        prev.inspect(|&prev| tracker.block(Nanos(at), cpu, prev, Block::Sleep));
        tracker.switch(Nanos(at), cpu, prev, next, None, None);
    }

    /// Switches between two tasks, on a CPU of their own, every nanosecond.
    fn churn(tracker: &mut Tracker, times: std::ops::Range<u64>) {
        times.for_each(|at| sleep_and_switch(tracker, at, C[2], Some(T[4 + at as usize % 2])));
    }

    fn answers(mut tracker: Tracker, end: u64) -> Vec<String> {
        let all = vec![vec![true; 8]];
        let mut finder =
            StoryFinder::new(Focus { tasks: all.clone(), cpus: all, window: Nanos::ZERO..Nanos::MAX });
        tracker.finish(Nanos(end));
        tracker.changes().iter().for_each(|change| finder.follow(Source::Host, change));
        finder.finish()[0].parts(&Numbers).into_iter().map(|(_, answer)| answer).collect()
    }

    #[test]
    fn a_wait_is_followed_from_cpu_to_cpu_and_outlasts_the_log() {
        let mut tracker = tracker(3);
        tracker.find(Nanos(0), C[0], Some(T[0]));
        tracker.find(Nanos(0), C[1], None);
        tracker.wake(Nanos(10), C[0], T[1], Wakeup { waker: Waker::Task(T[0]), placement: None });
        sleep_and_switch(&mut tracker, 30, C[1], Some(T[2]));
        tracker.migrate(Nanos(50), C[1], T[1], None);
        sleep_and_switch(&mut tracker, 55, C[0], None);
        sleep_and_switch(&mut tracker, 60, C[1], Some(T[1]));
        churn(&mut tracker, 100..500);
        let expected = [
            "t0. It was queued on c0.",
            "It was held by t0 for 40 ns and t2 for 10 ns.",
            "The trace does not record the scheduler's reasons.",
            "c1 for 20 ns and c0 for 5 ns. The trace does not say which it may use.",
            "It was moved to c1 at 0.000 ms. It ran.",
        ];
        assert_eq!(answers(tracker, 500), expected);
    }

    #[test]
    fn a_starved_task_has_a_story_which_says_what_it_has_forgotten() {
        let mut tracker = tracker(3);
        tracker.switch(Nanos(0), C[0], None, Some(T[3]), None, None);
        tracker.switch(Nanos(1), C[0], Some(T[3]), Some(T[0]), None, None);
        churn(&mut tracker, 2..70);
        let answers = answers(tracker, 100);
        assert_eq!(answers[0], "It was running, and lost c0 to t0.");
        assert!(
            answers[1].starts_with("It was held by t0 for 70 ns. That leaves out the first 29 ns"),
            "{answers:?}"
        );
        assert_eq!(answers[4], "It was still waiting at the end.");
    }

    #[test]
    fn cpus_that_are_idle_for_a_moment_each_count_for_that_moment() {
        let mut tracker = tracker(6);
        (0..6).for_each(|cpu| tracker.find(Nanos(0), CpuId(cpu), (cpu < 5).then_some(T[cpu as usize])));
        tracker.wake(Nanos(0), C[0], T[5], Wakeup { waker: Waker::Interrupt, placement: None });
        (1..5).for_each(|cpu| sleep_and_switch(&mut tracker, 90, CpuId(cpu), None));
        let idle = &answers(tracker, 100)[3];
        assert!(
            idle.starts_with("1.4 on average, above all c5 for 100 ns, c1 for 10 ns and c2 for 10 ns."),
            "{idle}"
        );
    }
}
