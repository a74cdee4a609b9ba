//! A guest's page tables. Each address maps to itself, and the tables are not in the map, so the guest can
//! neither see nor change them.

use std::ops::Range;

use lagvisor_abi::boot::PAGE;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const USER: u64 = 1 << 2;
/// Set beforehand, as is the next, which spares a shadow MMU a fault for each.
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

const ENTRIES: usize = 512;
const LARGE_PAGE: usize = ENTRIES * PAGE;

/// Who may do what with a page, besides read it.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Access {
    GuestCode = USER,
    GuestData = USER | WRITABLE | NO_EXECUTE,
    Ring0Code = 0,
    Ring0Data = WRITABLE | NO_EXECUTE,
}

/// Four levels of tables, which lie one after another from the root on.
pub struct PageTables {
    root: usize,
    tables: Vec<[u64; ENTRIES]>,
}

impl PageTables {
    /// Tables that map nothing yet, and will be stored at `root`.
    pub fn new(root: usize) -> Self {
        Self { root, tables: vec![[0; ENTRIES]] }
    }

    /// Maps whole pages, none of which is mapped yet.
    pub fn map(&mut self, Range { start: mut address, end }: Range<usize>, access: Access) {
        while address < end {
            let is_large = address.is_multiple_of(LARGE_PAGE) && end - address >= LARGE_PAGE;
            let (level, flag, size) = if is_large { (1, LARGE, LARGE_PAGE) } else { (0, 0, PAGE) };
            *self.entry(address, level) = address as u64 | access as u64 | flag | PRESENT | ACCESSED | DIRTY;
            address += size;
        }
    }

    /// What belongs at the root.
    pub fn words(&self) -> &[u64] {
        self.tables.as_flattened()
    }

    /// The entry for `address` in a table of `level`, where 0 is the lowest.
    fn entry(&mut self, address: usize, level: usize) -> &mut u64 {
        let index = |level| ((address / PAGE) >> (9 * level)) % ENTRIES;
        let mut table = 0;
        for above in (level + 1..4).rev() {
            if self.tables[table][index(above)] == 0 {
                let next = self.root + self.tables.len() * PAGE;
                self.tables[table][index(above)] = next as u64 | PRESENT | WRITABLE | USER | ACCESSED;
                self.tables.push([0; ENTRIES]);
            }
            table = (self.tables[table][index(above)] as usize - self.root) / PAGE;
        }
        &mut self.tables[table][index(level)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the MMU would send `address`.
    fn walk(tables: &PageTables, address: usize) -> Option<usize> {
        let mut frame = tables.root;
        for shift in [39, 30, 21, 12] {
            let entry = tables.words()[(frame - tables.root) / 8 + (address >> shift & 511)];
            if entry & PRESENT == 0 {
                return None;
            }
            frame = (entry & 0xf_ffff_ffff_f000) as usize;
            if entry & LARGE != 0 || shift == 12 {
                return Some(frame + address % (1 << shift));
            }
        }
        None
    }

    #[test]
    fn exactly_the_pages_asked_for_are_mapped_and_the_large_ones_cost_no_table() {
        let ranges = [0x1ff000..0x201000, 0x202000..0x203000, 0x3fd0_1000..0x4070_0000];
        let mut tables = PageTables::new(0x5000_0000);
        ranges.iter().for_each(|range| tables.map(range.clone(), Access::GuestData));
        for address in (8..0x5010_0000).step_by(PAGE) {
            let is_mapped = ranges.iter().any(|range| range.contains(&address));
            assert_eq!(walk(&tables, address), is_mapped.then_some(address));
        }
        // The root, one below it, two directories, and a table for each end that is not on a large page.
        assert_eq!(tables.tables.len(), 8);
    }
}
