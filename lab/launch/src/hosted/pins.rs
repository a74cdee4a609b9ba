//! Which of this machine's CPUs stands for each of a scenario's.
//!
//! Runs keep apart by reserving their CPUs. A reservation is a socket with an abstract name that nothing connects
//! to: Linux gives the name to one process at a time, whoever its user, and frees it when the process ends.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::plural;
use lagvisor_scenario::Machine;
use lagvisor_sched::{CpuId, Distance, Topology};

/// The CPUs of a run, which stay reserved until this is dropped.
pub struct Pins {
    /// Linux's number for each of the scenario's CPUs.
    pub numbers: Vec<u32>,
    _reservations: Vec<UnixListener>,
}

/// Chooses and reserves a CPU of `real` for each of `wanted`. A plan that `serves` has no other platform to go to.
pub fn choose(wanted: &Topology, real: &Machine, serves: bool) -> Result<Pins> {
    let (needed, available) = (wanted.cpu_count(), real.numbers.len());
    if needed > available {
        let cause = format!(
            "the scenario's host has {needed} CPUs, and {} needs a real one for each, but this process may use {}",
            if serves { "`serve`" } else { "KVM" },
            plural(available, "CPU")
        );
        let others = if serves { "" } else { "use --platform sim, or --platform qemu --clock virtual; or " };
        let help = format!("{others}fit the scenario to this machine with --set host.topology=auto");
        return Err(Error::input(cause).help(help));
    }
    let mut reservations = Vec::new();
    let numbers = assign(wanted, real, |number| {
        let name = SocketAddr::from_abstract_name(format!("lagvisor/cpu{number}"));
        match name.and_then(|name| UnixListener::bind_addr(&name)) {
            Ok(socket) => reservations.push(socket),
            Err(error) if error.kind() == ErrorKind::AddrInUse => return false,
            // Where sockets are forbidden, nothing can be learnt of other runs.
            Err(_) => {}
        }
        true
    });
    Ok(Pins { numbers, _reservations: reservations })
}

/// Gives each CPU of `wanted` in turn the best one left, where `reserve` says whether a CPU was free of other runs.
///
/// A free CPU is best. After that, it is the one whose distances to those already chosen are most like the wanted
/// ones: so separate cores get separate cores, while there are any. Another run's CPU counts as a separate core.
fn assign(wanted: &Topology, real: &Machine, mut reserve: impl FnMut(u32) -> bool) -> Vec<u32> {
    if *wanted == real.topology {
        real.numbers.iter().for_each(|&number| _ = reserve(number));
        return real.numbers.clone();
    }
    let (mut chosen, mut taken) = (Vec::<CpuId>::new(), Vec::<CpuId>::new());
    while let Some(cpu) = wanted.cpus().nth(chosen.len()) {
        let cost = |&candidate: &CpuId| {
            let distance = |other| real.topology.distance(candidate, other);
            let ours = wanted
                .cpus()
                .zip(&chosen)
                .map(|(other, &pin)| penalty(wanted.distance(cpu, other), distance(pin)));
            let shared_cores = taken.iter().filter(|&&other| distance(other) == Distance::Core).count();
            (taken.contains(&candidate), ours.sum::<usize>() + shared_cores * WRONG_CORE)
        };
        let left = real.topology.cpus().filter(|candidate| !chosen.contains(candidate));
        let best = left.min_by_key(cost).expect("there are enough CPUs");
        if taken.contains(&best) || reserve(real.numbers[best.index()]) {
            chosen.push(best);
        } else {
            taken.push(best);
        }
    }
    chosen.into_iter().map(|cpu| real.numbers[cpu.index()]).collect()
}

/// Being wrong about a core is worse than any number of other mistakes: its threads slow each other down.
const WRONG_CORE: usize = 1 << 16;

fn penalty(wanted: Distance, real: Distance) -> usize {
    match (wanted, real) {
        _ if wanted == real => 0,
        (Distance::Core, _) | (_, Distance::Core) => WRONG_CORE,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The choice among 2 sockets of 2 cores of 2 threads, numbered from 10, of which other runs have `taken`.
    fn pins(wanted: Topology, taken: &[u32]) -> Vec<u32> {
        let real =
            Machine { topology: Topology::regular(2, 2, 2), numbers: (10..18).collect(), listed: 0.into() };
        assign(&wanted, &real, |number| !taken.contains(&number))
    }

    #[test]
    fn cores_get_cores_and_threads_get_siblings() {
        assert_eq!(pins(Topology::regular(1, 3, 1), &[]), [10, 12, 14]);
        assert_eq!(pins(Topology::regular(2, 1, 2), &[]), [10, 11, 14, 15]);
        assert_eq!(pins(Topology::regular(1, 5, 1), &[]), [10, 12, 14, 16, 11]);
    }

    #[test]
    fn another_run_keeps_its_cores_and_then_its_cpus_while_there_are_others() {
        assert_eq!(pins(Topology::regular(1, 2, 1), &[10, 12]), [14, 16]);
        assert_eq!(pins(Topology::regular(1, 2, 1), &[10, 12, 14, 16]), [11, 13]);
        assert_eq!(pins(Topology::regular(1, 2, 1), &[10, 11, 12, 13, 14, 15, 16]), [17, 14]);
    }
}
