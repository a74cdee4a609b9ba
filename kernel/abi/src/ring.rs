//! A ring of trace records in shared memory, with many writers and one reader.
//!
//! One ring a kernel, rather than one a CPU, puts records in causal order without a merge. A writer
//! reserves a slot, fills it, and stamps it with its number. Words are little-endian, because the
//! reader may not share the writers' byte order.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lagvisor_sched::{CpuId, Nanos};

use crate::{Entry, Record};

/// A stamp and seven words of `postcard`.
const SLOT: usize = 8;
/// The words of the header, with the reader's in a cache line of its own.
const RESERVED: usize = 0;
const LOST: usize = 1;
const TAKEN: usize = SLOT;
const HEADER: usize = 2 * SLOT;

/// A view of a ring. All zeros is an empty one.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    words: &'a [AtomicU64],
    /// A power of two.
    slots: u64,
}

impl<'a> Ring<'a> {
    /// The size of a ring of `slots` records, which should be a power of two.
    pub const fn bytes(slots: usize) -> usize {
        (HEADER + slots * SLOT) * 8
    }

    /// The ring in `words`, which must have room for a slot.
    pub fn new(words: &'a [AtomicU64]) -> Self {
        Self { words, slots: 1 << ((words.len() - HEADER) / SLOT).ilog2() }
    }

    /// Adds `record`, or counts it as lost if the ring is full.
    pub fn push(self, record: &Record) {
        if !self.try_push(record) {
            self.words[LOST].update(Relaxed, Relaxed, |lost| u64::from_le(lost).wrapping_add(1).to_le());
        }
    }

    /// Adds `record` unless the ring is full.
    #[must_use]
    pub fn try_push(self, record: &Record) -> bool {
        let reserve = |next| {
            let next = u64::from_le(next);
            // Signed, because `next` may be stale and so behind the reader.
            let used = next.wrapping_sub(self.load(TAKEN)) as i64;
            (used < self.slots as i64).then(|| next.wrapping_add(1).to_le())
        };
        let Ok(number) = self.words[RESERVED].try_update(Relaxed, Relaxed, reserve).map(u64::from_le) else {
            return false;
        };
        let mut bytes = [[0; 8]; SLOT - 1];
        let length =
            postcard::to_slice(record, bytes.as_flattened_mut()).expect("a record fits a slot").len();
        let slot = self.slot(number);
        for (word, bytes) in slot[1..].iter().zip(&bytes[..length.div_ceil(8)]) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        slot[0].store(number.wrapping_add(1).to_le(), Release);
        true
    }

    /// Whether it is half full, and its reader could empty it. That is false after the reader's next look, whatever a
    /// guest has written. It is also false while a preempted writer has yet to finish the oldest record.
    #[inline]
    pub fn needs_reading(self) -> bool {
        let taken = self.load(TAKEN);
        self.load(RESERVED).wrapping_sub(taken) >= self.slots / 2
            && u64::from_le(self.slot(taken)[0].load(Acquire)) == taken.wrapping_add(1)
    }

    /// Returns a test of whether a quarter of a ring has been added since now, whatever the reader has done.
    pub fn quarter_from_now(self) -> impl Fn() -> bool {
        let start = self.load(RESERVED);
        move || self.load(RESERVED).wrapping_sub(start) >= self.slots / 4
    }

    fn load(self, index: usize) -> u64 {
        u64::from_le(self.words[index].load(Acquire))
    }

    fn slot(self, number: u64) -> &'a [AtomicU64] {
        &self.words[HEADER + (number & (self.slots - 1)) as usize * SLOT..][..SLOT]
    }
}

/// The reader's place in a ring. It trusts nothing in the ring, which a guest may own.
#[derive(Debug, Default)]
pub struct RingReader {
    next: u64,
    lost: u64,
    latest: Nanos,
}

impl RingReader {
    /// Hands over the records that are ready, at most a ringful. An [`Entry::Lost`] stands in for those that make
    /// no sense, and another comes last if any did not fit.
    pub fn drain(&mut self, ring: Ring<'_>, mut take: impl FnMut(Record)) {
        let mut garbled = 0;
        for _ in 0..ring.slots {
            let slot = ring.slot(self.next);
            if u64::from_le(slot[0].load(Acquire)) != self.next + 1 {
                break;
            }
            let bytes: [_; SLOT - 1] =
                core::array::from_fn(|index| slot[index + 1].load(Relaxed).to_ne_bytes());
            self.next += 1;
            match postcard::from_bytes::<Record>(bytes.as_flattened()) {
                Ok(record) => {
                    self.report_loss(core::mem::take(&mut garbled), &mut take);
                    self.latest = record.at;
                    take(record);
                }
                Err(_) => garbled += 1,
            }
        }
        ring.words[TAKEN].store(self.next.to_le(), Release);
        let total = ring.load(LOST).max(self.lost);
        let lost = (total - core::mem::replace(&mut self.lost, total)).saturating_add(garbled);
        self.report_loss(lost, &mut take);
    }

    #[inline]
    fn report_loss(&self, lost: u64, take: &mut impl FnMut(Record)) {
        if lost > 0 {
            take(Record { at: self.latest, cpu: CpuId(0), entry: Entry::Lost(lost) });
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use lagvisor_sched::{Event, Lag, TaskId, VirtualTime};

    use super::*;

    fn memory(slots: usize) -> Vec<AtomicU64> {
        (0..Ring::bytes(slots) / 8).map(|_| AtomicU64::new(0)).collect()
    }

    fn drained(reader: &mut RingReader, ring: Ring<'_>) -> Vec<Entry> {
        let mut entries = Vec::new();
        reader.drain(ring, |record| entries.push(record.entry));
        entries
    }

    #[test]
    fn a_full_ring_counts_what_it_loses_and_recovers() {
        let (words, mut reader) = (memory(2), RingReader::default());
        let (ring, late) = (Ring::new(&words), |n| Entry::Late(Nanos(n)));
        let push = |n| ring.push(&Record { at: Nanos(n), cpu: CpuId(0), entry: late(n) });
        (0..5).for_each(push);
        assert_eq!(drained(&mut reader, ring), [late(0), late(1), Entry::Lost(3)]);
        push(5);
        assert_eq!(drained(&mut reader, ring), [late(5)]);
    }

    #[test]
    fn the_largest_record_fits_a_slot() {
        let far = VirtualTime::from_nanos(Nanos(1 << 53));
        let (task, lag) = (TaskId(u32::MAX), Lag(i64::MIN));
        let entry = Entry::Sched(Event::Candidate {
            task,
            class: lagvisor_sched::Class::Fifo(99.try_into().unwrap()),
            vruntime: far,
            deadline: far,
            lag,
            eligible: true,
        });
        let words = memory(1);
        Ring::new(&words).push(&Record { at: Nanos::MAX, cpu: CpuId(u16::MAX), entry });
        assert_eq!(drained(&mut RingReader::default(), Ring::new(&words)), [entry]);
    }

    #[test]
    fn a_garbled_slot_is_counted_as_lost_in_its_place() {
        let (words, entry) = (memory(4), Entry::Late(Nanos::ZERO));
        (0..3).for_each(|_| Ring::new(&words).push(&Record { at: Nanos::ZERO, cpu: CpuId(0), entry }));
        words[HEADER + SLOT + 1..][..SLOT - 1].iter().for_each(|word| word.store(u64::MAX, Relaxed));
        assert_eq!(drained(&mut RingReader::default(), Ring::new(&words)), [entry, Entry::Lost(1), entry]);
    }
}
