//! One CPU: waiting, and running a guest until it traps.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::ptr::NonNull;

use lagvisor_abi::Fault;
use lagvisor_sched::{CpuId, Nanos};

use super::apic;
use super::tables::{
    GUEST_CODE, GUEST_DATA, HYPERCALL_VECTOR, IPI_VECTOR, PAGE_FAULT_VECTOR, SPURIOUS_VECTOR, TIMER_VECTOR,
    VECTORS,
};
use crate::{AddressSpace, Interrupt, Trap};

global_asm!(
    include_str!("trap.s"),
    vectors = const VECTORS,
    hypercall_vector = const HYPERCALL_VECTOR,
    host_stack = const offset_of!(Context, host_stack),
    host_fault = sym host_fault,
    options(att_syntax),
);

unsafe extern "C" {
    fn enter_guest(context: &mut Context);
    safe fn wait_for_interrupt() -> u64;
    safe static hypercall_code: u8;
}

/// A vCPU's registers. While it runs, this is the stack that its next trap pushes them on.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Context {
    rax: u64,
    /// `rdi`, `rsi`, `rdx` and `rcx`.
    arguments: [u64; 4],
    others: [u64; 10],
    frame: Frame,
    host_stack: u64,
}

// The CPU rounds its stack pointer down to this before it pushes anything.
const _: () = assert!(offset_of!(Context, host_stack).is_multiple_of(16));

/// What a stub and the CPU push.
#[derive(Default)]
#[repr(C)]
struct Frame {
    vector: u64,
    error: u64,
    rip: u64,
    cs: u64,
    rflags: u64,
    rsp: u64,
    ss: u64,
}

impl Context {
    /// A vCPU about to call `entry(argument)` on the stack that ends at `stack_top`.
    pub fn new(entry: usize, stack_top: usize, argument: u64) -> Self {
        const INTERRUPTS_ON: u64 = 0x202;
        let (rip, rsp) = (entry as u64, stack_top as u64 - 8);
        let frame =
            Frame { rip, cs: GUEST_CODE, rflags: INTERRUPTS_ON, rsp, ss: GUEST_DATA, ..Frame::default() };
        Self { arguments: [argument, 0, 0, 0], frame, ..Self::default() }
    }

    /// Sets what its last hypercall returns.
    pub fn reply(&mut self, value: u64) {
        self.rax = value;
    }

    /// The address of its next instruction.
    pub fn pc(&self) -> u64 {
        self.frame.rip
    }
}

/// The CPU that this code runs on.
pub struct Cpu {
    id: CpuId,
    ring0_stack: *mut usize,
    space: u64,
}

impl Cpu {
    pub(super) fn new(id: CpuId, ring0_stack: *mut usize) -> Self {
        Self { id, ring0_stack, space: 0 }
    }

    /// Its number.
    pub fn id(&self) -> CpuId {
        self.id
    }

    /// Sets its timer, in place of any earlier setting. It may fire early, but it always fires.
    pub fn set_timer(&mut self, delay: Nanos) {
        apic::set_timer(delay);
    }

    /// Sleeps until an interrupt.
    pub fn wait(&mut self) -> Interrupt {
        acknowledge(wait_for_interrupt())
    }

    /// Empties its TLB.
    pub fn flush_tlb(&mut self) {
        // SAFETY: the address space stays the same.
        unsafe { asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _, options(nostack)) };
    }

    /// Runs a vCPU until it traps.
    pub fn enter(&mut self, space: &'static AddressSpace, context: &mut Context) -> Trap {
        // A change of space empties QEMU's TLB, which costs ten times as much as the exit.
        if self.space != space.root() {
            self.space = space.root();
            // SAFETY: every space maps the host in the same way, and the host uses no data segment. The last guest
            // may have left a selector in one.
            unsafe {
                asm!("mov cr3, {}", in(reg) self.space, options(nostack));
                asm!("mov ds, {0:e}", "mov es, {0:e}", "mov fs, {0:e}", "mov gs, {0:e}", in(reg) 0, options(nostack));
            }
        }
        // SAFETY: a context always names ring 3, from where the only way back is a trap onto it.
        unsafe {
            self.ring0_stack.write((&raw mut context.host_stack).expose_provenance());
            enter_guest(context);
        }
        let pc = context.pc();
        match context.frame.vector {
            HYPERCALL_VECTOR => Trap::Hypercall(context.arguments),
            vector @ (TIMER_VECTOR | IPI_VECTOR | SPURIOUS_VECTOR) => Trap::Interrupt(acknowledge(vector)),
            PAGE_FAULT_VECTOR => Trap::Fault(Fault::Memory { address: fault_address(), pc }),
            vector => Trap::Fault(Fault::Exception { code: vector as u32, pc }),
        }
    }
}

/// The page that guests call to make a hypercall. It holds nothing else.
pub fn hypercall_page() -> NonNull<u8> {
    NonNull::from(&hypercall_code)
}

fn acknowledge(vector: u64) -> Interrupt {
    apic::end_interrupt();
    if vector == TIMER_VECTOR { Interrupt::Timer } else { Interrupt::Ipi }
}

fn fault_address() -> u64 {
    let address;
    // SAFETY: reading the register changes nothing.
    unsafe { asm!("mov {}, cr2", out(reg) address, options(nomem, nostack)) };
    address
}

extern "C" fn host_fault(frame: &Frame) -> ! {
    let Frame { vector, error, rip, .. } = frame;
    panic!("exception {vector} at {rip:#x}, with error code {error:#x} and address {:#x}", fault_address())
}
