//! One of rt-app's tasks as a `[[thread]]` table: its phases become blocks of steps.

use std::mem;

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::{CpuId, Nanos};

use super::super::draft::{Groups, Pin, Step, Thread, repeated};
use super::super::json::Json;
use super::super::source::At;
use super::events::{self, Events, Shared};
use super::legacy::{self, Resources};
use super::micros;
use super::policy::{self, Scheduling};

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
    groups: &mut Groups,
) -> Result<Task<'a>> {
    let named = object.read("phases", Json::members)?;
    let objects: Vec<(Option<&str>, &Json<'a>)> = match named {
        Some(phases) => phases.iter().map(|(name, phase)| (Some(name.as_str()), phase)).collect(),
        None => vec![(None, object)],
    };
    let default = global.default_policy.filter(|_| object.get("policy").is_none());
    let mut scheduling = default.map_or(Ok(Scheduling::default()), Scheduling::named)?.after(object)?;
    // A thread keeps one class and one group: those of its first phase.
    let first = objects.first().map_or(object, |&(_, phase)| phase);
    let class = scheduling.after(first)?.class_keys();
    if class != scheduling.class_keys() {
        scheduling = scheduling.after(first)?;
    }
    let group = |object: &Json<'_>| {
        Ok(object.read("taskgroup", Json::text)?.filter(|it| !it.is_empty()).map(str::to_owned))
    };
    let path: Option<String> = group(first)?.or(group(object)?);
    let mut thread = thread(names, object, scheduling)?;
    thread.keys.extend(groups.key(path.as_deref().unwrap_or_default(), object.at)?);
    check_keys(object, &["instance", "delay", "phases", "period"], named.is_none())?;
    let passes = if named.is_some() { loops(object, None)? } else { Some(1) };
    let moves = named.is_some() && objects.iter().any(|(_, phase)| phase.get("cpus").is_some());

    let (mut events, mut forks) = (Events::new(shared, names), Vec::new());
    let (mut earlier, mut last) = (Vec::new(), None::<Phase<'a>>);
    for (name, object) in objects {
        if let Some(before) = last.take_if(|before| before.loops.is_some()) {
            earlier.extend(before.into_steps());
        } else if last.is_some() {
            object.at.note("this phase is never reached, because an earlier one loops for ever");
            continue;
        }
        let mut prelude = Vec::new();
        if let Some(name) = name {
            check_keys(object, &[], true)?;
            prelude.push(Step::Note(name.to_owned()));
            prelude.extend(change(object, &mut scheduling)?);
            if scheduling.class_keys() != class {
                object.at.approximate("a thread keeps the policy and real-time priority of its first phase");
            }
            if group(object)?.is_some_and(|own| Some(own) != path) {
                object.at.approximate("a thread keeps the `taskgroup` of its first phase");
            }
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
fn thread<'a>(names: [&str; 2], task: &Json<'a>, scheduling: Scheduling) -> Result<Thread<'a>> {
    let nice = scheduling.nice().filter(|&nice| nice != 0).map(|nice| ("nice", nice.to_string()));
    let times = [
        ("slice", scheduling.slice(task)?),
        ("start", task.read("delay", micros)?.filter(|&it| it > Nanos::ZERO)),
    ];
    let times = times.into_iter().filter_map(|(key, time)| Some((key, format!("\"{}\"", time?))));
    let renamed =
        if names[0] == names[1] { String::new() } else { format!(", where it is called {}", names[0]) };
    Ok(Thread {
        name: names[1].to_owned(),
        comment: format!("From {}{renamed}.", task.at.file()),
        count: task.read("instance", |count| count.integer(0..=i32::MAX as usize))?.unwrap_or(1),
        keys: scheduling.class_keys().into_iter().chain(nice).chain(times).collect(),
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
        zero.at.note("rt-app never leaves a phase with a `loop` of 0, so it loops for ever");
    }
    Ok(loops.filter(|&loops| loops > 0))
}

/// The value of `loop`. Any negative one is for ever.
fn loops(object: &Json<'_>, otherwise: Option<u64>) -> Result<Option<u64>> {
    let loops = object.read("loop", |loops| loops.integer(i32::MIN..=i32::MAX))?;
    Ok(loops.map_or(otherwise, |loops| loops.try_into().ok()))
}

/// The step that sets a phase's nice level, if it names a policy or a priority. Both last beyond the phase.
fn change<'a>(phase: &Json<'_>, scheduling: &mut Scheduling) -> Result<Option<Step<'a>>> {
    *scheduling = scheduling.after(phase)?;
    if let Some(slice) = phase.get("dl-runtime") {
        slice.at.approximate("a thread keeps one slice, so a phase's `dl-runtime` is left out");
    }
    let is_set = phase.get("policy").or(phase.get("priority")).is_some();
    Ok(scheduling.nice().filter(|_| is_set).map(|nice| Step::Plain(format!("nice {nice}"))))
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

/// Notes the keys that rt-app passes over. `own` are those that only this kind of object has.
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
            value.at.note(format!("rt-app does not read `{key}` here, so it is left out"));
        }
    }
    Ok(())
}
