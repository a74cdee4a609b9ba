//! Reads one table of a scenario. A key that the table does not have is refused before anything is read,
//! so that a misspelt key is not reported as a missing one.

use lagvisor_base::error::{Error, Result};

use super::tree::{Node, same_word};
use super::{net, sched};

/// A table whose keys are all known. It may be absent, and then has none.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    node: Option<&'a Node>,
    /// What messages call it.
    title: &'static str,
}

impl<'a> Fields<'a> {
    /// The table `node`, which may have the `known` keys.
    pub fn new(node: impl Into<Option<&'a Node>>, title: &'static str, known: &[&str]) -> Result<Self> {
        let node = node.into();
        let entries = node.map_or(Ok(&[][..]), Node::entries)?;
        for (index, entry) in entries.iter().enumerate() {
            let key = entry.key.as_str();
            if !known.iter().any(|known| same_word(known, key)) {
                let error = Error::input(format!("{title} has no key `{key}`")).at(&entry.place);
                return Err(match home(key) {
                    Some(home) => error.help(format!("`{key}` belongs {}", home.replace("KEY", key))),
                    None => error.suggest(key, known),
                });
            }
            if entries[..index].iter().any(|earlier| same_word(&earlier.key, key)) {
                return Err(Error::input(format!("{title} has `{key}` twice")).at(&entry.place));
            }
        }
        Ok(Self { node, title })
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.node?.get(key)
    }

    /// The value of a `key` that must be there.
    pub fn require(&self, key: &str) -> Result<&'a Node> {
        self.get(key).ok_or_else(|| self.error(key, format!("{} needs `{key}`", self.title)))
    }

    /// The items of the array at `key`; none if it is left out.
    pub fn items(&self, key: &str) -> &'a [Node] {
        self.get(key).map_or(&[], Node::items)
    }

    /// The texts of the array at `key`.
    pub fn texts(&self, key: &str) -> Result<Vec<String>> {
        self.items(key).iter().map(|item| item.text().map(String::from)).collect()
    }

    /// The value of `key`, as `parse` understands it.
    pub fn read<T>(&self, key: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.get(key).map(|node| node.parse(parse)).transpose()
    }

    /// Replaces `value` with that of `key`, if there is one.
    pub fn update<T>(&self, key: &str, value: &mut T, parse: impl FnOnce(&str) -> Result<T>) -> Result<()> {
        if let Some(new) = self.read(key, parse)? {
            *value = new;
        }
        Ok(())
    }

    /// Refuses a table that has both keys.
    pub fn at_most_one(&self, [first, second]: [&str; 2]) -> Result<()> {
        match (self.get(first), self.get(second)) {
            (Some(_), Some(node)) => Err(node.error(format!("give `{first}` or `{second}`, not both"))),
            _ => Ok(()),
        }
    }

    /// An input error at `key`, or at the table if the key is left out.
    pub fn error(&self, key: &str, cause: impl Into<String>) -> Error {
        self.locate(key, Error::input(cause))
    }

    /// Places `error` likewise.
    pub fn locate(&self, key: &str, error: Error) -> Error {
        match self.get(key).or(self.node) {
            Some(node) => error.at(&node.place),
            None => error,
        }
    }
}

/// The table that `key` belongs in, for a user who has put it elsewhere.
fn home(key: &str) -> Option<&'static str> {
    let homes: [(&[&str], _); 8] = [
        (&["duration", "until", "warmup", "seed"], "at the top, above the first table"),
        (&["topology", "speeds", "smt_speed"], "in [host], as host.KEY"),
        (&["shares", "quota", "period"], "in a [[vm]] or a [[group]], as vm.NAME.KEY or group.NAME.KEY"),
        (&["vcpus", "pin", "net"], "in a [[vm]], as vm.NAME.KEY"),
        (&sched::keys(), "in [sched], as sched.KEY"),
        (&net::KEYS, "in a [vm.net], as vm.NAME.net.KEY"),
        (&sched::COSTS.map(|(key, _)| key), "in [costs], as costs.KEY"),
        (
            &["class", "priority", "nice", "weight", "start", "stagger", "setup", "steps", "repeat"],
            "in a [[thread]], as thread.NAME.KEY",
        ),
    ];
    homes.iter().find(|(keys, _)| keys.iter().any(|known| same_word(known, key))).map(|&(_, home)| home)
}
