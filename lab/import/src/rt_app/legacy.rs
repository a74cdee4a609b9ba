//! rt-app's grammar from before it had events: `exec` in each `period`, of which some is spent on the
//! resources in `lock_order`.

use std::collections::HashMap;

use lagvisor_base::error::Result;
use lagvisor_scenario::{limits, values};
use lagvisor_sched::Nanos;

use super::super::draft::Step;
use super::super::json::{Json, Value};
use super::events::Events;
use super::micros;

/// The keys that this reads.
pub const KEYS: [&str; 5] = ["exec", "period", "sleep", "lock_order", "resources"];

/// The members of a `resources` object. The oldest files only count their resources, which are mutexes.
pub type Resources<'j, 'a> = HashMap<&'j str, &'j Json<'a>>;

pub fn resources<'j, 'a>(parent: &'j Json<'a>) -> Result<Resources<'j, 'a>> {
    let Some(Value::Object(members)) = parent.get("resources").map(|it| &it.value) else {
        return Ok(Resources::new());
    };
    let resource = |(name, resource): &'j (String, Json<'a>)| {
        let needs = resource.read("access", Json::items)?.unwrap_or_default();
        limits::check(resource.members()?.len() + needs.len(), limits::NESTING, "parts of a resource")
            .map_err(|error| resource.at.locate(error))?;
        Ok((name.as_str(), resource))
    };
    members.iter().map(resource).collect()
}

/// Adds the steps of one period of `phase`, which runs for `exec`.
pub fn add<'a>(
    phase: &Json<'a>,
    exec: Nanos,
    declared: &Resources<'_, 'a>,
    events: &mut Events<'_, '_, 'a>,
) -> Result<()> {
    let (uses, mut left) = (resources(phase)?, exec);
    for entry in phase.read("lock_order", Json::items)?.unwrap_or_default() {
        let name = entry.text()?;
        let time = uses.get(name).and_then(|it| it.get("duration")).map_or(Ok(Nanos::ZERO), micros)?;
        // A resource is taken after those that it needs `access` to.
        let mut chain = vec![name];
        needs(entry, &uses, &mut chain)?;
        chain.rotate_left(1);
        events.shared.imply(2 * chain.len(), entry.at)?;
        let (mut held, mut word) = (Vec::new(), "run");
        for name in chain {
            let field = |key| declared.get(name).and_then(|it| it.get(key)).map(Json::text).transpose();
            let (kind, target) =
                (field("type")?.unwrap_or("mutex").to_lowercase(), field("target")?.unwrap_or(name));
            if kind == "signal" || kind == "broadcast" || kind == "sync" {
                events.on(if kind == "sync" { "signal" } else { &kind }, &[target]);
            }
            match kind.as_str() {
                "mutex" => {
                    events.on("lock", &[name]);
                    held.push(name);
                }
                "wait" | "sync" => {
                    events.on("await", &Vec::from_iter([target].into_iter().chain(held.last().copied())))
                }
                "sleep" => word = "sleep",
                "run" | "signal" | "broadcast" => {}
                _ => return Err(entry.at.error(format!("rt-app has no type of resource `{kind}`"))),
            }
        }
        events.timed(word, time);
        if word == "run" {
            left -= time;
        }
        held.iter().rev().for_each(|name| events.on("unlock", &[name]));
    }
    events.timed("run", left);
    let sleeps = phase.read("sleep", |it| values::switch(it.text()?).map_err(|error| it.at.locate(error)))?;
    if let Some(period) = phase.read("period", micros)?.filter(|_| sleeps != Some(false)) {
        events.steps.push(Step::Plain(format!("timer {period} absolute")));
    }
    Ok(())
}

/// Adds what `resource` needs access to, and what those need in turn.
fn needs<'j>(resource: &'j Json<'_>, uses: &Resources<'j, '_>, chain: &mut Vec<&'j str>) -> Result<()> {
    let Some(access) = uses.get(resource.text()?).and_then(|it| it.get("access")) else { return Ok(()) };
    for other in access.items()? {
        if !chain.contains(&other.text()?) {
            limits::check(chain.len(), limits::NESTING, "nested resources")
                .map_err(|it| other.at.locate(it))?;
            chain.push(other.text()?);
            needs(other, uses, chain)?;
        }
    }
    Ok(())
}
