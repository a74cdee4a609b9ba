//! The keys `class` and `priority`. On a `[[vm]]`, each may be an array with an item for each vCPU.

use lagvisor_base::error::Result;
use lagvisor_sched::{Class, Priority};

use super::fields::Fields;
use super::tree::{Node, Value};
use super::values;

/// Makes a class of a priority, which only the real-time ones use.
type Maker = fn(Priority) -> Class;

const CLASSES: [(&str, Maker); 5] = [
    ("normal", |_| Class::Normal),
    ("batch", |_| Class::Batch),
    ("idle", |_| Class::Idle),
    ("fifo", Class::Fifo),
    ("rr", Class::RoundRobin),
];

/// The class that `name` gives, at `priority` or else the lowest.
pub fn read(name: &Node, priority: Option<&Node>) -> Result<Class> {
    let make = name.parse(values::choice("class", &CLASSES))?;
    let at = |number: u8| make(Priority::try_from(number).expect("the number is in range"));
    match priority.filter(|_| at(1).is_real_time()) {
        Some(node) => node.parse(values::integer(1..=99)).map(at),
        None => Ok(at(1)),
    }
}

pub fn is_real_time(name: &Node) -> bool {
    read(name, None).is_ok_and(Class::is_real_time)
}

/// The class of each of the `count` vCPUs of a `[[vm]]`, or the one class of a `[[thread]]`.
pub fn of(table: &Fields<'_>, count: usize) -> Result<Vec<Class>> {
    let item = |key: &str, index: usize| match table.get(key) {
        Some(node @ Node { value: Value::Array(items), .. }) if items.len() != count => Err(node
            .error(format!("`{key}` has {} values, for {count}", items.len()))
            .help("give one value, or on a VM one for each vCPU")),
        Some(Node { value: Value::Array(items), .. }) => Ok(Some(&items[index])),
        node => Ok(node),
    };
    let class = |index| match item("class", index)? {
        Some(name) => read(name, item("priority", index)?),
        None => Ok(Class::Normal),
    };
    let classes: Vec<_> = (0..count).map(class).collect::<Result<_>>()?;
    if table.get("priority").is_some() && !classes.iter().any(|class| class.is_real_time()) {
        let error = table.error("priority", "only the classes `fifo` and `rr` have a priority");
        return Err(error.help("set `class` too, or use `nice`"));
    }
    Ok(classes)
}
