//! Which of this machine's CPUs stands for each of a scenario's.

use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::plural;
use lagvisor_scenario::Machine;
use lagvisor_sched::{CpuId, Distance, Topology};

/// Linux's number for each CPU of `wanted`. Each in turn gets the free CPU of `real` whose distances to those
/// already chosen are most like the wanted ones: so separate cores get separate cores, while there are any.
pub fn choose(wanted: &Topology, real: &Machine) -> Result<Vec<u32>> {
    let (needed, available) = (wanted.cpu_count(), real.numbers.len());
    if needed > available {
        let cause = format!(
            "the scenario's host has {needed} CPUs, and KVM needs a real one for each, but this process may use {}",
            plural(available, "CPU")
        );
        return Err(Error::input(cause).help(
            "use --platform sim, or --platform qemu --clock virtual; or fit the scenario to this machine with \
             --set host.topology=auto",
        ));
    }
    if *wanted == real.topology {
        return Ok(real.numbers.clone());
    }
    let (mut free, mut chosen) = (real.topology.cpus().collect::<Vec<_>>(), Vec::<CpuId>::new());
    for cpu in wanted.cpus() {
        let misfit = |candidate| -> u32 {
            let distances =
                |(other, &pin)| (wanted.distance(cpu, other), real.topology.distance(candidate, pin));
            wanted.cpus().zip(&chosen).map(distances).map(|(wanted, real)| penalty(wanted, real)).sum()
        };
        let best = (0..free.len()).min_by_key(|&index| misfit(free[index])).expect("there are enough CPUs");
        chosen.push(free.remove(best));
    }
    Ok(chosen.into_iter().map(|cpu| real.numbers[cpu.index()]).collect())
}

/// Being wrong about a core is worse than any number of other mistakes: its threads slow each other down.
fn penalty(wanted: Distance, real: Distance) -> u32 {
    match (wanted, real) {
        _ if wanted == real => 0,
        (Distance::Core, _) | (_, Distance::Core) => 1 << 16,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_get_cores_and_threads_get_siblings() {
        let real =
            Machine { topology: Topology::regular(2, 2, 2), numbers: (10..18).collect(), listed: 0.into() };
        let pins = |sockets, cores, threads| choose(&Topology::regular(sockets, cores, threads), &real).ok();
        assert_eq!(pins(1, 3, 1), Some(vec![10, 12, 14]));
        assert_eq!(pins(2, 1, 2), Some(vec![10, 11, 14, 15]));
        assert_eq!(pins(1, 5, 1), Some(vec![10, 12, 14, 16, 11]));
        assert_eq!(pins(1, 9, 1), None);
    }
}
