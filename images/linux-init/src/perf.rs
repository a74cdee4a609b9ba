//! The schedule, as samples of the scheduler's tracepoints in a perf ring for each CPU.

use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use lagvisor_abi::linux::{Message, Tracepoint};
use lagvisor_sched::{CpuId, Nanos};

use crate::channel::Channel;
use crate::machine::needs;
use crate::sys::{self, File};
use crate::{Result, cpu};

/// The words of a ring's first page, of which two are its head and its tail in bytes; and of its data.
const PAGE: usize = 512;
const HEAD: usize = 128;
const TAIL: usize = 129;
const DATA: usize = 128 << 10;

/// A CPU, and a number that changes whenever the scheduler does anything there.
#[derive(Clone, Copy, PartialEq)]
pub struct Activity(CpuId, u64);

pub struct Samplers {
    formats: Vec<Message>,
    rings: Vec<(File, &'static [AtomicU64])>,
}

impl Samplers {
    /// They record nothing until they are started.
    pub fn open(cpus: usize) -> Result<Self> {
        let (mut formats, mut rings) = (Vec::new(), Vec::<(File, _)>::new());
        for (tracepoint, name, fields) in Tracepoint::ALL {
            let format = sys::read(&format!("/tracing/events/sched/{name}/format"));
            let format = format.map_err(needs("CONFIG_EVENT_TRACING, which CONFIG_FTRACE gives"))?;
            let number = |label: &str| {
                let digits = format.split_once(label).and_then(|(_, rest)| rest.split([';', '\n']).next());
                let number = digits.and_then(|digits| digits.parse::<u16>().ok());
                number.ok_or_else(|| format!("the kernel's tracepoint {name} has no `{}`", label.trim()))
            };
            let (id, [a, b, c]) =
                (number("ID: ")?, fields.map(|field| number(&format!(" {field};\toffset:"))));
            formats.push(Message::Format(tracepoint, id, [a?, b?, c?]));
            for cpu in 0..cpus {
                let event = File::perf_event(&attributes(id), cpu).map_err(needs("CONFIG_PERF_EVENTS"))?;
                match rings.get(cpu) {
                    Some(&(first, _)) => event.share_ring(first).map(drop),
                    None => event.map(PAGE + DATA).map(|ring| rings.push((event, ring))),
                }
                .map_err(|errno| format!("the kernel refused a perf ring (errno {errno})"))?;
            }
        }
        // A page fault during the run would hold up a CPU.
        rings.iter().flat_map(|(_, ring)| ring.iter().step_by(PAGE)).for_each(|word| _ = word.load(Acquire));
        Ok(Self { formats, rings })
    }

    pub fn start(&self, channel: Channel) {
        self.formats.iter().for_each(|format| channel.send(format));
        sys::enable_perf_events();
    }

    /// Each can be read once its ring is a quarter full.
    pub fn files(&self) -> impl Iterator<Item = File> {
        self.rings.iter().map(|&(file, _)| file)
    }

    /// The time, and the activity on the calling CPU until then.
    pub fn activity(&self) -> (Nanos, Activity) {
        let of = |cpu: CpuId| Activity(cpu, self.rings[cpu.index()].1[HEAD].load(Acquire));
        loop {
            let (before, (now, cpu)) = (of(cpu::now().1), cpu::now());
            if of(cpu) == before {
                return (now, before);
            }
        }
    }

    pub fn copy_to(&self, channel: Channel) {
        for (_, ring) in &self.rings {
            let [head, tail] = [HEAD, TAIL].map(|word| ring[word].load(Acquire));
            channel.copy_samples(&ring[PAGE..], tail as usize / 8, head as usize / 8);
            ring[TAIL].store(head, Release);
        }
    }
}

/// The `perf_event_attr` that samples every hit of the tracepoint `id`.
fn attributes(id: u16) -> [u64; 14] {
    let (tracepoint, size, period, monotonic) = (2, 14 * 8, 1, 1);
    let (time, cpu, raw) = (1 << 2, 1 << 7, 1 << 10);
    let (disabled, watermark, use_clockid) = (1, 1 << 14, 1 << 25);
    let (sample, flags, quarter) = (time | cpu | raw, disabled | watermark | use_clockid, DATA as u64 * 2);
    [tracepoint | size << 32, id.into(), period, sample, 0, flags, quarter, 0, 0, 0, 0, monotonic << 32, 0, 0]
}
