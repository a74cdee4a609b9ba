//! A uperf profile as the threads of a client and of a server.
//!
//! All of uperf's threads start each transaction together, so a barrier comes before each. A group's last
//! transaction becomes its `steps`, so that a report's loops are uperf's transactions; the others become its
//! `setup`. A thread that ends closes its connections, so the disconnects after that are not needed.

mod flowops;
mod profile;
mod variables;

use std::collections::{BTreeMap, BTreeSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::Nanos;

use self::flowops::{Flow, NOTHING, initiator};
use self::profile::{Flowop, Group, Transaction};
use self::variables::{Setting, Variables};
use super::Environment;
use super::draft::{Draft, RunTime, Step, Thread, Traffic, repeated};
use super::xml::Element;

const CLIENT: usize = 0;
const SERVER: usize = 1;
/// What the counted transactions of a profile may take, beside its timed ones.
const UNTIMED_LIMIT: Nanos = Nanos::secs(600);

/// The client's steps, and the server's.
type Ends<'a> = [Vec<Step<'a>>; 2];

/// Adds the threads of `profiles`. Their steps name the `vms` of the client and of the server.
pub fn read<'a>(
    profiles: &[Element<'a>],
    environment: Environment<'_>,
    vms: &[String; 2],
    draft: &mut Draft<'a>,
) -> Result<()> {
    let variables = Variables::new(environment);
    // The first reading only finds out which variables can be parameters in all of their places.
    for draft in [&mut Draft::default(), draft] {
        profiles.iter().try_for_each(|profile| add_threads(profile, &variables, vms, draft))?;
        draft.params = variables.params();
    }
    Ok(())
}

fn add_threads<'a>(
    root: &Element<'a>,
    variables: &Variables<'_>,
    vms: &[String; 2],
    draft: &mut Draft<'a>,
) -> Result<()> {
    let mut groups = profile::read(root, variables)?;
    groups.retain(|group| group.threads > 0 && !group.transactions.is_empty());
    let works = |group: &Group<'_>| group.transactions.iter().rposition(|it| !it.only_disconnects());
    let Some(last) = groups.iter().filter_map(works).max() else {
        return Err(root.at.error("this profile has no thread that does anything"));
    };
    groups.iter_mut().for_each(|group| group.transactions.truncate(last + 1));
    let length = length(&groups, last);
    let is_endless = length.as_ref().is_some_and(|length| length.ends_threads);
    draft.lengths.extend(length);

    let has_barriers = groups.iter().map(|group| group.threads).sum::<usize>() > 1
        || groups.iter().any(|group| group.threads_param.is_some());
    let barriers: Vec<_> = (1..=last)
        .filter(|_| has_barriers)
        .map(|index| draft.objects.fresh(&format!("txn{index}")))
        .collect();
    let traffic = Traffic {
        threads: Default::default(),
        window: None,
        sockets: 0,
        ports: 0,
        moves_bytes: false,
        at: root.at,
    };
    let (traffic, mut hosts) = (draft.traffic.get_or_insert(traffic), BTreeSet::new());
    for (index, group) in groups.into_iter().enumerate() {
        let name = draft.tasks.fresh(&group.name.clone().unwrap_or(format!("group{index}")));
        let connections = group.values_of("conn").len();
        traffic.sockets += group.threads * group.sockets(connections);
        let remotes = Vec::from_iter(group.values_of("remotehost")).join(", ");
        let comments = [
            format!("From {}.", root.at.file()),
            format!("The remote side, which does the opposite: {remotes}"),
        ];
        let count = group.threads;
        let mut threads = comments.map(|comment| Thread {
            name: name.clone(),
            comment,
            count,
            count_param: group.threads_param.clone(),
            ..Thread::default()
        });
        let (numbers, open) = (BTreeMap::new(), BTreeMap::new());
        let mut flow = Flow { traffic, vms, hosts: &mut hosts, numbers, has_several: connections > 0, open };
        group.add_steps(&mut threads, &mut flow, &barriers, is_endless)?;
        traffic.threads.iter_mut().zip(threads).for_each(|(end, thread)| end.push(thread));
    }
    Ok(())
}

impl<'a> Group<'a> {
    /// The values that its flowops give the option `key`.
    fn values_of(&self, key: &str) -> BTreeSet<&str> {
        let options = self.flowops().flat_map(|flowop| &flowop.options);
        options.filter(|(name, _)| name == key).map(|(_, value)| value.text.as_str()).collect()
    }

    fn flowops(&self) -> impl Iterator<Item = &Flowop<'a>> {
        self.transactions.iter().flat_map(|transaction| &transaction.flowops)
    }

    /// The most sockets that a thread with so many numbered `connections` has. A closed one lingers.
    fn sockets(&self, connections: usize) -> usize {
        let opens = self.flowops().filter(|flowop| flowop.opens()).count();
        let reconnects = self.flowops().any(|flowop| flowop.kind == "disconnect")
            || self.transactions.last().is_some_and(Transaction::opens);
        (opens << usize::from(reconnects)).min(2 * (connections + 1))
    }

    /// Gives its transactions to the client's and the server's `threads`, with one of `barriers` between each two.
    fn add_steps(
        self,
        threads: &mut [Thread<'a>; 2],
        flow: &mut Flow<'_, 'a>,
        barriers: &[String],
        is_endless: bool,
    ) -> Result<()> {
        let count = self.transactions.len();
        for (index, mut transaction) in self.transactions.into_iter().enumerate() {
            let barrier = index.checked_sub(1).and_then(|index| barriers.get(index));
            let steps = transaction.steps(flow)?;
            let repeat_param = match (transaction.length.take(), transaction.duration) {
                (Some(length), None) if index + 1 == count => length.param(transaction.iterations),
                // The run's duration stands for this one.
                (_, Some(_)) if index + 1 == count && is_endless => None,
                (length, _) => length.map(Setting::fixed).and(None),
            };
            for (thread, body) in threads.iter_mut().zip(steps) {
                thread.repeat_param.clone_from(&repeat_param);
                thread.setup.extend(barrier.map(|name| Step::Plain(format!("barrier {name}"))));
                match (index + 1 == count, transaction.duration) {
                    (true, Some(_)) if is_endless => thread.steps = body,
                    (true, Some(time)) => {
                        (thread.steps, thread.repeat) = (vec![Step::For(time, body)], Some(1))
                    }
                    (true, None) => (thread.steps, thread.repeat) = (body, Some(transaction.iterations)),
                    (false, Some(time)) => thread.setup.push(Step::For(time, body)),
                    (false, None) => thread.setup.extend(repeated(transaction.iterations, body)),
                }
            }
        }
        Ok(())
    }
}

/// How long the run is. Where every group only connects and then goes on for the same time, that time is
/// the run's own, which `--duration` can change. Otherwise the threads keep their times, and end.
fn length<'a>(groups: &[Group<'a>], last: usize) -> Option<RunTime<'a>> {
    let stage = |index| groups.iter().filter_map(move |group| group.transactions.get(index));
    let timed = (0..=last).flat_map(stage).rfind(|it| it.duration.is_some())?;
    let is_brief = |it: &Transaction<'_>| {
        it.duration.is_none() && it.iterations == 1 && it.flowops.iter().all(|it| it.kind != "think")
    };
    let is_even = groups
        .iter()
        .all(|group| group.transactions.get(last).is_some_and(|it| it.duration == timed.duration));
    let total = (0..=last)
        .filter_map(|index| stage(index).filter_map(|it| it.duration).max())
        .fold(Nanos::ZERO, |sum, time| sum + time);
    let ends_threads = is_even && (0..last).flat_map(stage).all(is_brief);
    let time = if ends_threads { total } else { limits::TIME.min(total + UNTIMED_LIMIT) };
    let mut param = None;
    if ends_threads {
        // It is a parameter only if every group's is the same one.
        let params: Vec<_> = stage(last).map(|it| it.length.as_ref()?.param(time)).collect();
        param = params[0].clone().filter(|_| params.iter().all(|other| *other == params[0]));
        if param.is_none() {
            stage(last).filter_map(|it| it.length.clone()).for_each(|length| _ = length.fixed());
        }
    }
    Some(RunTime { time, text: param.unwrap_or(time.to_string()), ends_threads, at: timed.at })
}

impl<'a> Transaction<'a> {
    fn only_disconnects(&self) -> bool {
        self.flowops.iter().all(|flowop| flowop.kind == "disconnect")
    }

    fn opens(&self) -> bool {
        self.flowops.iter().any(Flowop::opens)
    }

    /// The steps of one time through it.
    fn steps(&mut self, flow: &mut Flow<'_, 'a>) -> Result<Ends<'a>> {
        if self.only_disconnects() && !self.flowops.is_empty() {
            (self.iterations, self.duration, self.length) = (1, None, None);
        }
        let repeats = self.duration.is_some() || self.iterations > 1;
        if repeats && self.opens() && self.flowops.iter().all(|flowop| flowop.kind != "disconnect") {
            self.at.note("connections do not pile up here: each new one closes the one before it");
        }
        let leader = self.flowops.iter().find_map(initiator);
        let streams = repeats && self.flowops.iter().filter_map(initiator).all(|end| Some(end) == leader);
        let mut ends = Ends::default();
        // The end that speaks first keeps the rate, and the other follows it.
        for end in [CLIENT, SERVER].into_iter().filter(|&end| leader.is_none_or(|leader| leader == end)) {
            ends[end].extend(self.rate.map(|rate| Step::Plain(format!("timer {}", Nanos::secs(1) / rate))));
        }
        for flowop in self.flowops.drain(..) {
            ends.iter_mut().zip(flow.steps(flowop, streams)?).for_each(|(end, steps)| end.extend(steps));
        }
        ends.iter_mut().filter(|end| end.is_empty()).for_each(|end| end.push(Step::Plain(NOTHING.into())));
        Ok(ends)
    }
}
