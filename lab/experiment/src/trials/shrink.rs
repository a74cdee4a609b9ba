//! Makes a failing scenario smaller, one cut at a time, for as long as it still fails.
//!
//! It knows TOML and little of scenarios: a cut that makes no sense is refused by their reader, and so
//! does not fail.

use toml::{Table, Value};

/// The most scenarios that are tried.
const TRIES: usize = 600;

/// `fails` says how a scenario fails, if it does. `failure` is what it said of `scenario`.
pub(super) fn shrink(
    mut scenario: Table,
    mut failure: String,
    fails: impl Fn(&Table) -> Option<String>,
) -> (Table, String) {
    // After a cut that worked, those before it are unlikely to, so they are tried again last.
    let (mut next, mut in_vain) = (0, 0);
    for _ in 0..TRIES {
        let mut cuts = smaller_tables(&scenario);
        if in_vain >= cuts.len() {
            break;
        }
        next %= cuts.len();
        let cut = cuts.swap_remove(next);
        match fails(&cut) {
            Some(text) => (scenario, failure, in_vain) = (cut, text, 0),
            None => (next, in_vain) = (next + 1, in_vain + 1),
        }
    }
    (scenario, failure)
}

fn smaller_tables(table: &Table) -> Vec<Table> {
    let mut cuts = Vec::new();
    for (key, value) in table.iter().filter(|(key, _)| !["name", "variant"].contains(&key.as_str())) {
        // Without a duration, it would have a longer one.
        if key != "duration" {
            cuts.push(table.clone().into_iter().filter(|(other, _)| other != key).collect());
        }
        for smaller in smaller_values(key, value) {
            let mut cut = table.clone();
            cut[key] = smaller;
            cuts.push(cut);
        }
    }
    cuts
}

fn smaller_values(key: &str, value: &Value) -> Vec<Value> {
    match (key, value) {
        ("count" | "vcpus" | "topology", &Value::Integer(number @ 2..)) => {
            vec![(number / 2).into(), (number - 1).into()]
        }
        ("topology", Value::String(_) | Value::Table(_)) => [2, 3, 4, 6, 8, 12, 16].map(Value::from).into(),
        ("duration", Value::String(text)) => {
            let half = lagvisor_scenario::values::time(text).ok().map(|time| time.0 / 2_000_000);
            half.filter(|&millis| millis > 0).map(|millis| format!("{millis}ms").into()).into_iter().collect()
        }
        (_, Value::Table(table)) => smaller_tables(table).into_iter().map(Value::from).collect(),
        (_, Value::Array(items)) => {
            let replaced = |index: usize, item: Option<Value>| {
                let (before, after) = (items[..index].iter().cloned(), items[index + 1..].iter().cloned());
                Value::Array(before.chain(item).chain(after).collect())
            };
            let shorter = (0..items.len()).map(|index| replaced(index, None));
            let simpler = items.iter().enumerate().flat_map(|(index, item)| {
                smaller_values("", item).into_iter().map(move |item| replaced(index, Some(item)))
            });
            shorter.chain(simpler).collect()
        }
        _ => Vec::new(),
    }
}
