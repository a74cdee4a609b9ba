//! Dynamic address translation: a region-third table, segment tables and page tables.

use crate::paging::{Access, Level};

/// In a region or segment table.
const INVALID: u64 = 0x20;
const REGION_THIRD: u64 = 0x04;
const FULL_LENGTH: u64 = 0x03;
/// In a page table.
const PAGE_INVALID: u64 = 0x400;
const PAGE_PROTECTED: u64 = 0x200;

pub const LEVELS: [Level; 3] = [
    Level { shift: 31, entries: 2048, empty: INVALID | REGION_THIRD, link: REGION_THIRD | FULL_LENGTH },
    Level { shift: 20, entries: 2048, empty: INVALID, link: REGION_THIRD | FULL_LENGTH },
    Level { shift: 12, entries: 256, empty: PAGE_INVALID, link: 0 },
];

/// No page is made non-executable: a guest that runs its own data harms nobody else.
pub fn page_bits(access: Access) -> u64 {
    match access {
        Access::Execute => PAGE_PROTECTED,
        Access::Write => 0,
    }
}

pub fn physical(address: usize) -> u64 {
    address as u64
}

/// The host needs no place in a guest's space: an interruption turns translation off.
pub fn share_host(_root: &mut [u64]) {}

/// A space in which every address faults: the shortest segment table, all invalid.
pub(super) fn empty_space() -> u64 {
    #[repr(C, align(4096))]
    struct Table([u64; 512]);
    static EMPTY: Table = Table([INVALID; 512]);
    EMPTY.0.as_ptr() as u64
}
