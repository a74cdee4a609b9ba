//! The CPUs of a host or a guest: their topology, and the numbers that users know them by.
//!
//! A kernel numbers its CPUs from 0 without gaps. Real machines do not, so lists are read, and reports
//! written, in the machine's own numbers.

use std::cell::Cell;
use std::sync::OnceLock;

use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{CpuId, CpuSet, Position, Speed, Topology};

use super::fields::Fields;
use super::tree::{Node, Value};
use super::{limits, values};

static AUTO: OnceLock<fn() -> Machine> = OnceLock::new();

/// The CPUs of a host or a guest.
pub struct Machine {
    pub topology: Topology,
    /// The user's number for each CPU, in ascending order.
    pub numbers: Vec<u32>,
    /// How many CPUs its lists have named so far.
    pub listed: Cell<usize>,
}

impl Machine {
    /// Says how to find the machine that `topology = "auto"` means. A program that has one does so once.
    pub fn set_auto(find: fn() -> Self) {
        _ = AUTO.set(find);
    }

    /// `count` cores in one socket.
    pub fn flat(count: usize) -> Result<Self> {
        Self::regular([1, count, 1])
    }

    fn regular(shape: [usize; 3]) -> Result<Self> {
        let count = shape.into_iter().fold(1, usize::saturating_mul);
        if count == 0 {
            return Err(Error::input("a machine needs at least one CPU"));
        }
        limits::check(count, limits::CPUS, "CPUs")?;
        let [sockets, cores, threads] = shape.map(|count| count as u16);
        Ok(Self {
            topology: Topology::regular(sockets, cores, threads),
            numbers: (0..count as u32).collect(),
            listed: Cell::new(0),
        })
    }

    /// The `[host]` table.
    pub(crate) fn host(node: Option<&Node>) -> Result<Self> {
        let table = Fields::new(node, "[host]", &["topology", "speeds", "smt_speed"])?;
        let mut machine = table.get("topology").map_or(Self::flat(1), Self::read)?;
        machine.topology.set_smt_speed(table.read("smt_speed", speed(1.0))?.unwrap_or(Speed::ONE));
        let help = |error: Error| error.help("write speeds = { \"4-7\" = 0.6 }");
        let entries = table.get("speeds").map_or(Ok(&[][..]), Node::entries).map_err(help)?;
        // What the command line sets comes last, and wins.
        let mut given = vec![None; machine.numbers.len()];
        for entry in entries.iter().filter(|entry| entry.is_set()) {
            let (speed, is_in_file) = (entry.node.parse(speed(100.0))?, entry.node.place.is_in_file());
            for cpu in machine.list(&entry.key).map_err(|error| error.at(&entry.place))? {
                if given[cpu.index()].replace(is_in_file) == Some(is_in_file) {
                    return Err(entry
                        .node
                        .error(format!("CPU {} has two speeds", machine.numbers[cpu.index()])));
                }
                machine.topology.set_speed(cpu, speed);
            }
        }
        Ok(machine)
    }

    /// The value of a `topology` key: a count, a shape, `auto`, or a table that lists each part.
    pub(crate) fn read(node: &Node) -> Result<Self> {
        if let Value::Table(_) = node.value {
            return Self::explicit(node);
        }
        node.parse(|text| {
            if text.trim().eq_ignore_ascii_case("auto") {
                let find = AUTO
                    .get()
                    .ok_or_else(|| Error::input("`auto` needs a machine to copy, and there is none"))?;
                return Ok(find());
            }
            let parts = text.split(['x', 'X', '×', '*']).map(|part| values::count(part.trim()).ok());
            match parts.collect::<Option<Vec<usize>>>().as_deref() {
                Some(&[count]) => Self::flat(count),
                Some(&[sockets, cores, threads]) => Self::regular([sockets, cores, threads]),
                _ => Err(Error::input(format!("`{text}` is not a topology"))
                    .help("write sockets x cores x threads, as in \"2x4x2\", a number of CPUs, or \"auto\"")),
            }
        })
    }

    fn explicit(node: &Node) -> Result<Self> {
        let table = Fields::new(node, "a topology", &["cpus", "cores", "caches", "sockets", "nodes"])?;
        let mut numbers = table.require("cpus")?.parse(|text| list(text, None))?;
        numbers.sort_unstable();
        let mut machine = Self::flat(numbers.len()).map_err(|error| table.locate("cpus", error))?;
        machine.numbers = numbers;

        let count = machine.numbers.len();
        let cores = machine.parts(&table, "cores")?.unwrap_or_else(|| (0..count as u16).collect());
        let sockets = machine.parts(&table, "sockets")?.unwrap_or_else(|| vec![0; count]);
        let caches = machine.parts(&table, "caches")?.unwrap_or_else(|| sockets.clone());
        let nodes = machine.parts(&table, "nodes")?.unwrap_or_else(|| sockets.clone());
        for (key, outer) in [("sockets", &sockets), ("caches", &caches), ("nodes", &nodes)] {
            let mut first_of_core = vec![None; count];
            for cpu in 0..count {
                let first = *first_of_core[usize::from(cores[cpu])].get_or_insert(cpu);
                if outer[first] != outer[cpu] {
                    let (a, b) = (machine.numbers[first], machine.numbers[cpu]);
                    return Err(table
                        .error(key, format!("CPUs {a} and {b} share a core, but are in different `{key}`")));
                }
            }
        }
        let position = |cpu: usize| Position::new(cores[cpu], caches[cpu], sockets[cpu], nodes[cpu]);
        machine.topology = Topology::new((0..count).map(position).collect());
        Ok(machine)
    }

    /// For each CPU, which list of `key` holds it. A CPU that `cores` leaves out is a core by itself.
    fn parts(&self, table: &Fields<'_>, key: &str) -> Result<Option<Vec<u16>>> {
        let Some(lists) = table.get(key).map(Node::items) else { return Ok(None) };
        let mut parts = vec![None; self.numbers.len()];
        for (part, node) in lists.iter().enumerate() {
            for cpu in node.parse(|text| self.list(text))? {
                if parts[cpu.index()].replace(part as u16).is_some() {
                    return Err(node.error(format!("CPU {} is in two `{key}`", self.numbers[cpu.index()])));
                }
            }
        }
        match parts.iter().position(Option::is_none) {
            Some(cpu) if key != "cores" => {
                Err(table.error(key, format!("CPU {} is in none of the `{key}`", self.numbers[cpu])))
            }
            _ => {
                let mut unused = lists.len() as u16..;
                Ok(parts.into_iter().map(|part| part.or_else(|| unused.next())).collect())
            }
        }
    }

    /// The CPUs of a list such as `0-3,^2,8`, in the order written. There is at least one.
    pub fn list(&self, text: &str) -> Result<Vec<CpuId>> {
        let index = |number| self.numbers.binary_search(&number).ok().map(CpuId::from_index);
        Ok(counted_list(text, Some(&self.numbers), &self.listed)?.into_iter().filter_map(index).collect())
    }

    /// The CPUs of a list, or of an array of lists.
    pub fn set(&self, node: &Node) -> Result<CpuSet> {
        let lists = node.items().iter().map(Node::text).collect::<Result<Vec<_>>>()?;
        self.list(&lists.join(",")).map(CpuSet::from_iter).map_err(|error| error.at(&node.place))
    }
}

/// A speed of at least a hundredth, and at `most` this.
fn speed(most: f64) -> impl Fn(&str) -> Result<Speed> {
    move |text| match text.parse::<f64>() {
        Ok(speed) if (0.01..=most).contains(&speed) => {
            Ok(Speed((speed * f64::from(Speed::ONE.0)).round() as u32))
        }
        _ => {
            Err(Error::input(format!("`{text}` is not a speed from 0.01 to {most}"))
                .help("a usual CPU has 1"))
        }
    }
}

/// The numbers in a CPU list, which must be among those `present`. A range may span gaps between them.
pub fn list(text: &str, present: Option<&[u32]>) -> Result<Vec<u32>> {
    counted_list(text, present, &Cell::new(0))
}

/// Likewise, adding to the count of CPUs that were `listed`.
fn counted_list(text: &str, present: Option<&[u32]>, listed: &Cell<usize>) -> Result<Vec<u32>> {
    let missing = |number: u32, present: &[u32]| {
        let present: CpuSet = present.iter().map(|&number| CpuId(number as u16)).collect();
        Error::input(format!("there is no CPU {number}")).help(format!("the CPUs here are {present}"))
    };
    let parts: Vec<&str> = text.split(',').map(str::trim).filter(|part| !part.is_empty()).collect();
    limits::check(parts.len(), limits::CPUS, "parts of a CPU list")?;
    let (mut chosen, mut left_out, mut numbers) = (CpuSet::default(), CpuSet::default(), Vec::new());
    for part in parts {
        let (excluded, range) = part.strip_prefix('^').map_or((false, part), |range| (true, range));
        let (first, last, stride) = match present {
            Some(&[.., last]) if range.eq_ignore_ascii_case("all") => (0, last, 1),
            _ => parse_range(range).ok_or_else(|| {
                Error::input(format!("`{text}` is not a list of CPUs"))
                    .help("write one such as \"0-3,8\" or \"0-7,^2\"")
            })?,
        };
        let is_present = |number: &u32| present.is_none_or(|present| present.binary_search(number).is_ok());
        match present {
            Some(all) if all.last() < Some(&last) || first == last && !is_present(&last) => {
                return Err(missing(last, all));
            }
            _ if last > limits::CPU_NUMBER => {
                return Err(Error::input(format!(
                    "CPU number {last} is over the limit of {}",
                    limits::CPU_NUMBER
                )));
            }
            None => limits::check((last - first) as usize / stride + 1, limits::CPUS, "CPUs")?,
            _ => {}
        }
        listed.set(listed.get() + (last - first) as usize / stride + 1);
        limits::check(listed.get(), limits::LISTED_CPUS, "CPUs named in lists")?;
        for number in (first..=last).step_by(stride).filter(is_present) {
            let member = CpuId(number as u16);
            if excluded {
                left_out.insert(member);
            } else if !chosen.contains(member) {
                chosen.insert(member);
                numbers.push(number);
            }
        }
    }
    numbers.retain(|&number| !left_out.contains(CpuId(number as u16)));
    if numbers.is_empty() {
        return Err(Error::input(format!("`{text}` leaves no CPU")));
    }
    Ok(numbers)
}

/// `N`, `FIRST-LAST` or `FIRST-LAST:STRIDE`.
fn parse_range(text: &str) -> Option<(u32, u32, usize)> {
    let (range, stride) = text.split_once(':').unwrap_or((text, "1"));
    let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
    let number = |text: &str| values::integer(0..=u32::MAX)(text.trim()).ok();
    let (first, last, stride) = (number(first)?, number(last)?, number(stride)? as usize);
    (first <= last && stride > 0).then_some((first, last, stride))
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::Distance;

    use super::*;
    use lagvisor_base::place::Place;

    fn machine(text: &str) -> Result<Machine> {
        Machine::read(&Node::parse_option(text, Place::Named("test".into()))?)
    }

    #[test]
    fn a_list_keeps_its_order_and_its_exclusions_win() {
        let cpus = |text| list(text, Some(&[0, 1, 2, 3, 8, 9])).ok();
        assert_eq!(cpus("^2, 0-3"), Some(vec![0, 1, 3]));
        assert_eq!(cpus("9,2-8"), Some(vec![9, 2, 3, 8]));
        assert_eq!(cpus("0-9:2"), Some(vec![0, 2, 8]));
        assert_eq!(cpus("all,^1-8"), Some(vec![0, 9]));
        for wrong in ["5", "0-10", "3-1", "0,^0", "", "0-4000000000", "one"] {
            assert_eq!(cpus(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn an_explicit_topology_may_be_sparse_and_uneven() {
        let text = r#"{ cpus = "0-2,8,9", cores = ["0,8"], sockets = ["0,1,8", "2,9"], nodes = "all" }"#;
        let machine = machine(text).unwrap();
        let distance = |list| match machine.list(list).unwrap()[..] {
            [a, b] => machine.topology.distance(a, b),
            _ => unreachable!(),
        };
        assert_eq!(machine.list("8").unwrap(), [CpuId(3)]);
        assert_eq!(["0,8", "0,1", "1,9"].map(distance), [Distance::Core, Distance::Cache, Distance::Near]);
    }

    #[test]
    fn an_impossible_topology_is_refused() {
        let cases = [
            (r#"{ cpus = "0-3", sockets = ["0-1", "1-3"] }"#, "CPU 1 is in two"),
            (r#"{ cpus = "0-3", nodes = ["0-2"] }"#, "CPU 3 is in none"),
            (r#"{ cpus = "0-1", cores = ["0-1"], caches = [0, 1] }"#, "share a core"),
            ("2x0x2", "at least one"),
            ("65536x65536x1", "over the limit"),
            ("2x4", "not a topology"),
        ];
        for (text, cause) in cases {
            assert!(machine(text).err().unwrap().to_string().contains(cause), "{text}");
        }
    }
}
