//! One of rt-app's tasks as a `[[thread]]` table: its phases become blocks of steps.

use std::mem;

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuId, Nanos};

use super::super::draft::{Pin, Step, Thread, repeated};
use super::super::json::Json;
use super::super::source::At;
use super::events::{self, Events, Shared};
use super::legacy::{self, Resources};
use super::micros;
use super::policy::{self, Policy, Priority};

/// What a whole file sets.
pub struct Global<'j, 'a> {
    pub default_policy: Option<&'j Json<'a>>,
    pub resources: Resources<'j, 'a>,
}

pub struct Task<'a> {
    pub thread: Thread<'a>,
    /// The tasks that each of its threads forks, and how often.
    pub forks: Vec<(String, u64, At<'a>)>,
}

/// A task or a phase that has events.
struct Phase<'a> {
    /// What it changes of the thread, and then its events.
    prelude: Vec<Step<'a>>,
    steps: Vec<Step<'a>>,
    /// `None` for ever.
    loops: Option<u64>,
}

/// The task `object`, whose `names` are the file's and the scenario's.
pub fn read<'a>(
    names: [&str; 2],
    object: &Json<'a>,
    global: &Global<'_, 'a>,
    shared: &mut Shared<'_>,
) -> Result<Task<'a>> {
    let policy = object.get("policy").or(global.default_policy).map_or(Ok(Policy::Other), Policy::read)?;
    let mut thread = thread(names, object, policy)?;
    let named = object.read("phases", Json::members)?;
    let objects: Vec<(Option<&str>, &Json<'a>)> = match named {
        Some(phases) => phases.iter().map(|(name, phase)| (Some(name.as_str()), phase)).collect(),
        None => vec![(None, object)],
    };
    check_keys(object, &["instance", "delay", "phases", "period"], named.is_none())?;
    let passes = if named.is_some() { loops(object, None)? } else { Some(1) };
    let moves = named.is_some() && objects.iter().any(|(_, phase)| phase.get("cpus").is_some());

    let (mut events, mut policy, mut forks) = (Events::new(shared, names), policy, Vec::new());
    let (mut earlier, mut last) = (Vec::new(), None::<Phase<'a>>);
    for (name, object) in objects {
        if let Some(before) = last.take_if(|before| before.loops.is_some()) {
            earlier.extend(before.into_steps());
        } else if last.is_some() {
            object.at.warn("this phase is never reached, because an earlier one loops for ever");
            continue;
        }
        let mut prelude = Vec::new();
        if let Some(name) = name {
            check_keys(object, &[], true)?;
            prelude.push(Step::Note(name.to_owned()));
            prelude.extend(
                change(object, &mut policy)?.map(|(word, value)| Step::Plain(format!("{word} {value}"))),
            );
        }
        if moves {
            let pin = cpus(object)?.or(thread.cpus.clone());
            events.shared.imply(pin.as_ref().map_or(1, |pin| pin.cpus.len()), object.at)?;
            prelude.push(Step::Cpus(pin));
        }
        let loops = phase(object, name.is_some(), global, &mut events)?;
        let times = loops.unwrap_or(u64::MAX).saturating_mul(passes.unwrap_or(u64::MAX));
        forks.extend(events.forks.drain(..).map(|(task, at)| (task, times, at)));
        last = Some(Phase { prelude, steps: mem::take(&mut events.steps), loops });
    }
    let last = last.ok_or_else(|| object.at.error("this task has no phases"))?;
    // A report counts passes, so let one pass be one loop of the phase that does all the looping.
    if last.loops.is_none() || earlier.is_empty() {
        earlier.extend(last.prelude.into_iter().filter(|step| !matches!(step, Step::Note(_))));
        (thread.setup, thread.steps) = (earlier, last.steps);
        thread.repeat = last.loops.zip(passes).map(|(loops, passes)| loops * passes);
    } else {
        earlier.extend(last.into_steps());
        (thread.steps, thread.repeat) = (earlier, passes);
    }
    if passes == Some(0) {
        (thread.steps, thread.setup, thread.repeat) =
            (vec![Step::Plain("run 0".into())], Vec::new(), Some(1));
    }
    Ok(Task { thread, forks })
}

impl<'a> Phase<'a> {
    fn into_steps(self) -> impl Iterator<Item = Step<'a>> {
        self.prelude.into_iter().chain(repeated(self.loops.unwrap_or(u64::MAX), self.steps))
    }
}

/// The table, with no steps yet.
fn thread<'a>(names: [&str; 2], task: &Json<'a>, policy: Policy) -> Result<Thread<'a>> {
    let (word, value) = policy.priority(task)?;
    let times = [
        ("slice", policy.slice(task)?),
        ("start", task.read("delay", micros)?.filter(|&it| it > Nanos::ZERO)),
    ];
    let times = times.into_iter().filter_map(|(key, time)| Some((key, format!("\"{}\"", time?))));
    let renamed =
        if names[0] == names[1] { String::new() } else { format!(", where it is called {}", names[0]) };
    Ok(Thread {
        name: names[1].to_owned(),
        comment: format!("From {}{renamed}.", task.at.file()),
        count: task.read("instance", |count| count.integer(0..=i32::MAX as usize))?.unwrap_or(1),
        keys: (value != 0).then(|| (word, value.to_string())).into_iter().chain(times).collect(),
        cpus: cpus(task)?,
        ..Thread::default()
    })
}

/// Adds the events of a phase, or of a task that has none, and returns how often they are done.
fn phase<'a>(
    object: &Json<'a>,
    is_named: bool,
    global: &Global<'_, 'a>,
    events: &mut Events<'_, '_, 'a>,
) -> Result<Option<u64>> {
    let exec = object.read("exec", micros)?;
    if let Some(exec) = exec {
        legacy::add(object, exec, &global.resources, events)?;
    } else {
        let mut found =
            object.members()?.iter().filter_map(|(key, value)| Some((events::kind(key)?, value))).peekable();
        found
            .peek()
            .ok_or_else(|| object.at.error("this has no events").help("add one such as \"run\": 1000"))?;
        found.try_for_each(|(event, value)| events.add(event, value))?;
    }
    if events.steps.is_empty() {
        events.steps.push(Step::Plain("run 0".into()));
    }
    let loops = loops(object, (is_named && exec.is_none()).then_some(1))?;
    if let Some(zero) = object.get("loop").filter(|_| loops == Some(0)) {
        zero.at.warn("rt-app never leaves a phase with a `loop` of 0, so it loops for ever");
    }
    Ok(loops.filter(|&loops| loops > 0))
}

/// The value of `loop`. Any negative one is for ever.
fn loops(object: &Json<'_>, otherwise: Option<u64>) -> Result<Option<u64>> {
    let loops = object.read("loop", |loops| loops.integer(i32::MIN..=i32::MAX))?;
    Ok(loops.map_or(otherwise, |loops| loops.try_into().ok()))
}

/// The priority that a phase sets, if it names a policy or a priority. Both last beyond the phase.
fn change(phase: &Json<'_>, policy: &mut Policy) -> Result<Option<Priority>> {
    let named = phase.read("policy", Policy::read)?;
    *policy = named.unwrap_or(*policy);
    if let Some(slice) = phase.get("dl-runtime") {
        slice.at.warn("a thread keeps one slice, so a phase's `dl-runtime` is left out");
    }
    let priority = policy.priority(phase)?;
    Ok((named.is_some() || phase.get("priority").is_some()).then_some(priority))
}

fn cpus<'a>(object: &Json<'a>) -> Result<Option<Pin<'a>>> {
    let Some(list) = object.get("cpus") else { return Ok(None) };
    let cpus = list
        .items()?
        .iter()
        .map(|cpu| cpu.integer(0..=limits::CPUS - 1).map(CpuId::from_index))
        .collect::<Result<_>>()?;
    Ok(Some(Pin { cpus, at: list.at }))
}

/// Warns of the keys that rt-app passes over. `own` are those that only this kind of object has.
fn check_keys(object: &Json<'_>, own: &[&str], has_events: bool) -> Result<()> {
    let is_legacy = object.get("exec").is_some();
    for (key, value) in object.members()? {
        let is = |known: &[&str]| known.iter().any(|known| known.eq_ignore_ascii_case(key));
        let is_read = match events::kind(key) {
            _ if is_legacy && is(&legacy::KEYS) => true,
            Some(_) => has_events && !is_legacy || !has_events && is(&["runtime"]),
            None => is(own) || is(&policy::KEYS) || is(&["loop", "cpus"]),
        };
        if !is_read {
            value.at.warn(format!("rt-app does not read `{key}` here, so it is left out"));
        }
    }
    Ok(())
}
