//! `topology = "auto"`: the CPUs of the machine that lagvisor runs on, as far as this process may use them.

use std::path::Path;
use std::{fs, thread};

use lagvisor_scenario::{Machine, cpu_list, limits};
use lagvisor_sched::{Position, Topology};

/// The CPUs in the affinity mask. Where there is no Linux to ask, as many cores as can run at once.
pub fn host_cpus() -> Machine {
    of_linux(Path::new("/")).unwrap_or_else(|| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        Machine::flat(count.min(limits::CPUS)).expect("the count is within the limits")
    })
}

/// What the `proc` and `sys` in `root` say. A part that they leave out is taken to be the usual one.
fn of_linux(root: &Path) -> Option<Machine> {
    let status = fs::read_to_string(root.join("proc/self/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let cpus = root.join("sys/devices/system/cpu");
    // The mask may name CPUs that could be plugged in, and are not.
    let online = read_list(&cpus.join("online"));
    let mut numbers = cpu_list(mask, None).ok()?;
    numbers.retain(|number| online.as_ref().is_none_or(|online| online.contains(number)));
    numbers.truncate(limits::CPUS);

    // Linux's own ids of cores and caches repeat from one socket to the next. Their first CPUs do not.
    let position = |&number: &u32| {
        let cpu = cpus.join(format!("cpu{number}"));
        let first = |file: &str| read_list(&cpu.join(file))?.into_iter().min();
        let core = first("topology/thread_siblings_list").unwrap_or(number);
        let socket = first("topology/core_siblings_list").unwrap_or(0);
        let cache = (0..8).rev().find_map(|index| first(&format!("cache/index{index}/shared_cpu_list")));
        [core, cache.unwrap_or(socket), socket, node(&cpu).unwrap_or(0)]
    };
    let mut seen = [const { Vec::new() }; 4];
    let positions = numbers.iter().map(position).map(|parts| {
        let [core, cache, socket, node] = std::array::from_fn(|part| rank(&mut seen[part], parts[part]));
        Position::new(core, cache, socket, node)
    });
    let topology = Topology::new(positions.collect());
    (!numbers.is_empty()).then_some(Machine { topology, numbers, listed: 0.into() })
}

fn read_list(file: &Path) -> Option<Vec<u32>> {
    cpu_list(&fs::read_to_string(file).ok()?, None).ok()
}

/// The NUMA node that a CPU's folder links to.
fn node(cpu: &Path) -> Option<u32> {
    let mut names = fs::read_dir(cpu).ok()?.flatten().map(|entry| entry.file_name());
    names.find_map(|name| name.to_str()?.strip_prefix("node")?.parse().ok())
}

/// The place of `id` among those `seen`, which it joins if it is new.
fn rank(seen: &mut Vec<u32>, id: u32) -> u16 {
    let place = seen.iter().position(|&other| other == id).unwrap_or(seen.len());
    if place == seen.len() {
        seen.push(id);
    }
    place as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mask_picks_from_the_cpus_that_are_online_and_keeps_their_parts() {
        let root = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| {
            let file = root.path().join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text + "\n").unwrap();
        };
        write("proc/self/status", "Name:\tlagvisor\nCpus_allowed_list:\t1-2,4-5,7-63".into());
        write("sys/devices/system/cpu/online", "0-7".into());
        // Two sockets of two cores, whose second threads come last. Each core of the second has its own cache.
        for cpu in 0..8 {
            let write = |name: &str, text| write(&format!("sys/devices/system/cpu/cpu{cpu}/{name}"), text);
            let (core, socket) = (cpu % 4, cpu % 4 / 2);
            let (siblings, package) = (format!("{core},{}", core + 4), ["0-1,4-5", "2-3,6-7"][socket]);
            write("topology/thread_siblings_list", siblings.clone());
            write("topology/core_siblings_list", package.into());
            write("cache/index2/shared_cpu_list", siblings.clone());
            write("cache/index3/shared_cpu_list", if socket == 0 { package.into() } else { siblings });
            write(&format!("node{socket}/cpulist"), package.into());
        }

        let machine = of_linux(root.path()).unwrap();
        assert_eq!(machine.numbers, [1, 2, 4, 5, 7]);
        let expected = [(0, 0, 0), (1, 1, 1), (2, 0, 0), (0, 0, 0), (3, 2, 1)];
        let expected = expected.map(|(core, cache, socket)| Position::new(core, cache, socket, socket));
        assert_eq!(machine.topology, Topology::new(expected.into()));
    }
}
