//! What a guest may ask of its host. A call is four registers in and one out.

use lagvisor_sched::{CpuId, Nanos};

/// A request from one vCPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hypercall {
    /// Give up the CPU until a kick, an interrupt or `until`.
    Halt {
        /// When to return at the latest.
        until: Nanos,
    },
    /// Where time is modelled: be busy until a kick, an interrupt, or either limit.
    Compute {
        /// The most CPU time to use.
        budget: Nanos,
        /// When to return at the latest.
        until: Nanos,
    },
    /// Make other vCPUs look at their pages.
    Kick {
        /// The vCPU that bit 0 stands for.
        first: CpuId,
        /// One bit a vCPU.
        mask: u64,
    },
    /// This vCPU is waiting for another to release a lock.
    Yield {
        /// The holder, if it is known.
        to: Option<CpuId>,
    },
    /// Read a 32-bit register of the network device, laid out as virtio-mmio.
    ReadDevice {
        /// The register.
        offset: u32,
    },
    /// Write one.
    WriteDevice {
        /// The register.
        offset: u32,
        /// Its new value.
        value: u32,
    },
    /// Print up to 24 bytes, padded with zeros.
    Console([u8; 24]),
    /// Every thread with a `repeat` has ended.
    Done,
    /// The guest's threads wait for each other, and none will ever run again.
    Deadlock,
    /// The guest cannot go on, and has said why on its console.
    Panic,
}

impl Hypercall {
    /// The call as registers: its number, then its arguments.
    pub fn encode(self) -> [u64; 4] {
        match self {
            Self::Halt { until } => [1, until.0, 0, 0],
            Self::Compute { budget, until } => [2, budget.0, until.0, 0],
            Self::Kick { first, mask } => [3, first.0.into(), mask, 0],
            Self::Yield { to } => [4, to.map_or(u64::MAX, |to| to.0.into()), 0, 0],
            Self::ReadDevice { offset } => [5, offset.into(), 0, 0],
            Self::WriteDevice { offset, value } => [6, offset.into(), value.into(), 0],
            Self::Console(text) => {
                let word = |index: usize| u64::from_le_bytes(text.as_chunks().0[index]);
                [7, word(0), word(1), word(2)]
            }
            Self::Done => [8, 0, 0, 0],
            Self::Deadlock => [9, 0, 0, 0],
            Self::Panic => [10, 0, 0, 0],
        }
    }

    /// The call that these registers make, if they make one.
    pub fn decode([number, a, b, c]: [u64; 4]) -> Option<Self> {
        let vcpu = || a.try_into().ok().map(CpuId);
        Some(match number {
            1 => Self::Halt { until: Nanos(a) },
            2 => Self::Compute { budget: Nanos(a), until: Nanos(b) },
            3 => Self::Kick { first: vcpu()?, mask: b },
            4 if a == u64::MAX => Self::Yield { to: None },
            4 => Self::Yield { to: Some(vcpu()?) },
            5 => Self::ReadDevice { offset: a.try_into().ok()? },
            6 => Self::WriteDevice { offset: a.try_into().ok()?, value: b.try_into().ok()? },
            7 => Self::Console([a, b, c].map(u64::to_le_bytes).as_flattened().try_into().ok()?),
            8 => Self::Done,
            9 => Self::Deadlock,
            10 => Self::Panic,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_survives_its_registers() {
        let decoded = (0..20).filter_map(|number| Hypercall::decode([number, 3, 5, 7]));
        assert_eq!(
            decoded.inspect(|call| assert_eq!(Hypercall::decode(call.encode()), Some(*call))).count(),
            10
        );
    }

    #[test]
    fn an_argument_that_does_not_fit_is_refused_rather_than_cut() {
        assert_eq!(Hypercall::decode([3, 1 << 16, 1, 0]), None);
        assert_eq!(Hypercall::decode([6, 0, 1 << 32, 0]), None);
    }
}
