//! Reads perf's samples of the scheduler's tracepoints.

use std::collections::HashMap;

use lagvisor_abi::linux::Tracepoint;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{CpuId, Nanos};

/// The type of a perf record that is a sample, and where its time, its CPU and its raw data lie.
const SAMPLE: u32 = 9;
const TIME: usize = 8;
const CPU: usize = 16;
const RAW: usize = 28;
/// The bits of `prev_state` of which one is set unless the task is still runnable.
const NOT_RUNNABLE: u32 = 0xff;
/// The bits of `common_flags` for a hard and a soft interrupt.
const IN_INTERRUPT: u32 = 0x18;

/// What happened to the thread with some id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sample {
    Switch {
        prev: u32,
        is_runnable: bool,
        next: u32,
    },
    /// A wake-up begins. `by` is the waker, unless an interrupt is.
    Waking {
        thread: u32,
        by: Option<u32>,
    },
    Queued {
        thread: u32,
        on: CpuId,
    },
    Migrated {
        thread: u32,
        to: CpuId,
    },
}

/// The tracepoints of one kernel, by their ids.
#[derive(Default)]
pub struct Formats(pub HashMap<u16, (Tracepoint, [u16; 3])>);

impl Formats {
    /// Gives `take` each sample of `bytes`, with its time and its CPU.
    pub fn read(&self, mut bytes: &[u8], mut take: impl FnMut(Nanos, CpuId, Sample)) -> Result<()> {
        while !bytes.is_empty() {
            let size = field(bytes, 6).map(u16::from_le_bytes);
            let record = size.and_then(|size| bytes.split_off(..usize::from(size)));
            // The only other record is the one that says how many samples did not fit.
            let (at, cpu, sample) = record
                .and_then(|record| self.sample(record))
                .ok_or_else(|| Error::failed("Linux made more events than its init could copy"))?;
            take(at, cpu, sample);
        }
        Ok(())
    }

    fn sample(&self, record: &[u8]) -> Option<(Nanos, CpuId, Sample)> {
        let number = |offset: usize| field(record, offset).map(u32::from_le_bytes);
        let (tracepoint, offsets) =
            self.0.get(&(number(RAW)? as u16)).filter(|_| number(0) == Some(SAMPLE))?;
        let [a, b, c] = offsets.map(|offset| number(RAW + usize::from(offset)));
        let (thread, second, third) = (a?, b?, c?);
        let sample = match tracepoint {
            Tracepoint::Switch => {
                Sample::Switch { prev: thread, is_runnable: third & NOT_RUNNABLE == 0, next: second }
            }
            Tracepoint::Waking => {
                Sample::Waking { thread, by: (third & IN_INTERRUPT == 0).then_some(second) }
            }
            Tracepoint::Wakeup | Tracepoint::WakeupNew => Sample::Queued { thread, on: CpuId(second as u16) },
            Tracepoint::Migrate => Sample::Migrated { thread, to: CpuId(second as u16) },
        };
        Some((Nanos(u64::from_le_bytes(field(record, TIME)?)), CpuId(number(CPU)? as u16), sample))
    }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
