//! `--pcap`: the frames that crossed the switch, in the file format of libpcap.
//!
//! A frame comes in pieces, among those of other workers, and a worker may record it after another has
//! recorded the answer to it. So frames are put together by task, and written in the order of their numbers.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;

use lagvisor_abi::{Entry, NetEvent, Record, Source};
use lagvisor_analysis::{Analysis, Observer};
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{Nanos, TaskId};

/// The longest frame: the largest MTU, and an Ethernet header.
pub const LONGEST: u32 = 65_535 + 14;
/// How many frames are held back for older ones to overtake.
const MOST_HELD: usize = 512;

pub struct PcapWriter<W> {
    out: W,
    snaplen: u32,
    /// Each task's latest frame, until it is whole. One that has lost a piece never is.
    partial: HashMap<TaskId, (u64, Frame)>,
    held: BTreeMap<u64, Frame>,
    latest: Nanos,
}

struct Frame {
    at: Nanos,
    length: u32,
    bytes: Vec<u8>,
}

impl<W: Write> PcapWriter<W> {
    pub fn new(mut out: W, snaplen: u32) -> Result<Self> {
        const IN_NANOSECONDS: u32 = 0xa1b2_3c4d;
        const VERSION_2_4: u32 = 4 << 16 | 2;
        const ETHERNET: u32 = 1;
        let header = [IN_NANOSECONDS, VERSION_2_4, 0, 0, snaplen, ETHERNET].map(u32::to_le_bytes);
        out.write_all(header.as_flattened()).map_err(Error::output)?;
        Ok(Self { out, snaplen, partial: HashMap::new(), held: BTreeMap::new(), latest: Nanos::ZERO })
    }

    fn add_piece(&mut self, task: TaskId, of: u16, piece: u16, bytes: &[u8]) -> Option<()> {
        let (number, frame) = self.partial.get_mut(&task)?;
        let is_next = of == *number as u16 && usize::from(piece) * NetEvent::PIECE == frame.bytes.len();
        let missing = is_next.then(|| frame.length.min(self.snaplen) as usize - frame.bytes.len())?;
        frame.bytes.extend(&bytes[..missing.min(bytes.len())]);
        if missing <= bytes.len() {
            self.held.extend(self.partial.remove(&task));
        }
        Some(())
    }

    fn write_all_but(&mut self, kept: usize) -> Result<()> {
        while self.held.len() > kept
            && let Some((_, Frame { at, length, bytes })) = self.held.pop_first()
        {
            self.latest = self.latest.max(at);
            let [seconds, nanos] = [self.latest.0 / 1_000_000_000, self.latest.0 % 1_000_000_000];
            let header = [seconds as u32, nanos as u32, bytes.len() as u32, length].map(u32::to_le_bytes);
            self.out.write_all(header.as_flattened()).map_err(Error::output)?;
            self.out.write_all(&bytes).map_err(Error::output)?;
        }
        Ok(())
    }

    /// Writes the rest.
    pub fn finish(mut self) -> Result<W> {
        self.write_all_but(0)?;
        Ok(self.out)
    }
}

impl<W: Write> Observer for PcapWriter<W> {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        let (Source::Host, Entry::Net { task, event }) = (source, record.entry) else { return Ok(()) };
        match event {
            NetEvent::Crossed { number, length } => {
                self.partial.insert(task, (number, Frame { at: record.at, length, bytes: Vec::new() }));
            }
            NetEvent::Captured { of, piece, bytes } => _ = self.add_piece(task, of, piece, &bytes),
            _ => {}
        }
        self.write_all_but(MOST_HELD)
    }
}
