//! A uperf profile as its own parser understands it: groups of threads, which do transactions of flowops.

use std::collections::BTreeSet;

use lagvisor_base::error::Result;
use lagvisor_scenario::{limits, values};
use lagvisor_sched::Nanos;

use super::super::source::At;
use super::super::xml::Element;
use super::variables::{Setting, Variables, variable_in};

/// The most groups in a profile.
const GROUPS: usize = 1024;

pub struct Group<'a> {
    pub name: Option<String>,
    pub threads: usize,
    /// The parameter that stands for that number.
    pub threads_param: Option<String>,
    pub transactions: Vec<Transaction<'a>>,
}

pub struct Transaction<'a> {
    pub iterations: u64,
    /// With this, `iterations` is 1.
    pub duration: Option<Nanos>,
    /// For each thread, in transactions a second. Only a duration has one.
    pub rate: Option<u64>,
    /// Where `iterations` or `duration` came from.
    pub length: Option<Setting>,
    pub flowops: Vec<Flowop<'a>>,
    pub at: At<'a>,
}

pub struct Flowop<'a> {
    /// Its type, in lower case.
    pub kind: String,
    /// The options that have not been taken yet. A flag's value is empty.
    pub options: Vec<(String, Setting)>,
    pub at: At<'a>,
}

pub fn read<'a>(profile: &Element<'a>, variables: &Variables<'_>) -> Result<Vec<Group<'a>>> {
    let mut unset = (BTreeSet::new(), None);
    find_unset(profile, variables, &mut unset);
    if let (names, Some(at)) = unset {
        let names = Vec::from_iter(names);
        let cause = format!("the profile needs variables that are not set: ${}", names.join(", $"));
        return Err(at
            .error(cause)
            .help(format!("set them as for uperf: {}=... lagvisor ...", names.join("=... "))));
    }
    limits::check(profile.children.len(), GROUPS, "groups").map_err(|error| profile.at.locate(error))?;
    let groups = parts(profile, "group", &["name"]).map(|group| {
        let count = group.attribute("nthreads").or(group.attribute("nprocs")).map(|it| variables.expand(it));
        let threads = count.as_ref().map_or(Ok(1), |count| number(&count.text, group.at))? as usize;
        let threads_param = match count {
            // A group without threads is left out.
            Some(count) if threads == 0 => Some(count.fixed()),
            count => count.and_then(|count| count.param(threads)),
        };
        limits::check(threads, limits::ENDPOINTS / 2, "threads in a group")
            .map_err(|it| group.at.locate(it))?;
        let transactions = parts(group, "transaction", &["name", "nthreads", "nprocs"]);
        let transactions = transactions.map(|it| transaction(it, variables)).collect::<Result<_>>()?;
        let name = group.attribute("name").map(|name| variables.expand(name).fixed());
        Ok(Group { name, threads, threads_param, transactions })
    });
    groups.collect()
}

/// The children of `parent` that are called `name`. Others are noted, as are attributes not `known`.
fn parts<'e, 'a>(
    parent: &'e Element<'a>,
    name: &'static str,
    known: &[&str],
) -> impl Iterator<Item = &'e Element<'a>> + use<'e, 'a> {
    for (key, _) in parent.attributes.iter().filter(|(key, _)| !known.contains(&key.as_str())) {
        parent.at.note(format!("a <{}> has no `{key}` in uperf, so it is left out", parent.name));
    }
    for child in parent.children.iter().filter(|child| child.name != name) {
        child.at.note(format!("a <{}> holds no <{}> in uperf, so it is left out", parent.name, child.name));
    }
    parent.all(name)
}

fn transaction<'a>(element: &Element<'a>, variables: &Variables<'_>) -> Result<Transaction<'a>> {
    let at = element.at;
    let setting = |key| element.attribute(key).map(|text| variables.expand(text));
    let duration = setting("duration").map(|it| time(&it.text, at)).transpose()?;
    let iterations = setting("iterations").map_or(Ok(1), |it| number(&it.text, at))?;
    let rate = setting("rate").map(|it| number(&it.fixed(), at)).transpose()?.filter(|&rate| rate > 0);
    let mut length = setting("duration").or(setting("iterations"));
    if duration.is_some() && iterations != 1 {
        at.note("`iterations` is left out beside a `duration`, as it is by uperf");
    } else if duration.is_none() && rate.is_some() {
        at.note("`rate` is left out without a `duration`, as it is by uperf");
    }
    let flowop = |flowop: &Element<'a>| {
        parts(flowop, "", &["type", "options"]).for_each(drop);
        let kind = variables.expand(flowop.require("type")?).fixed().to_lowercase();
        let options = options(flowop.attribute("options").unwrap_or_default());
        let options = options.into_iter().map(|(key, value)| (key, variables.expand(&value))).collect();
        Ok(Flowop { kind, options, at: flowop.at })
    };
    let mut flowops: Vec<_> =
        parts(element, "flowop", &["iterations", "duration", "rate"]).map(flowop).collect::<Result<_>>()?;
    if duration.is_none() && iterations == 0 {
        flowops.clear();
        length.take().map(Setting::fixed);
    }
    let iterations = if duration.is_some() { 1 } else { iterations.max(1) };
    Ok(Transaction { iterations, duration, rate: duration.and(rate), length, flowops, at })
}

/// The keys and values in a flowop's `options`. A space may come before a unit, or beside `=` or `,`.
fn options(text: &str) -> Vec<(String, String)> {
    let mut options: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        let is_unit = || {
            let amount = format!("1{word}");
            !word.starts_with(|c: char| c.is_ascii_digit())
                && (values::time(&amount).is_ok() || values::size(&amount).is_ok())
        };
        match options.last_mut() {
            Some(last)
                if last.ends_with(['=', ',']) && !word.contains('=')
                    || word.starts_with(['=', ','])
                    || is_unit() =>
            {
                *last += word
            }
            _ => options.push(word.to_owned()),
        }
    }
    let split = |option: &String| {
        let (key, value) = option.split_once('=').unwrap_or((option, ""));
        (key.to_lowercase(), value.to_owned())
    };
    options.iter().map(split).collect()
}

impl Flowop<'_> {
    /// Whether it opens a connection.
    pub fn opens(&self) -> bool {
        ["connect", "accept"].contains(&self.kind.as_str())
    }

    /// Takes an option. The last of several wins.
    pub fn take_setting(&mut self, key: &str) -> Option<Setting> {
        self.options.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    /// The same, for an option that a parameter could not change.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.take_setting(key).map(Setting::fixed)
    }
}

/// Adds the variables under `element` that are not set, and the first place that has one.
fn find_unset<'a>(
    element: &Element<'a>,
    variables: &Variables<'_>,
    unset: &mut (BTreeSet<String>, Option<At<'a>>),
) {
    for (key, value) in &element.attributes {
        let values = if key == "options" { options(value) } else { vec![(key.clone(), value.clone())] };
        for name in values.iter().filter_map(|(_, value)| variable_in(value)) {
            if variables.get(name).is_none() {
                unset.0.insert(name.to_owned());
                unset.1.get_or_insert(element.at);
            }
        }
    }
    element.children.iter().for_each(|child| find_unset(child, variables, unset));
}

/// The number that `text` starts with, and what follows in lower case.
fn split(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let (number, suffix) = text.split_at(text.find(|c| !matches!(c, '0'..='9' | '.')).unwrap_or(text.len()));
    Some((number.parse().ok()?, suffix.trim().to_lowercase()))
}

/// A count or a size. uperf reads only a suffix's first letter, as a power of 1,024, into a C `int`.
pub fn number(text: &str, at: At<'_>) -> Result<u64> {
    let value = split(text).and_then(|(number, suffix)| {
        let power = suffix.chars().next().map_or(Some(0), |first| "bkmg".find(first))?;
        Some(number * 1024f64.powi(power as i32))
    });
    match value {
        Some(value) if value <= i32::MAX.into() => Ok(value as u64),
        Some(_) => Err(at.error(format!("`{text}` is too large for uperf"))),
        None => Err(at.error(format!("`{text}` is not a number")).help("write one such as `64` or `30k`")),
    }
}

/// A time. uperf reads only a suffix's first letter, and takes seconds without one.
pub fn time(text: &str, at: At<'_>) -> Result<Nanos> {
    let nanos = split(text).and_then(|(number, suffix)| {
        let scale = match suffix.chars().next() {
            None | Some('s') => 1e9,
            Some('m') => 1e6,
            Some('u' | 'µ' | 'μ') => 1e3,
            Some('n') => 1.0,
            Some(_) => return None,
        };
        if suffix == "m" || suffix.starts_with("min") {
            at.assume(format!("`{text}` is read as uperf reads it: in milliseconds, not minutes"));
        }
        Some(Nanos((number * scale).round() as u64))
    });
    nanos.filter(|time| (Nanos(1)..=limits::TIME).contains(time)).ok_or_else(|| {
        let usage = "write seconds, or a number and s, ms, us or ns; it must be above 0";
        let error = at.error(format!("`{text}` is not a time that uperf takes"));
        error.help(if text.is_ascii() { usage } else { values::MISREAD })
    })
}
