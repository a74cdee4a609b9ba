//! A story, as answers to the questions that one asks of a stall.

use lagvisor_abi::Source;
use lagvisor_base::table::fill;
use lagvisor_base::terminal::bold;
use lagvisor_base::text::printable;
use lagvisor_base::units::{count, plural, time};
use lagvisor_sched::{Nanos, Reason, TaskId};

use super::history::Scene;
use super::words::verdict;
use super::{Beginning, End, Names, Story};

/// The most tasks or CPUs that one answer names.
const NAMED: usize = 3;

impl Story {
    /// Who waited, for how long, where and when.
    pub fn headline(&self, names: &dyn Names) -> String {
        let (task, cpu) = (names.task(self.source, self.task), names.cpu(self.source, self.cpu));
        let (length, from, to) =
            (time(self.to - self.from), names.instant(self.from), names.instant(self.to));
        format!("{task} waited {length} for {cpu}, from {from} to {to}")
    }

    /// Each question that can be answered, and its answer. Names are as `names` gives them, unescaped.
    pub fn parts(&self, names: &dyn Names) -> Vec<(&'static str, String)> {
        let parts = [
            self.beginning(names),
            ("Who held the CPU", holders(&self.scene, self.source, names)),
            ("Meanwhile, on the host", self.host(names)),
            self.obstacle(names),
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
        let home = cpu(self.account.first);
        match self.account.beginning {
            Beginning::Woken { by, first, placement, refused } => {
                let who = match by {
                    _ if first => "Nobody: this was its start".into(),
                    Some(by) => task(by),
                    None => "A timer or an interrupt".into(),
                };
                let why = placement.map_or(String::new(), |placement| format!(": {placement}"));
                let passed = refused.map_or(String::new(), |(other, finding)| {
                    format!(" {} was passed over: {finding}.", cpu(other))
                });
                ("Who woke it", format!("{who}. It was queued on {home}{why}.{passed}"))
            }
            Beginning::Displaced { by, reason, standing } => {
                let to = by.map_or(String::new(), |by| format!(" to {}", task(by)));
                let why = reason.map_or(String::new(), |reason| format!(": {reason}"));
                let numbers = standing.map_or(String::new(), |it| format!(" It had {}.", it.summary()));
                ("How it began", format!("It was running, and lost {home}{to}{why}.{numbers}"))
            }
        }
    }

    fn host(&self, names: &dyn Names) -> String {
        match self.below.holders.iter().fold(Nanos::ZERO, |sum, &(_, time)| sum + time) {
            Nanos::ZERO => String::new(),
            stolen => {
                let (vcpu, holders) =
                    (names.cpu(self.source, self.cpu), holders(&self.below, Source::Host, names));
                format!("{vcpu} itself waited {} for a host CPU. {holders}", time(stolen))
            }
        }
    }

    fn obstacle(&self, names: &dyn Names) -> (&'static str, String) {
        let account = &self.account;
        let mut sentences = Vec::new();
        if let Some((preemption, [own, runner])) = account.verdict {
            let name = names.task(self.source, runner.task);
            sentences.push(format!("It had {}; {name} had {}.", own.summary(), runner.summary()));
            sentences.push(format!("The scheduler's verdict: {}.", verdict(preemption)));
        }
        if account.throttled > Nanos::ZERO {
            sentences.push(format!("Its VM was out of quota for {}.", time(account.throttled)));
        }
        if account.lost > 0 {
            let picks = plural(account.lost as usize, "pick");
            sentences.push(match account.ineligible {
                0 => format!("It lost {picks}."),
                all if all == account.lost => format!("It lost {picks}, while its lag was negative."),
                some => format!("It lost {picks}, {} of them while its lag was negative.", count(some)),
            });
        }
        let question = match account.beginning {
            Beginning::Woken { placement: None, .. } | Beginning::Displaced { reason: None, .. } => {
                return ("Why it had to wait", "The trace does not record the scheduler's reasons.".into());
            }
            _ if account.verdict.is_some() => "Why it did not preempt",
            _ => "Why it had to wait",
        };
        (question, sentences.join(" "))
    }

    fn idle(&self, names: &dyn Names) -> String {
        let mask = self.account.mask.as_ref();
        let (usable, barred): (Vec<_>, Vec<_>) =
            self.scene.idle.iter().copied().partition(|&(cpu, _)| mask.is_none_or(|mask| mask.contains(cpu)));
        let listed = list(&usable, |cpu| names.cpu(self.source, cpu), |rest| plural(rest.len(), "more CPU"));
        match (usable.len(), barred.len()) {
            (0, 0) if mask.is_none() => "None of those in the trace.".into(),
            (0, 0) => "None.".into(),
            (0, barred) => format!("None that it may use; {} that it may not.", count(barred as u64)),
            _ if mask.is_none() => format!("{listed}. The trace does not say which it may use."),
            (1, _) => format!("{listed}, which it may use."),
            _ => format!("{listed}, all of which it may use."),
        }
    }

    fn ending(&self, names: &dyn Names) -> String {
        let cpu = names.cpu(self.source, self.cpu);
        let why = self.account.moves.1.map_or(String::new(), |cause| format!(" ({cause})"));
        let moved = match self.account.moves.0 {
            0 => String::new(),
            1 => format!("It was moved to {cpu} at {}{why}. ", names.instant(self.account.arrived)),
            moves => format!("It was moved {} times, last to {cpu}{why}. ", count(moves)),
        };
        match self.end {
            End::Ran(Some(Reason::Arrival)) => format!("{moved}{cpu} came out of idle, and picked it."),
            End::Ran(Some(reason)) => format!("{moved}It ran when {reason}."),
            End::Ran(None) => format!("{moved}It ran."),
            End::StillWaiting => format!("{moved}It was still waiting at the end."),
        }
    }
}

fn holders(scene: &Scene, source: Source, names: &dyn Names) -> String {
    let name = |holder: Option<TaskId>| holder.map_or("nobody".into(), |task| names.task(source, task));
    let others = |rest: &[(_, Nanos)]| {
        let total = rest.iter().fold(Nanos::ZERO, |sum, &(_, time)| sum + time);
        format!("{} for {}", plural(rest.len(), "other"), time(total))
    };
    let known = match scene.holders[..] {
        [] => "The trace does not say.".into(),
        [(None, _)] => "Nobody: it was idle, and had yet to pick.".into(),
        _ => format!("It was held by {}.", list(&scene.holders, name, others)),
    };
    match scene.forgotten {
        Nanos::ZERO => known,
        gap => format!("{known} That leaves out the first {}, which is too many switches ago.", time(gap)),
    }
}

/// `a for 3 ms, b for 2 ms and c for 1 ms`, with what `others` says of those that are too many to name.
fn list<T: Copy>(
    times: &[(T, Nanos)],
    name: impl Fn(T) -> String,
    others: impl Fn(&[(T, Nanos)]) -> String,
) -> String {
    let (named, rest) = times.split_at(if times.len() > NAMED + 1 { NAMED } else { times.len() });
    let mut items: Vec<_> =
        named.iter().map(|&(it, length)| format!("{} for {}", name(it), time(length))).collect();
    items.extend((!rest.is_empty()).then(|| others(rest)));
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::CpuId;

    use super::super::Witness;
    use super::*;

    struct Numbers;

    impl Names for Numbers {
        fn task(&self, _: Source, task: TaskId) -> String {
            format!("t{}", task.0)
        }

        fn cpu(&self, _: Source, cpu: CpuId) -> String {
            format!("c{}", cpu.0)
        }
    }

    const T: [TaskId; 4] = [TaskId(0), TaskId(1), TaskId(2), TaskId(3)];
    const C: [CpuId; 3] = [CpuId(0), CpuId(1), CpuId(2)];

    /// Switches between two tasks that sleep at once, on a CPU of their own, every nanosecond.
    fn churn(witness: &mut Witness<'_>, times: std::ops::Range<u64>) {
        for at in times {
            witness.block(Nanos(at), TaskId(8 + (at as u32 + 1) % 2));
            witness.switch(Nanos(at), C[2], Some(TaskId(8 + at as u32 % 2)));
        }
    }

    fn answers(witness: Witness<'_>, end: u64) -> Vec<String> {
        witness.finish(Nanos(end))[0].parts(&Numbers).into_iter().map(|(_, answer)| answer).collect()
    }

    #[test]
    fn a_wait_is_followed_from_cpu_to_cpu_and_outlasts_the_log() {
        let mut witness = Witness::new();
        witness.found(C[0], Some(T[0]));
        witness.found(C[1], None);
        witness.wake(Nanos(10), C[0], T[1], Some(T[0]));
        witness.switch(Nanos(30), C[1], Some(T[2]));
        witness.migrate(Nanos(50), T[1], C[1]);
        witness.block(Nanos(55), T[0]);
        witness.switch(Nanos(55), C[0], None);
        witness.block(Nanos(60), T[2]);
        witness.switch(Nanos(60), C[1], Some(T[1]));
        churn(&mut witness, 100..500);
        let expected = [
            "t0. It was queued on c0.",
            "It was held by t0 for 40 ns and t2 for 10 ns.",
            "The trace does not record the scheduler's reasons.",
            "c1 for 20 ns and c0 for 5 ns. The trace does not say which it may use.",
            "It was moved to c1 at 0.000 ms. It ran.",
        ];
        assert_eq!(answers(witness, 500), expected);
    }

    #[test]
    fn a_starved_task_has_a_story_which_says_what_it_has_forgotten() {
        let mut witness = Witness::new();
        witness.switch(Nanos(0), C[0], Some(T[3]));
        witness.switch(Nanos(1), C[0], Some(T[0]));
        churn(&mut witness, 2..70);
        let answers = answers(witness, 100);
        assert_eq!(answers[0], "It was running, and lost c0 to t0.");
        assert!(
            answers[1].starts_with("It was held by t0 for 70 ns. That leaves out the first 29 ns"),
            "{answers:?}"
        );
        assert_eq!(answers[4], "It was still waiting at the end.");
    }
}
