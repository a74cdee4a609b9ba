//! Drains the rings of kernels that are still running, into one stream in order of time.
//!
//! The rings cannot be read at one instant, so a round hands on only what the round before it found, and
//! whatever newer records come before those. Nothing waits longer than that, whatever times a guest claims.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::ControlFlow;

use lagvisor_abi::{Entry, Record, Ring, RingReader, Source, VmId};

use super::Sink;

/// The readers of the host's ring and of each guest's, in that order.
pub struct Merge<'a> {
    streams: Vec<Stream<'a>>,
    /// The host's `End`, held back until all that counts has gone before it.
    end: Option<Record>,
    flow: ControlFlow<()>,
}

struct Stream<'a> {
    source: Source,
    ring: Ring<'a>,
    reader: RingReader,
    queue: VecDeque<Record>,
    /// How many in the queue are from an earlier round.
    old: usize,
}

impl<'a> Merge<'a> {
    pub fn new(host: Ring<'a>, guests: impl Iterator<Item = Ring<'a>>) -> Self {
        let guests = guests.enumerate().map(|(vm, ring)| (Source::Guest(VmId::from_index(vm)), ring));
        let stream = |(source, ring)| Stream {
            source,
            ring,
            reader: RingReader::default(),
            queue: VecDeque::new(),
            old: 0,
        };
        let streams = [(Source::Host, host)].into_iter().chain(guests).map(stream).collect();
        Self { streams, end: None, flow: ControlFlow::Continue(()) }
    }

    /// Empties every ring, and returns how many records there were.
    pub fn drain(&mut self) -> usize {
        let drain = |stream: &mut Stream<'_>| {
            stream.old = stream.queue.len();
            stream.reader.drain(stream.ring, |record| stream.queue.push_back(record));
            stream.queue.len() - stream.old
        };
        self.streams.iter_mut().map(drain).sum()
    }

    /// Hands on the records whose place is now certain. `Break` if the sink has ever asked to stop.
    pub fn deliver(&mut self, sink: &mut Sink<'_>) -> ControlFlow<()> {
        let head = |index: usize, stream: &Stream<'_>| Some(Reverse((stream.queue.front()?.at, index)));
        let mut heads: BinaryHeap<_> =
            self.streams.iter().enumerate().filter_map(|(index, stream)| head(index, stream)).collect();
        let mut old: usize = self.streams.iter().map(|stream| stream.old).sum();
        while old > 0
            && let Some(Reverse((_, index))) = heads.pop()
        {
            let stream = &mut self.streams[index];
            let Some(record) = stream.queue.pop_front() else { continue };
            heads.extend(head(index, stream));
            old -= stream.old.min(1);
            stream.old = stream.old.saturating_sub(1);

            let too_late =
                self.end.is_some_and(|end| record.at > end.at) && !matches!(record.entry, Entry::Lost(_));
            if stream.source == Source::Host && matches!(record.entry, Entry::End(_)) {
                self.end.get_or_insert(record);
            } else if !too_late && sink(stream.source, &[record]).is_break() {
                self.flow = ControlFlow::Break(());
            }
        }
        self.flow
    }

    /// Hands on all that is left, once the kernels have stopped.
    pub fn finish(mut self, sink: &mut Sink<'_>) {
        self.drain();
        self.streams.iter_mut().for_each(|stream| stream.old = stream.queue.len());
        let _ = self.deliver(sink);
        if let Some(end) = self.end {
            let _ = sink(Source::Host, &[end]);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use lagvisor_abi::Ending;
    use lagvisor_sched::{CpuId, Nanos};

    use super::*;

    #[test]
    fn a_record_that_misses_a_round_keeps_its_place_and_the_end_comes_last() {
        let memory = [(); 2].map(|()| (0..Ring::bytes(8) / 8).map(|_| AtomicU64::new(0)).collect::<Vec<_>>());
        let [host, guest] = [0, 1].map(|index| Ring::new(&memory[index]));
        let push = |ring: Ring<'_>, at, entry| ring.push(&Record { at: Nanos(at), cpu: CpuId(0), entry });
        let (note, end) = (Entry::Late(Nanos::ZERO), Entry::End(Ending::Duration));
        let (mut merge, mut seen) = (Merge::new(host, [guest].into_iter()), Vec::new());
        let mut sink = |_, records: &[Record]| {
            seen.extend(records.iter().map(|record| (record.at.0, record.entry)));
            ControlFlow::Continue(())
        };

        push(guest, 2, note);
        assert_eq!(merge.drain(), 1);
        assert!(merge.deliver(&mut sink).is_continue());
        push(host, 1, note);
        push(host, 5, end);
        push(guest, 5, note);
        push(guest, 6, note);
        merge.finish(&mut sink);
        assert_eq!(seen, [(1, note), (2, note), (5, note), (5, end)]);
    }
}
