//! Policies that are scripts. A scenario names one by its path, and the program that has files says how to load it.
//!
//! A script's settings are written into each `[sched]` that uses it. So a resolved scenario, as a trace holds it, can
//! be set up again without the script.

use std::collections::HashMap;
use std::path::Path;
use std::sync::OnceLock;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::Place;
use lagvisor_sched::Rule;

use super::tree::{Entry, Node, Value, same_word};

static LOADER: OnceLock<fn(&str) -> Result<Script>> = OnceLock::new();

/// A script that has been compiled.
#[derive(Clone)]
pub struct Script {
    pub rule: &'static dyn Rule,
    /// The keys of `[sched]` that it sets unless the scenario does, and where it says so.
    pub settings: Vec<(String, String)>,
    pub place: Place,
}

impl Script {
    /// The stack of a thread that runs a script. Values that hold each other are freed by recursion, and this is enough
    /// for as many as a script has memory for. Little of it is ever touched.
    pub const STACK_BYTES: usize = 512 << 20;

    /// Says how to get the script at a path. A program that can do so calls this once.
    pub fn set_loader(load: fn(&str) -> Result<Self>) {
        _ = LOADER.set(load);
    }

    /// The script at `path`.
    pub fn load(path: &str) -> Result<Self> {
        LOADER.get().ok_or_else(|| Error::input("there are no files here to read a script from"))?(path)
    }

    /// Whether a policy's `name` is the path of a script.
    pub fn is_named(name: &str) -> bool {
        Path::new(name).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("rhai"))
    }
}

/// Loads the scripts that the scenario `root` names, and adds their settings. Returns each rule by its path.
pub(super) fn load(root: &mut Node) -> Result<HashMap<String, &'static dyn Rule>> {
    let mut rules = HashMap::new();
    rules.extend(load_one(root)?);
    for vm in root.get_mut("vm").map_or(&mut [][..], Node::items_mut) {
        rules.extend(load_one(vm)?);
    }
    Ok(rules)
}

fn load_one(owner: &mut Node) -> Result<Option<(String, &'static dyn Rule)>> {
    let Some(table) = owner.get_mut("sched") else { return Ok(None) };
    let Some(policy) = table.get_mut("policy") else { return Ok(None) };
    let Some(mut path) = policy.text().ok().filter(|name| Script::is_named(name)).map(String::from) else {
        return Ok(None);
    };
    if let Place::File(file, _) = &policy.place {
        path = Path::new(&file.name).with_file_name(path).to_string_lossy().into_owned();
    }
    let Script { rule, settings, place } = Script::load(&path).map_err(|it| it.at(&policy.place))?;
    policy.value = Value::Text(path.clone());

    let Value::Table(entries) = &mut table.value else { return Ok(None) };
    for (key, text) in settings {
        if !entries.iter().any(|entry| entry.is_set() && same_word(&entry.key, &key)) {
            entries.retain(|entry| !same_word(&entry.key, &key));
            entries.push(Entry {
                key,
                place: place.clone(),
                node: Node::parse_option(&text, place.clone())?,
            });
        }
    }
    Ok(Some((path, rule)))
}
