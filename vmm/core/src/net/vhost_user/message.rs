//! The messages of vhost-user, as QEMU's `docs/interop/vhost-user.rst` lays them down. Numbers are in the host's order.
//!
//! A message may arrive in pieces, and a front end that stops in the middle of one holds up nobody.

use alloc::boxed::Box;
use alloc::vec::Vec;

use lagvisor_abi::{PortFault, PortPlan};

use super::session::Ending;
use super::{Connection, Descriptor, Received};

const HEADER_BYTES: usize = 12;
const MAX_REGIONS: usize = 8;
const REGION_BYTES: usize = 32;
/// That of a full memory table.
const MAX_PAYLOAD: usize = 8 + MAX_REGIONS * REGION_BYTES;

// A header's flags.
const VERSION: u32 = 1;
const VERSION_MASK: u32 = 3;
const REPLY: u32 = 1 << 2;
const NEED_REPLY: u32 = 1 << 3;

/// Beside a queue's index: no descriptor comes with this message.
const NO_DESCRIPTOR: u64 = 1 << 8;

/// What a front end asks. A `queue` is in range.
pub enum Request {
    GetFeatures,
    SetFeatures(u64),
    SetOwner,
    ResetOwner,
    SetMemTable(Vec<(RegionLayout, Box<dyn Descriptor>)>),
    SetVringNum {
        queue: usize,
        size: u16,
    },
    /// The descriptors, the driver's area and the device's, at the front end's own addresses.
    SetVringAddr {
        queue: usize,
        addresses: [u64; 3],
    },
    SetVringBase {
        queue: usize,
        base: u32,
    },
    GetVringBase {
        queue: usize,
    },
    SetVringKick {
        queue: usize,
        kick: Box<dyn Descriptor>,
    },
    SetVringCall {
        queue: usize,
        call: Option<Box<dyn Descriptor>>,
    },
    SetVringErr,
    GetProtocolFeatures,
    SetProtocolFeatures(u64),
    GetQueueNum,
    SetVringEnable {
        queue: usize,
        is_enabled: bool,
    },
}

/// One entry of a memory table.
#[derive(Clone, Copy)]
pub struct RegionLayout {
    /// Where descriptors see it.
    pub guest_address: u64,
    pub length: u64,
    /// Where the front end has it mapped. Rings are named by such addresses.
    pub user_address: u64,
    /// Where it starts in its file.
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct Header {
    request: u32,
    flags: u32,
    size: usize,
}

impl Header {
    fn decode(bytes: &[u8]) -> Result<Self, PortFault> {
        let [request, flags, size] = [0, 4, 8].map(|at| u32::from_ne_bytes(field(bytes, at)));
        if flags & (VERSION_MASK | REPLY) != VERSION {
            return Err(PortFault::Version);
        }
        if size as usize > MAX_PAYLOAD {
            return Err(PortFault::Size { request });
        }
        Ok(Self { request, flags, size: size as usize })
    }

    /// Whether the front end wants to hear how a request went that has no answer of its own.
    pub fn needs_reply(self) -> bool {
        self.flags & NEED_REPLY != 0
    }

    /// The reply to its message. All have a payload of this size.
    pub fn reply(self, payload: [u8; 8]) -> Vec<u8> {
        [[self.request, VERSION | REPLY, 8].map(u32::to_ne_bytes).as_flattened(), &payload].concat()
    }
}

/// Gathers the next message.
pub struct Reader {
    bytes: [u8; HEADER_BYTES + MAX_PAYLOAD],
    filled: usize,
    descriptors: Vec<Box<dyn Descriptor>>,
}

impl Reader {
    pub fn new() -> Self {
        Self { bytes: [0; _], filled: 0, descriptors: Vec::new() }
    }

    /// The next message, if all of it has come. It reads no further, so that descriptors stay with their message.
    pub fn read(&mut self, connection: &mut dyn Connection) -> Result<Option<(Header, Request)>, Ending> {
        loop {
            let mut wanted = HEADER_BYTES;
            if self.filled >= HEADER_BYTES {
                let header = Header::decode(&self.bytes)?;
                if self.descriptors.len() > MAX_REGIONS {
                    return Err(PortFault::Files { request: header.request }.into());
                }
                wanted += header.size;
                if self.filled == wanted {
                    self.filled = 0;
                    let descriptors = core::mem::take(&mut self.descriptors);
                    return Ok(Some((
                        header,
                        parse(header.request, &self.bytes[HEADER_BYTES..wanted], descriptors)?,
                    )));
                }
            }
            match connection.receive(&mut self.bytes[self.filled..wanted], &mut self.descriptors) {
                Received::Bytes(count) => self.filled += count,
                Received::Nothing => return Ok(None),
                Received::Closed if self.filled == 0 => return Err(Ending::HungUp),
                Received::Closed => return Err(PortFault::Incomplete.into()),
            }
        }
    }
}

/// The `N` bytes at `at`, or zeros if they are not all there.
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

fn parse(
    request: u32,
    payload: &[u8],
    mut descriptors: Vec<Box<dyn Descriptor>>,
) -> Result<Request, PortFault> {
    let word = |at| u32::from_ne_bytes(field(payload, at));
    let long = |at| u64::from_ne_bytes(field(payload, at));
    let (missing, out_of_range) = (PortFault::Files { request }, PortFault::Value { request });
    let in_range = |index: u32| match index < 2 * u32::from(PortPlan::MAX_PAIRS) {
        true => Ok(index as usize),
        false => Err(PortFault::Queue { index }),
    };
    let queue = || in_range(word(0));
    let mut notifier = || {
        let descriptor =
            if long(0) & NO_DESCRIPTOR == 0 { Some(descriptors.pop().ok_or(missing)?) } else { None };
        Ok((in_range((long(0) as u8).into())?, descriptor))
    };
    let parsed = match (request, payload.len()) {
        (1, 0) => Request::GetFeatures,
        (2, 8) => Request::SetFeatures(long(0)),
        (3, 0) => Request::SetOwner,
        (4, 0) => Request::ResetOwner,
        // Some front ends send a table of a fixed size, of which they use a part.
        (5, length @ 8..) if (length - 8) / REGION_BYTES >= word(0) as usize => {
            if descriptors.len() != word(0) as usize {
                return Err(missing);
            }
            let layouts = (8..).step_by(REGION_BYTES).map(|at| {
                let [guest_address, length, user_address, offset] =
                    [0, 8, 16, 24].map(|part| long(at + part));
                RegionLayout { guest_address, length, user_address, offset }
            });
            Request::SetMemTable(layouts.zip(descriptors.drain(..)).collect())
        }
        (8, 8) => {
            Request::SetVringNum { queue: queue()?, size: word(4).try_into().map_err(|_| out_of_range)? }
        }
        (9, 40) => Request::SetVringAddr { queue: queue()?, addresses: [8, 24, 16].map(long) },
        (10, 8) => Request::SetVringBase { queue: queue()?, base: word(4) },
        (11, 8) => Request::GetVringBase { queue: queue()? },
        // Without a descriptor the ring would have to be polled for ever.
        (12, 8) => notifier()
            .and_then(|(queue, kick)| Ok(Request::SetVringKick { queue, kick: kick.ok_or(missing)? }))?,
        (13, 8) => notifier().map(|(queue, call)| Request::SetVringCall { queue, call })?,
        (14, 8) => notifier().map(|_| Request::SetVringErr)?,
        (15, 0) => Request::GetProtocolFeatures,
        (16, 8) => Request::SetProtocolFeatures(long(0)),
        (17, 0) => Request::GetQueueNum,
        (18, 8) if word(4) > 1 => return Err(out_of_range),
        (18, 8) => Request::SetVringEnable { queue: queue()?, is_enabled: word(4) == 1 },
        (1..=5 | 8..=18, _) => return Err(PortFault::Size { request }),
        _ => return Err(PortFault::Unsupported { request }),
    };
    if descriptors.is_empty() { Ok(parsed) } else { Err(missing) }
}
