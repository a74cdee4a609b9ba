//! A guest's physical memory: one mapping, filled in as [`lagvisor_abi::boot`] asks.
//!
//! From address 0 it holds [`ring0`], the hypercall page, the image, the guest's RAM and its page tables.

use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use lagvisor_abi::boot::{self, HYPERCALL, IMAGE, INFO, Info, PAGE, PLAN, RAM};
use lagvisor_abi::{GuestPlan, Window};
use lagvisor_hosted::{Cannot, Result};
use lagvisor_sched::CpuId;
use vm_memory::{MmapRegion, VolatileMemory};

use crate::paging::{Access, PageTables};
use crate::ring0;

/// A KVM virtual machine, with the memory that it has been given.
pub struct Memory {
    /// Closed first, so that the machine never outlives its memory.
    pub machine: VmFd,
    region: Arc<MmapRegion>,
    /// The address of the page tables.
    pub root: usize,
    pub window: Window,
}

impl Memory {
    /// Gives `machine` the memory of `guest`, which runs `image` on a host of `cpus` CPUs.
    pub fn new(
        machine: VmFd,
        guest: &GuestPlan,
        ram: &boot::Memory,
        image: &[u8],
        cpus: usize,
    ) -> Result<Self> {
        assert!(image.len() <= RAM - IMAGE && ring0::areas(cpus).end <= HYPERCALL);
        let root = RAM + ram.bytes();
        let mut tables = PageTables::new(root);
        tables.map(ring0::TABLES, Access::Ring0Code);
        tables.map(ring0::areas(cpus), Access::Ring0Data);
        tables.map(HYPERCALL..IMAGE + image.len().next_multiple_of(PAGE), Access::GuestCode);
        ram.regions().for_each(|region| tables.map(region, Access::GuestData));

        let size = root + size_of_val(tables.words());
        let region =
            Arc::new(MmapRegion::new(size).map_err(io::Error::other).or_cannot("map a guest's memory")?);
        // Little of the first part is ever touched. The second is private to the guest, so core dumps omit it.
        let _ = advise(&region, 0..RAM, libc::MADV_NOHUGEPAGE);
        let _ = advise(&region, RAM..root, libc::MADV_DONTDUMP);

        let store = |address, bytes: &[u8]| {
            region.get_slice(address, bytes.len()).expect("the layout has room").copy_from(bytes);
        };
        store(ring0::TABLES.start, &ring0::tables());
        (0..cpus).map(CpuId::from_index).for_each(|cpu| store(ring0::area(cpu), &ring0::task_state(cpu)));
        store(HYPERCALL, &ring0::HYPERCALL_CODE);
        store(IMAGE, image);
        store(PLAN, ram.plan());
        region
            .get_array_ref(root, tables.words().len())
            .expect("the layout has room")
            .copy_from(tables.words());

        let base = NonNull::new(region.as_ptr()).expect("a mapping is not at 0");
        // SAFETY: `Info` and the window are aligned, and inside a new mapping to which there is no reference.
        // The window keeps the mapping.
        let window = unsafe {
            base.add(INFO).cast::<Info>().write(Info { fast_strings: true, ..ram.info() });
            Window::new(base.add(ram.window()), guest.layout(), Some(region.clone()))
        };
        let slot = kvm_userspace_memory_region {
            memory_size: size as u64,
            userspace_addr: base.as_ptr().expose_provenance() as u64,
            ..kvm_userspace_memory_region::default()
        };
        // SAFETY: the slot is the machine's only one. Its vCPUs borrow `Self`, which keeps the mapping.
        unsafe { machine.set_user_memory_region(slot) }.or_cannot("give a VM its memory")?;
        Ok(Self { machine, region, root, window })
    }

    /// The word at an address of [`ring0`].
    pub fn word(&self, address: usize) -> u64 {
        self.region.get_ref(address).expect("the layout has room").load()
    }
}

fn advise(region: &MmapRegion, pages: Range<usize>, advice: libc::c_int) -> io::Result<()> {
    assert!(pages.end <= region.size());
    // SAFETY: the pages are the mapping's, and neither caller's advice changes what they hold.
    match unsafe { libc::madvise(region.as_ptr().add(pages.start).cast(), pages.len(), advice) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
