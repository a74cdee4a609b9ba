//! The interface between the lab and the bare-metal hypervisor, all of it in the machine's RAM.
//!
//! The lab maps the file behind that RAM, so the machine needs no device: not even a serial port.
//! Addresses here are offsets into the file.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use serde::{Deserialize, Serialize};

use crate::boot::PAGE;
use crate::{Plan, Ring};

/// The most CPUs that both machines can have.
pub const MAX_CPUS: usize = 248;
/// The [`Mailbox`]. What lies below is the host image's: its code, and an area for each CPU.
pub const MAILBOX: Range<usize> = 40 << 20..(40 << 20) + PAGE;
/// The host's trace ring. The lab lays out what lies above.
pub const RING: Range<usize> = MAILBOX.end..MAILBOX.end + Ring::bytes(1 << 17);

/// What the hypervisor is to run, in `postcard`.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The run.
    pub plan: Plan,
    /// Where each VM is.
    pub guests: Vec<Placement>,
}

/// Where one VM is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Placement {
    /// Its image, padded to the room that [`crate::boot::IMAGE`] has.
    pub image: usize,
    /// Its [`crate::boot::Memory`].
    pub ram: usize,
}

/// A word of the mailbox. Each starts as 0, and has one writer.
#[derive(Clone, Copy)]
pub enum Word {
    /// From the lab: the start of the [`Manifest`].
    Manifest,
    /// From the lab: the end of the manifest, and the start of the host's heap.
    Heap,
    /// From the lab: the end of the heap.
    HeapEnd,
    /// From the lab: 1 asks for the run to be interrupted.
    Interrupt,
    /// From the host: changes many times a second, for as long as it makes progress.
    Heartbeat,
    /// From the host: 1 once the last record is written.
    Finished,
    /// From the host: 1 once the console says why it cannot go on.
    Panicked,
    /// From the host: the number of bytes on its console, which fills the rest of the mailbox.
    Console,
}

/// A view of the mailbox. Its words are little-endian, as the two sides may differ in byte order.
#[derive(Clone, Copy)]
pub struct Mailbox<'a>(pub &'a [AtomicU64]);

impl<'a> Mailbox<'a> {
    /// Reads a word.
    pub fn get(self, word: Word) -> usize {
        u64::from_le(self.0[word as usize].load(Acquire)) as usize
    }

    /// Writes a word.
    pub fn set(self, word: Word, value: usize) {
        self.0[word as usize].store((value as u64).to_le(), Release);
    }

    /// Adds one to a word.
    pub fn bump(self, word: Word) {
        self.set(word, self.get(word).wrapping_add(1));
    }

    /// What the host has written to its console.
    pub fn console(self) -> String {
        let bytes = self.text().iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        String::from_utf8_lossy(&bytes.take(self.get(Word::Console)).collect::<Vec<_>>()).into()
    }

    fn text(self) -> &'a [AtomicU64] {
        &self.0[Word::Console as usize + 1..]
    }
}

/// The host's console. It fails once it is full.
impl fmt::Write for Mailbox<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            let (length, mut bytes) = (self.get(Word::Console), [0; 8]);
            bytes[length % 8] = byte;
            self.text().get(length / 8).ok_or(fmt::Error)?.fetch_or(u64::from_ne_bytes(bytes), Relaxed);
            self.bump(Word::Console);
        }
        Ok(())
    }
}
