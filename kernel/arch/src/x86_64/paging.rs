//! Four levels of page tables.

use super::{IMAGE, RAM};
use crate::paging::{Access, Level};

const PRESENT: u64 = 1 << 0;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
/// Set from the start, so that the CPU never has to.
const ACCESSED_AND_DIRTY: u64 = 3 << 5;
const NO_EXECUTE: u64 = 1 << 63;

const GIB: usize = 1 << 30;

const fn level(shift: u32, link: u64) -> Level {
    Level { shift, entries: 512, empty: 0, link }
}

const TABLE: u64 = PRESENT | WRITABLE | USER | ACCESSED_AND_DIRTY;
pub const LEVELS: [Level; 4] = [level(39, 0), level(30, TABLE), level(21, TABLE), level(12, TABLE)];

pub fn page_bits(access: Access) -> u64 {
    match access {
        Access::Execute => PRESENT | USER | ACCESSED_AND_DIRTY,
        Access::Write => PRESENT | USER | ACCESSED_AND_DIRTY | WRITABLE | NO_EXECUTE,
    }
}

/// The physical address behind an address of the host's. The machine has devices in its fourth GiB, and RAM goes on
/// after them.
pub fn physical(address: usize) -> u64 {
    let offset = address - if address >= IMAGE { IMAGE } else { RAM };
    (if offset < 3 * GIB { offset } else { offset + GIB }) as u64
}

/// Puts the host in the upper half of a new space, for ring 0 alone, so that an exit needs no switch of address space.
pub fn share_host(root: &mut [u64]) {
    unsafe extern "C" {
        safe static host_root: [u64; 512];
    }
    root[256..].copy_from_slice(&host_root[256..]);
}
