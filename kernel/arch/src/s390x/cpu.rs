//! One CPU: waiting, and running a guest until it traps.

use core::arch::{asm, global_asm};
use core::marker::PhantomData;
use core::mem::offset_of;
use core::ptr::{self, NonNull};

use lagvisor_abi::Fault;
use lagvisor_sched::{CpuId, Nanos};

use super::{COUNTS_PER_MICRO, counter, psw};
use crate::{AddressSpace, Interrupt, Trap};

// Where the CPU describes an interruption, in its low memory.
const EXTERNAL_CODE: usize = 0x86;
const INSTRUCTION_LENGTH: usize = 0x8c;
const PROGRAM_CODE: usize = 0x8e;
const FAULT_ADDRESS: usize = 0xa8;
const EXTERNAL_OLD_PSW: usize = 0x130;
const CALL_OLD_PSW: usize = 0x140;
const PROGRAM_OLD_PSW: usize = 0x150;

global_asm!(
    include_str!("trap.s"),
    psw = const offset_of!(Context, mask),
    floats = const offset_of!(Context, floats),
    access = const offset_of!(Context, access),
    float_control = const offset_of!(Context, float_control),
    external_old = const EXTERNAL_OLD_PSW,
    call_old = const CALL_OLD_PSW,
    program_old = const PROGRAM_OLD_PSW,
    wait_mask = const psw::EXTERNAL | psw::WAIT | psw::ADDRESSING_64,
    host_fault = sym host_fault,
);

unsafe extern "C" {
    /// Returns the address of the old PSW that the guest's trap stored.
    fn enter_guest(context: &mut Context) -> usize;
    safe fn wait_for_interrupt();
    safe static hypercall_code: u8;
}

/// A vCPU's registers: all that the problem state can change.
#[derive(Default)]
#[repr(C)]
pub struct Context {
    general: [u64; 16],
    mask: u64,
    address: u64,
    floats: [u64; 16],
    access: [u32; 16],
    float_control: u32,
}

impl Context {
    /// A vCPU about to call `entry(argument)` on the stack that ends at `stack_top`.
    pub fn new(entry: usize, stack_top: usize, argument: u64) -> Self {
        /// A caller leaves this much for its callee to save registers in.
        const SAVE_AREA: u64 = 160;
        let mut general = [0; 16];
        (general[2], general[15]) = (argument, stack_top as u64 - SAVE_AREA);
        let mask = psw::TRANSLATION | psw::EXTERNAL | psw::PROBLEM_STATE | psw::ADDRESSING_64;
        Self { general, mask, address: entry as u64, ..Self::default() }
    }

    /// Sets what its last hypercall returns.
    pub fn reply(&mut self, value: u64) {
        self.general[2] = value;
    }

    /// The address of its next instruction.
    pub fn pc(&self) -> u64 {
        self.address
    }
}

/// The CPU that this code runs on.
pub struct Cpu {
    id: CpuId,
    space: u64,
    _not_send: PhantomData<*mut ()>,
}

impl Cpu {
    pub(super) fn new(id: CpuId) -> Self {
        set_comparator(u64::MAX);
        Self { id, space: 0, _not_send: PhantomData }
    }

    /// Its number.
    pub fn id(&self) -> CpuId {
        self.id
    }

    /// Sets its timer, in place of any earlier setting. It may fire early, but it always fires.
    pub fn set_timer(&mut self, delay: Nanos) {
        set_comparator(counter() + (delay.min(Nanos::secs(4)).0 * COUNTS_PER_MICRO).div_ceil(1000));
    }

    /// Sleeps until an interrupt.
    pub fn wait(&mut self) -> Interrupt {
        wait_for_interrupt();
        acknowledge()
    }

    /// Empties its TLB.
    pub fn flush_tlb(&mut self) {
        // SAFETY: no translation changes.
        unsafe { asm!("ptlb", options(nostack)) };
    }

    /// Runs a vCPU until it traps.
    pub fn enter(&mut self, space: &'static AddressSpace, context: &mut Context) -> Trap {
        // A change of space empties QEMU's TLB, which costs ten times as much as the exit.
        if self.space != space.root() {
            self.space = space.root();
            // SAFETY: the host does not translate its own addresses.
            unsafe { asm!("lctlg %c1, %c1, 0({})", in(reg_addr) &self.space, options(nostack)) };
        }
        // SAFETY: a context always names the problem state, from where the only way back is a trap.
        match unsafe { enter_guest(context) } {
            CALL_OLD_PSW => Trap::Hypercall(core::array::from_fn(|index| context.general[2 + index])),
            EXTERNAL_OLD_PSW => Trap::Interrupt(acknowledge()),
            _ => Trap::Fault(fault(context.address)),
        }
    }
}

/// The page that guests call to make a hypercall. It holds nothing else.
pub fn hypercall_page() -> NonNull<u8> {
    NonNull::from(&hypercall_code)
}

fn acknowledge() -> Interrupt {
    const CLOCK_COMPARATOR: u16 = 0x1004;
    if low_memory::<u16>(EXTERNAL_CODE) != CLOCK_COMPARATOR {
        return Interrupt::Ipi;
    }
    // The condition lasts for as long as the clock is past the comparator.
    set_comparator(u64::MAX);
    Interrupt::Timer
}

fn set_comparator(count: u64) {
    // SAFETY: the instruction only reads `count`.
    unsafe { asm!("sckc 0({})", in(reg_addr) &count, options(nostack, readonly)) };
}

/// The program interruption that has just left `old_address` in its old PSW.
fn fault(old_address: u64) -> Fault {
    const PROTECTION: u16 = 0x04;
    let address = low_memory::<u64>(FAULT_ADDRESS) & !0xfff;
    // After a failed translation the PSW points at the instruction, and otherwise past it.
    let pc = old_address.wrapping_sub((low_memory::<u16>(INSTRUCTION_LENGTH) & 6).into());
    match low_memory(PROGRAM_CODE) {
        0x10 | 0x11 | 0x38..=0x3b => Fault::Memory { address, pc: old_address },
        PROTECTION => Fault::Memory { address, pc },
        code => Fault::Exception { code: code.into(), pc },
    }
}

fn low_memory<T: Copy>(address: usize) -> T {
    // SAFETY: the prefix makes the first 8 KiB this CPU's own, and callers name integers there.
    unsafe { ptr::with_exposed_provenance::<T>(address).read_volatile() }
}

extern "C" fn host_fault() -> ! {
    panic!("program interruption: {:x?}", fault(low_memory(PROGRAM_OLD_PSW + 8)))
}
