//! The machine's RAM: a file without a name, which the launcher lays out and both it and QEMU map.
//!
//! Above the host's ring come the guests' images, the manifest, the host's heap and each guest's memory.
//! The file is sparse, so only the pages that are touched cost anything. The rest reads as zeros, which the
//! host and the guests rely on.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use lagvisor_abi::boot::{self, Memory, PAGE};
use lagvisor_abi::machine::{MAILBOX, Mailbox, Manifest, Placement, RING, Word};
use lagvisor_abi::{BacklogCounters, Plan, Ring, Window};
use lagvisor_base::error::{Error, Result};
use memmap2::MmapRaw;

use super::files;
use crate::images::GUEST_BYTES;
use crate::limits;

const MIB: usize = 1 << 20;
/// Well within what both machines can address.
const MAX_BYTES: usize = 256 << 30;

pub struct Ram {
    file: File,
    map: Arc<MmapRaw>,
    windows: Vec<Window>,
}

/// The offset in RAM of each part.
struct Layout<'a> {
    images: Vec<(usize, &'a [u8])>,
    manifest: (usize, Vec<u8>),
    heap: Range<usize>,
    windows: Vec<usize>,
    bytes: usize,
}

impl<'a> Layout<'a> {
    fn new(plan: &Plan, images: &'a [Cow<'_, [u8]>]) -> Self {
        let mut next = RING.end;
        let mut take = |bytes: usize| {
            let start = next.next_multiple_of(PAGE);
            next = start + bytes;
            start
        };
        // Guests with the same image share it, so QEMU translates it once.
        let (mut placed, mut guests) = (Vec::<(usize, &[u8])>::new(), Vec::new());
        for image in images {
            let shared = placed.iter().find(|(_, other)| *other == &**image).map(|(start, _)| *start);
            let start = shared.unwrap_or_else(|| take(GUEST_BYTES));
            if shared.is_none() {
                placed.push((start, image));
            }
            guests.push(Placement { image: start, ram: usize::MAX });
        }

        // The guests' addresses depend on the manifest's size. It is measured with the longest address in their place.
        let mut manifest = Manifest { plan: plan.clone(), guests };
        let encode = |manifest: &Manifest| postcard::to_allocvec(manifest).expect("a plan can be encoded");
        let manifest_bytes = encode(&manifest).len();
        let manifest_start = take(manifest_bytes);

        let memories: Vec<Memory> = plan.vms.iter().map(|vm| Memory::new(&vm.guest)).collect();
        let page_tables: usize = memories.iter().map(|memory| MIB + memory.bytes() / 256).sum();
        let kernel = (plan.host.tasks.len() + plan.host.topology.cpu_count()) * (64 << 10);
        // Each queue pair and the uplink have a backlog. The margin is for the allocator, and for a worker's buffers.
        let pairs: usize =
            plan.vms.iter().filter_map(|vm| Some(usize::from(vm.guest.net.as_ref()?.queues))).sum();
        let backlogs = (pairs + 1) * BacklogCounters::CAPACITY / 2 * 3;
        let heap_bytes = 32 * MIB + 64 * manifest_bytes + kernel + page_tables + backlogs;
        let heap = take(heap_bytes);

        let place = |(guest, memory): (&mut Placement, &Memory)| {
            guest.ram = take(memory.bytes());
            guest.ram + (memory.window() - boot::RAM)
        };
        let windows = manifest.guests.iter_mut().zip(&memories).map(place).collect();
        let manifest = (manifest_start, encode(&manifest));
        Self {
            images: placed,
            manifest,
            heap: heap..heap + heap_bytes,
            windows,
            bytes: next.next_multiple_of(2 * MIB),
        }
    }
}

impl Ram {
    /// RAM that is ready to boot `plan`, with one image for each VM.
    pub fn new(plan: &Plan, images: &[Cow<'_, [u8]>]) -> Result<Self> {
        let layout = Layout::new(plan, images);
        let size = format!("{} MiB of RAM", layout.bytes / MIB);
        if layout.bytes > MAX_BYTES {
            return Err(Error::input(format!(
                "the machine would need {size}, and can have {} MiB",
                MAX_BYTES / MIB
            )));
        }
        Self::fill(plan, &layout).map_err(|error| limits::cannot(&format!("give the machine {size}"), &error))
    }

    fn fill(plan: &Plan, layout: &Layout<'_>) -> io::Result<Self> {
        let file = files::anonymous()?;
        file.set_len(layout.bytes as u64)?;
        for (start, bytes) in layout.images.iter().chain([&(layout.manifest.0, &*layout.manifest.1)]) {
            file.write_all_at(bytes, *start as u64)?;
        }
        let map = Arc::new(MmapRaw::map_raw(&file)?);
        let base = NonNull::new(map.as_mut_ptr()).expect("a mapping is not at 0");
        let windows = plan.vms.iter().zip(&layout.windows).map(|(vm, &start)| {
            // SAFETY: the layout keeps each window inside the mapping, on a page, and apart from all else.
            unsafe { Window::new(base.add(start), vm.guest.layout(), Some(map.clone())) }
        });
        let ram = Self { windows: windows.collect(), file, map };

        ram.mailbox().set(Word::Manifest, layout.manifest.0);
        ram.mailbox().set(Word::Heap, layout.heap.start);
        ram.mailbox().set(Word::HeapEnd, layout.heap.end);
        Ok(ram)
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn mebibytes(&self) -> usize {
        self.map.len() / MIB
    }

    pub fn mailbox(&self) -> Mailbox<'_> {
        Mailbox(self.words(MAILBOX))
    }

    /// The host's trace ring.
    pub fn ring(&self) -> Ring<'_> {
        Ring::new(self.words(RING))
    }

    /// Each VM's window.
    pub fn windows(&self) -> &[Window] {
        &self.windows
    }

    fn words(&self, bytes: Range<usize>) -> &[AtomicU64] {
        &files::words(&self.map)[bytes.start / 8..bytes.end / 8]
    }
}
