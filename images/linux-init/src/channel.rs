//! The init's end of the memory that it shares with the lab.

use alloc::format;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{ptr, slice};

use lagvisor_abi::linux::{JOB, Job, MESSAGES, Message, SAMPLES, SLOT, WORDS, Word};

use crate::Result;
use crate::machine::needs;
use crate::sys::File;

/// Where the lab plugs the device in, and the region that is its memory.
const DEVICE: &str = "/sys/bus/pci/devices/0000:00:05.0/resource2";

#[derive(Clone, Copy)]
pub struct Channel(&'static [AtomicU64]);

impl Channel {
    pub fn find() -> Result<Self> {
        let words = File::open(DEVICE, File::BOTH).map_err(needs("CONFIG_PCI"))?.map(WORDS);
        words.map(Self).map_err(|errno| format!("the kernel does not let {DEVICE} be mapped (errno {errno})"))
    }

    fn word(self, word: Word) -> &'static AtomicU64 {
        &self.0[word as usize]
    }

    pub fn say_ready(self) {
        self.word(Word::Ready).store(1, Release);
    }

    pub fn beat(self, value: u64) {
        self.word(Word::Heartbeat).store(value, Relaxed);
    }

    pub fn is_interrupted(self) -> bool {
        self.word(Word::Interrupt).load(Relaxed) != 0
    }

    pub fn job(self) -> Option<Job> {
        let bytes = (self.word(Word::JobBytes).load(Acquire) as usize).min(JOB.len() * 8);
        // SAFETY: they lie within the job's part, which the lab has finished writing.
        let job = unsafe { slice::from_raw_parts(self.0[JOB].as_ptr().cast(), bytes) };
        (bytes > 0).then(|| postcard::from_bytes(job).expect("the lab wrote the job"))
    }

    /// Any thread may call this, and be preempted in it.
    pub fn send(self, message: &Message) {
        let mut bytes = [0; 8 * (SLOT - 1)];
        postcard::to_slice(message, &mut bytes).expect("a message fits a slot");
        let number = self.word(Word::Messages).fetch_add(1, Relaxed);
        let slot = &self.0[MESSAGES][number as usize * SLOT % MESSAGES.len()..][..SLOT];
        for (word, &bytes) in slot[1..].iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        slot[0].store(number + 1, Release);
    }

    /// Adds the words of a perf ring from `tail` to `head`. Only one thread may call this.
    pub fn copy_samples(self, ring: &[AtomicU64], mut tail: usize, head: usize) {
        let mut written = self.word(Word::Samples).load(Relaxed) as usize;
        while tail < head {
            let (from, to) = (&ring[tail % ring.len()..], &self.0[SAMPLES][written % SAMPLES.len()..]);
            let words = (head - tail).min(from.len()).min(to.len());
            // SAFETY: both are that long. The kernel has finished with the one, and the lab has yet to read the other.
            // The copy takes one instruction for each word, and all CPUs stand still meanwhile.
            unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to.as_ptr().cast_mut(), words) };
            (tail, written) = (tail + words, written + words);
        }
        self.word(Word::Samples).store(written as u64, Release);
    }
}
