//! The machine's virtio devices: subchannels of the channel subsystem.
//!
//! I/O interruptions stay off, so the end of a command is polled for. A channel program has 31-bit
//! addresses. It and its data are on the CPU's stack, which lies that low.

use core::arch::asm;

use lagvisor_virtio::ccw::{Ccw, Subchannel};

/// How a driver reaches a device on this machine.
pub type Bus = Ccw<Channel>;

/// The identification word of a subchannel that is enabled.
pub struct Channel(u32);

/// Runs an I/O instruction on a subchannel and a block of words, and gives its condition code.
macro_rules! io {
    ($instruction:literal, $subchannel:expr, $block:expr) => {{
        let condition: u32;
        asm!(
            concat!($instruction, " 0({block})"),
            "ipm {condition}",
            block = in(reg_addr) $block.as_mut_ptr(),
            condition = lateout(reg) condition,
            in("r1") $subchannel,
            options(nostack),
        );
        (condition >> 28) & 3
    }};
}

/// The first virtio 1.x device of type `id`.
pub async fn find_device(id: u32) -> Option<Bus> {
    /// In a subchannel's second word.
    const ENABLED: u32 = 0x0080 << 16;
    const HAS_DEVICE: u32 = 0x0001 << 16;
    for subchannel in 0x1_0000..0x2_0000u32 {
        let mut information = [0u32; 13];
        // SAFETY: the instruction stores those 52 bytes, or says that there are no more subchannels.
        if unsafe { io!("stsch", subchannel, information) } != 0 {
            break;
        }
        information[1] |= ENABLED;
        // SAFETY: the instruction only reads them.
        let is_enabled =
            information[1] & HAS_DEVICE != 0 && unsafe { io!("msch", subchannel, information) } == 0;
        if is_enabled && let Some(bus) = Ccw::probe(Channel(subchannel), id) {
            return Some(bus);
        }
    }
    None
}

impl Subchannel for Channel {
    fn run(&self, command: u8, data: &mut [u8]) -> bool {
        const SUPPRESS_LENGTH: u64 = 0x20;
        const FORMAT_1_ON_ANY_PATH: u32 = 0x0080_ff00;
        /// The device's status, "channel end" and "device end", and then the subchannel's.
        const SUCCESS: u32 = 0x0c00;
        let length = u16::try_from(data.len()).expect("a command's data is short");
        let word = u64::from(command) << 56
            | SUPPRESS_LENGTH << 48
            | u64::from(length) << 32
            | u64::from(low_address(data.as_mut_ptr()));
        let mut request = [0, FORMAT_1_ON_ANY_PATH, low_address(&raw const word), 0, 0, 0, 0, 0];
        let mut response = [0u32; 24];
        // SAFETY: the channel reads `word`, and touches nothing but `data`. Both outlive the command,
        // because this waits for its end.
        unsafe {
            if io!("ssch", self.0, request) != 0 {
                return false;
            }
            while io!("tsch", self.0, response) == 1 {}
        }
        response[2] >> 16 == SUCCESS
    }

    fn notify(&self, queue: u16) {
        const NOTIFY: u64 = 3;
        // SAFETY: this call to the machine changes no register but %r2, and no memory but the device's.
        unsafe {
            asm!(
                "diag %r2, %r4, 0x500",
                in("r1") NOTIFY,
                inout("r2") u64::from(self.0) => _,
                in("r3") u64::from(queue),
                in("r4") 0u64,
                options(nostack),
            );
        }
    }
}

fn low_address<T>(pointer: *const T) -> u32 {
    let address = pointer.expose_provenance();
    assert!(address < 1 << 31, "a channel program is out of the channel's reach");
    address as u32
}
