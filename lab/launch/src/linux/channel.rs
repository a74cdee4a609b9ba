//! The lab's end of the memory that it shares with Linux's init.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lagvisor_abi::linux::{JOB, Job, MESSAGES, Message, SAMPLES, SLOT, WORDS, Word};
use lagvisor_base::error::{Error, Result};
use memmap2::MmapRaw;

use crate::limits;
use crate::qemu::files;

pub struct Channel {
    file: File,
    map: MmapRaw,
    /// How many slots and words of samples have been looked at.
    messages: u64,
    samples: u64,
    /// The slots among those whose writers were preempted before they had finished.
    unfinished: Vec<u64>,
}

impl Channel {
    pub fn new() -> io::Result<Self> {
        let file = files::anonymous()?;
        file.set_len(WORDS as u64 * 8)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file, messages: 0, samples: 0, unfinished: Vec::new() })
    }

    pub fn give(&self, job: &Job) -> Result<()> {
        let job = postcard::to_allocvec(job).expect("a job can be encoded");
        if job.len() > JOB.len() * 8 {
            return Err(Error::input("this scenario cannot run on Linux: its steps take more than 15 MiB"));
        }
        let written = self.file.write_all_at(&job, JOB.start as u64 * 8);
        written.map_err(|error| limits::cannot("share memory with Linux", &error))?;
        self.set(Word::JobBytes, job.len() as u64);
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn get(&self, word: Word) -> u64 {
        u64::from_le(files::words(&self.map)[word as usize].load(Acquire))
    }

    pub fn set(&self, word: Word, value: u64) {
        files::words(&self.map)[word as usize].store(value.to_le(), Release);
    }

    /// The new messages, and the new samples. Those include all that any of the messages says were copied.
    pub fn read(&mut self) -> Result<(Vec<Message>, Vec<u8>)> {
        let garbled = || Error::failed("Linux's records were overwritten before they could be read");
        let bytes = |word: &AtomicU64| word.load(Relaxed).to_ne_bytes();
        let (words, taken) = (files::words(&self.map), self.get(Word::Messages));
        let oldest = self.unfinished.first().copied().unwrap_or(self.messages);
        // A writer that has been preempted for a whole round of the ring will overwrite another's message.
        if taken.wrapping_sub(oldest) > (MESSAGES.len() / SLOT) as u64 {
            return Err(garbled());
        }
        let mut messages = Vec::new();
        for number in std::mem::take(&mut self.unfinished).into_iter().chain(self.messages..taken) {
            let slot = &words[MESSAGES][number as usize * SLOT % MESSAGES.len()..][..SLOT];
            if u64::from_le(slot[0].load(Acquire)) == number + 1 {
                let message = Vec::from_iter(slot[1..].iter().flat_map(bytes));
                messages.push(postcard::from_bytes(&message).map_err(|_| garbled())?);
            } else {
                self.unfinished.push(number);
            }
        }
        let written = self.get(Word::Samples);
        if written.wrapping_sub(self.samples) > SAMPLES.len() as u64 {
            return Err(garbled());
        }
        let samples =
            (self.samples..written).flat_map(|word| bytes(&words[SAMPLES][word as usize % SAMPLES.len()]));
        let samples = samples.collect();
        (self.messages, self.samples) = (taken, written);
        Ok((messages, samples))
    }
}
