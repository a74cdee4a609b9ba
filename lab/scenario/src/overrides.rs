//! Changes one key of a scenario: what `--set`, `[baseline]` and a variant are made of.

use std::borrow::Cow;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::glob;

use super::ignored::Ignored;
use super::tree::{Entry, Node, Value, same_word};
use super::{classes, limits};
use lagvisor_base::place::Place;

/// The keys of arrays whose tables are addressed by name.
const NAMED: [&str; 5] = ["thread", "vm", "group", "guest_group", "port"];
/// The keys of tables that an override makes if the scenario has none.
const TABLES: [&str; 10] =
    ["linux", "speeds", "params", "host", "sched", "costs", "score", "post", "topology", "net"];
/// Keys that say the same thing in two ways, so that setting one removes the other.
pub const ALTERNATIVES: [[&str; 2]; 2] = [["nice", "weight"], ["cpus", "pin"]];

/// A new value for every key that a path such as `vm.*.net.mtu` matches.
#[derive(Clone, Debug)]
pub struct Override {
    key: String,
    place: Place,
    value: Node,
}

impl Override {
    /// `key` set to `value`, because of `option` on the command line.
    pub fn new(key: &str, value: &str, option: &str) -> Result<Self> {
        let place = Place::Named(option.into());
        Ok(Self { key: key.trim().to_owned(), value: Node::parse_option(value, place.clone())?, place })
    }

    /// The argument of `--set`.
    pub fn parse(argument: &str) -> Result<Self> {
        let option = format!("--set {argument}");
        let no_value =
            || Error::input("this needs a value").at(&option).help("write KEY=VALUE, as in sched.slice=1ms");
        let (key, value) = argument.split_once('=').ok_or_else(no_value)?;
        Self::new(key, value, &option)
    }

    /// The argument of `--seed`.
    pub fn seed(seed: u64) -> Result<Self> {
        Self::new("seed", &seed.to_string(), &format!("--seed {seed}"))
    }

    /// The argument of `--vary`: `KEY=A,B,C` or `KEY=[A, B, C]`. There is at least one.
    pub fn parse_each(argument: &str) -> Result<Vec<Self>> {
        let place = Place::Named(format!("--vary {argument}").into());
        let (key, values) = argument.split_once('=').unwrap_or((argument, ""));
        let values = if values.trim_start().starts_with('[') {
            Node::parse_option(values, place.clone())?.items().to_vec()
        } else {
            let words = values.split(',').filter(|value| !value.trim().is_empty());
            words.map(|value| Node::parse_option(value, place.clone())).collect::<Result<_>>()?
        };
        if values.is_empty() {
            return Err(Error::input("this needs values")
                .at(place)
                .help("write KEY=A,B,C, as in sched.slice=1ms,3ms"));
        }
        Ok(values
            .into_iter()
            .map(|value| Self { key: key.trim().to_owned(), place: place.clone(), value })
            .collect())
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// Its value, for a table's cell.
    pub fn value(&self) -> String {
        self.value.text().map_or_else(|_| serde_json::json!(self.value).to_string(), String::from)
    }

    /// Every key of a table, whether its paths are quoted or nested.
    pub(super) fn from_table(table: &Node) -> Result<Vec<Self>> {
        let mut overrides = Vec::new();
        for Entry { key, place, node } in table.entries()? {
            let is_whole = key.rsplit('.').next().is_some_and(|last| same_word(last, "topology"));
            match &node.value {
                Value::Table(entries) if !entries.is_empty() && !is_whole => {
                    let inside = |inner: Self| Self { key: format!("{key}.{}", inner.key), ..inner };
                    overrides.extend(Self::from_table(node)?.into_iter().map(inside));
                }
                _ => overrides.push(Self { key: key.clone(), place: place.clone(), value: node.clone() }),
            }
            limits::check(overrides.len(), limits::OVERRIDES, "keys to change").map_err(|it| it.at(place))?;
        }
        Ok(overrides)
    }

    /// If it sets a policy that `option` then replaces: any policy, or only a guest's.
    pub(super) fn replaced_by(&self, option: &str, guests_only: bool) -> Option<Ignored> {
        let key = self.key.to_lowercase();
        let is_replaced = key.ends_with("sched.policy") && (!guests_only || key.starts_with("vm."));
        is_replaced.then(|| Ignored::replaced_policy(&self.key, option, self.place.clone()))
    }

    /// Whether the scenario may have fewer tasks afterwards.
    pub(super) fn may_remove_tasks(&self) -> bool {
        [".count", ".net", ".signal"].iter().any(|end| self.key.ends_with(end))
    }

    /// Makes the change. Whether the last part of the key exists is left to the scenario's reader.
    pub(super) fn apply(&self, scenario: &mut Node) -> Result<()> {
        if ["version", "baseline", "variant"].iter().any(|key| same_word(key, &self.key)) {
            let error = Error::input(format!("`{}` cannot be changed", self.key)).at(&self.place);
            return Err(error.help("--policy baseline and --variant NAME apply those tables"));
        }
        self.descend(scenario, &self.key, false).map_err(|error| error.at(&self.place))
    }

    /// Follows `path` from `table`. `is_wildcard` says that a `*` matched the table.
    fn descend(&self, table: &mut Node, path: &str, is_wildcard: bool) -> Result<()> {
        let Some((key, rest)) = path.split_once('.') else { return self.assign(table, path) };
        if let Some(kind) = NAMED.into_iter().find(|kind| same_word(kind, key)) {
            return match table.get(kind) {
                Some(_) => {
                    self.each_named(self.entry(table, kind)?.node.items_mut(), kind, rest, is_wildcard)
                }
                None => Err(self.no_match(&format!("there is no [[{kind}]] here"))),
            };
        }
        if !TABLES.iter().any(|known| same_word(known, key)) {
            let error = self.no_match(&format!("there is no table `{key}`"));
            let has =
                |kind: &&str| table.get(kind).is_some_and(|it| it.items().iter().any(|it| name(it) == key));
            return Err(match NAMED.into_iter().find(has) {
                Some(kind) => {
                    let before = &self.key[..self.key.len() - path.len()];
                    error.help(format!("did you mean `{before}{kind}.{path}`?"))
                }
                None => error.suggest(key, NAMED.iter().chain(&TABLES)),
            });
        }
        if is_wildcard && same_word(key, "net") && table.get(key).is_none() {
            return Err(self.no_match("no such VM has a [vm.net]"));
        }
        let inner = &mut self.entry(table, key)?.node;
        if let Value::Default = inner.value {
            inner.value = Value::Table(Vec::new());
        }
        self.descend(inner, rest, is_wildcard)
    }

    /// Follows `NAME.REST` into each of `tables` whose name matches. It must exist in at least one.
    fn each_named(&self, tables: &mut [Node], kind: &str, path: &str, is_wildcard: bool) -> Result<()> {
        let mut outcome: Option<Result<()>> = None;
        for table in tables.iter_mut() {
            // A name may have dots in it, so try each dot as its end.
            let own = name(table);
            let mut splits = path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]));
            if let Some((pattern, rest)) = splits.find(|(pattern, _)| glob(pattern, &own)) {
                let result = self.descend(table, rest, is_wildcard || pattern.contains('*'));
                outcome = Some(outcome.map_or(result.clone(), |earlier| earlier.or(result)));
            }
        }
        outcome.unwrap_or_else(|| match path.split_once('.') {
            Some((wanted, _)) => Err(self
                .no_match(&format!("no [[{kind}]] is called `{wanted}`"))
                .suggest(wanted, tables.iter().map(name))),
            None => Err(self
                .no_match("it needs a name and a key")
                .help(format!("write {kind}.NAME.KEY, or {kind}.*.KEY"))),
        })
    }

    fn assign(&self, table: &mut Node, key: &str) -> Result<()> {
        for [a, b] in ALTERNATIVES {
            for (_, other) in [(a, b), (b, a)].into_iter().filter(|(one, _)| same_word(one, key)) {
                table.remove(other);
            }
        }
        if same_word(key, "class") && !self.value.items().iter().any(classes::is_real_time) {
            table.remove("priority");
        }
        let mut value = self.value.clone();
        if matches!(&value.value, Value::Text(text) if text == "default") {
            value.value = Value::Default;
        }
        self.entry(table, key)?.node = value;
        Ok(())
    }

    /// The entry of `key` in `table`, which is added if need be.
    fn entry<'a>(&self, table: &'a mut Node, key: &str) -> Result<&'a mut Entry> {
        let Value::Table(entries) = &mut table.value else {
            return Err(self.no_match(&format!("what should hold `{key}` is not a table")));
        };
        let index = entries.iter().position(|entry| same_word(&entry.key, key)).unwrap_or_else(|| {
            let node = Node { value: Value::Default, place: self.place.clone() };
            entries.push(Entry { key: key.to_owned(), place: self.place.clone(), node });
            entries.len() - 1
        });
        Ok(&mut entries[index])
    }

    fn no_match(&self, why: &str) -> Error {
        Error::input(format!("`{}` matches nothing: {why}", self.key))
    }
}

/// What a table of an array is called.
fn name(table: &Node) -> Cow<'_, str> {
    table.get("name").and_then(|name| name.text().ok()).unwrap_or_default()
}
