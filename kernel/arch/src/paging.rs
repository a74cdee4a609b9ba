//! A guest's address space. Both machines translate through a tree of tables, and differ only in its
//! shape and in the bits of an entry. A space is built once, before it is used, and never freed.

use alloc::alloc::{Layout, alloc, handle_alloc_error};
use alloc::collections::BTreeMap;
use core::ops::Range;
use core::ptr::NonNull;
use core::slice;

use lagvisor_abi::boot::PAGE;

use crate::native::paging::{LEVELS, page_bits, physical, share_host};

/// What a guest may do with a page, besides reading it.
#[derive(Clone, Copy)]
pub enum Access {
    /// Run it.
    Execute,
    /// Change it.
    Write,
}

/// One level of the tree.
pub(crate) struct Level {
    /// The lowest bit of an address that indexes a table of this level.
    pub shift: u32,
    /// The number of entries in one.
    pub entries: usize,
    /// An entry that maps nothing.
    pub empty: u64,
    /// The flags of an entry, or a control register, that points to such a table.
    pub link: u64,
}

/// All that one guest can reach.
pub struct AddressSpace(Table);

struct Table {
    entries: &'static mut [u64],
    /// The entry that points to it from the level above.
    link: u64,
    children: BTreeMap<usize, Table>,
}

impl AddressSpace {
    /// A space in which a guest can reach nothing.
    pub fn empty() -> Self {
        let root = Table::new(&LEVELS[0]);
        share_host(root.entries);
        Self(root)
    }

    /// Lets the guest reach the host's memory from `host` on, at the whole pages `guest`.
    ///
    /// # Safety
    ///
    /// That memory must stay valid, and hold no secret. If the guest may write it, the host may
    /// refer to it only through atomics.
    pub unsafe fn map(&mut self, guest: Range<usize>, host: NonNull<u8>, access: Access) {
        assert!((guest.start | guest.end | host.addr().get()).is_multiple_of(PAGE));
        assert!(guest.end <= (LEVELS[0].entries / 2) << LEVELS[0].shift, "the upper half is the host's");
        let entry = |page: usize| physical(host.addr().get() + (page - guest.start)) | page_bits(access);
        self.0.fill(&LEVELS, guest.clone(), &entry);
    }

    /// What the CPU's control register holds while the space is in use.
    pub(crate) fn root(&self) -> u64 {
        self.0.link
    }
}

impl Table {
    fn new(level: &Level) -> Self {
        let bytes = level.entries * size_of::<u64>();
        let layout =
            Layout::from_size_align(bytes, bytes.min(PAGE)).expect("a table's size is a power of two");
        // SAFETY: the size is not zero.
        let start =
            NonNull::new(unsafe { alloc(layout) }).unwrap_or_else(|| handle_alloc_error(layout)).cast();
        // SAFETY: the block is new, holds that many entries, and is never freed.
        let entries = unsafe {
            (0..level.entries).for_each(|index| start.add(index).write(level.empty));
            slice::from_raw_parts_mut(start.as_ptr(), level.entries)
        };
        Self { entries, link: physical(start.addr().get()) | level.link, children: BTreeMap::new() }
    }

    /// Sets the entry of each of `pages`, which all lie under this table. `levels` starts with its own.
    fn fill(&mut self, levels: &[Level], mut pages: Range<usize>, entry: &impl Fn(usize) -> u64) {
        let (level, below) = (&levels[0], &levels[1..]);
        while !pages.is_empty() {
            let index = (pages.start >> level.shift) & (level.entries - 1);
            let end = pages.end.min(((pages.start >> level.shift) + 1) << level.shift);
            self.entries[index] = match below.first() {
                None => entry(pages.start),
                Some(next) => {
                    let child = self.children.entry(index).or_insert_with(|| Self::new(next));
                    child.fill(below, pages.start..end, entry);
                    child.link
                }
            };
            pages.start = end;
        }
    }
}
