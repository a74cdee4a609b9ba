//! How a guest image starts. The protocol is the same on every platform that runs one.
//!
//! A guest is a flat binary that runs de-privileged, with nothing in its address space but this:
//!
//! | address | holds | access |
//! |---|---|---|
//! | [`HYPERCALL`] | the platform's `extern "C" fn(u64, u64, u64, u64) -> u64` | execute |
//! | [`IMAGE`] | the image, which all guests may share | execute |
//! | [`RAM`] onwards | [`Memory::regions`]: statics, [`Info`], the plan, stacks, heap, window | write |
//!
//! The platform zeroes the RAM, stores [`Memory::info`] at [`INFO`] and [`Memory::plan`] at [`PLAN`], and
//! calls the image's first byte on each vCPU as `extern "C" fn(vcpu: u64) -> !`, on that vCPU's stack.
//! vCPU 0 goes first. Its first hypercall, a `Yield`, says that the guest is set up; only then may the
//! others start. A platform can thus boot its guests before it starts the clock.

use alloc::vec::Vec;
use core::ops::Range;

use lagvisor_sched::CpuId;

use crate::GuestPlan;

/// The size of a page, on both architectures.
pub const PAGE: usize = 4096;
/// The page that a guest calls to make a hypercall. Only the platform knows which instruction traps.
pub const HYPERCALL: usize = IMAGE - PAGE;
/// Where the image is linked. It may reach up to [`RAM`].
pub const IMAGE: usize = 0x20_0000;
/// The start of the guest's own memory, and of its statics.
pub const RAM: usize = 0x40_0000;
/// Where the guest finds its [`Info`].
pub const INFO: usize = RAM + 0x1_0000;
/// Where it finds its [`GuestPlan`], in `postcard`.
pub const PLAN: usize = INFO + size_of::<Info>();

const STACK: usize = 128 << 10;

/// What a guest must know before it can decode its plan.
#[repr(C)]
pub struct Info {
    /// The length of the plan.
    pub plan_bytes: usize,
    /// The start of the heap.
    pub heap: usize,
    /// The end of the heap, and the start of the window.
    pub window: usize,
    /// Whether the CPU is a real x86_64, on which `rep movsb` copies faster than a loop.
    pub fast_strings: bool,
}

/// One guest's RAM, by the guest's addresses.
pub struct Memory {
    plan: Vec<u8>,
    stacks: usize,
    heap: usize,
    window: Range<usize>,
}

impl Memory {
    /// Lays out the RAM that `guest` needs.
    pub fn new(guest: &GuestPlan) -> Self {
        let plan = postcard::to_allocvec(guest).expect("a plan can be encoded");
        let stacks = (PLAN + plan.len()).next_multiple_of(PAGE);
        let heap = stacks + guest.kernel.topology.cpu_count() * (PAGE + STACK);
        // A page costs nothing until it is touched, so leave room for fragments and for vectors that double.
        let window = heap + (2 * guest.heap_bytes() + 32 * plan.len()).next_multiple_of(PAGE);
        Self { plan, stacks, heap, window: window..window + guest.layout().bytes() }
    }

    /// Its size, from [`RAM`] on, in whole pages.
    pub fn bytes(&self) -> usize {
        self.window.end - RAM
    }

    /// The parts of it to map. A page is left out below each stack, so that an overflow faults.
    pub fn regions(&self) -> impl Iterator<Item = Range<usize>> {
        let stacks =
            (self.stacks..self.heap).step_by(PAGE + STACK).map(|guard| guard + PAGE..guard + PAGE + STACK);
        [RAM..self.stacks, self.heap..self.window.end].into_iter().chain(stacks)
    }

    /// The end of the stack of `vcpu`, from which it grows down.
    pub fn stack_top(&self, vcpu: CpuId) -> usize {
        self.stacks + (vcpu.index() + 1) * (PAGE + STACK)
    }

    /// The start of the window.
    pub fn window(&self) -> usize {
        self.window.start
    }

    /// What belongs at [`INFO`].
    pub fn info(&self) -> Info {
        Info { plan_bytes: self.plan.len(), heap: self.heap, window: self.window(), fast_strings: false }
    }

    /// What belongs at [`PLAN`].
    pub fn plan(&self) -> &[u8] {
        &self.plan
    }
}
