//! All that a VM has for a kernel: descriptor tables, and a `hlt` for each exception.
//!
//! Some hosts interpret ring 0 at microseconds an instruction, so a guest stays in ring 3 and leaves by an
//! `out`. It reaches ring 0 only through an exception. Where it halts there says which one.

use std::ops::Range;

use kvm_bindings::{kvm_dtable, kvm_segment, kvm_sregs};
use lagvisor_abi::boot::{HYPERCALL, PAGE};
use lagvisor_sched::CpuId;

pub const GENERAL_PROTECTION: u32 = 13;
pub const PAGE_FAULT: u32 = 14;

/// The only I/O port that a guest may use.
pub const PORT: u16 = 0;
/// The hypercall page: `out PORT, al`, `ret`, and a `jmp` back to the `out`.
pub const HYPERCALL_CODE: [u8; 5] = [0xe6, PORT as u8, 0xc3, 0xeb, -5i8 as u8];
/// The address of that `ret`.
pub const HYPERCALL_RETURN: usize = HYPERCALL + 2;
/// The address of that `jmp`. An entry at the `out` itself may be taken for the end of the last exit.
pub const HYPERCALL_ENTRY: usize = HYPERCALL + 3;

/// The page of the segments, the gates and the handlers.
pub const TABLES: Range<usize> = PAGE..2 * PAGE;
const SEGMENTS: usize = TABLES.start;
const GATES: usize = SEGMENTS + 0x100;
const VECTORS: usize = 32;
/// Two bytes each, so that the address after a `hlt` is still its own handler's.
const HANDLERS: usize = GATES + 16 * VECTORS;

/// Each host CPU has an area of this size: a task state, and the stack that an exception lands on.
const AREA: usize = 256;
const TASK_STATE: usize = 104;

const RING0_CODE: u64 = 0x08;
const GUEST_DATA: u16 = 0x10 | 3;
const GUEST_CODE: u16 = 0x18 | 3;

/// What belongs at [`TABLES`].
pub fn tables() -> Vec<u8> {
    const HLT: u8 = 0xf4;
    // An interrupt gate that ring 3 may not name in an `int`.
    const GATE: u64 = 0x8e << 40 | RING0_CODE << 16;
    let mut words = vec![0, 0x00af_9b00_0000_ffff, 0x00cf_f300_0000_ffff, 0x00af_fb00_0000_ffff];
    words.resize((GATES - SEGMENTS) / 8, 0);
    words.extend((0..VECTORS).flat_map(|vector| [GATE | (HANDLERS + 2 * vector) as u64, 0]));
    words.into_iter().flat_map(u64::to_le_bytes).chain([HLT; 2 * VECTORS]).collect()
}

/// The pages that hold the areas of `cpus` host CPUs.
pub fn areas(cpus: usize) -> Range<usize> {
    TABLES.end..area(CpuId::from_index(cpus)).next_multiple_of(PAGE)
}

/// The start of the area of `cpu`.
pub fn area(cpu: CpuId) -> usize {
    TABLES.end + cpu.index() * AREA
}

/// What belongs there: a task state, and its map of forbidden ports.
pub fn task_state(cpu: CpuId) -> [u8; TASK_STATE + 2] {
    let mut state = [0; TASK_STATE + 2];
    state[4..12].copy_from_slice(&(area(cpu) + AREA).to_le_bytes());
    state[102] = TASK_STATE as u8;
    state[TASK_STATE..].copy_from_slice(&(!(1u16 << PORT)).to_le_bytes());
    state
}

/// Where an exception on `cpu` leaves the address of its instruction: the fifth word that it pushes.
pub fn saved_pc(cpu: CpuId) -> usize {
    area(cpu) + AREA - 5 * 8
}

/// The exception whose handler is at `pc`.
pub fn exception(pc: u64) -> Option<u32> {
    pc.checked_sub(HANDLERS as u64)
        .map(|offset| offset / 2)
        .filter(|&it| it < VECTORS as u64)
        .map(|it| it as u32)
}

/// `reset`, changed to ring 3 in long mode, on the page tables at `root`.
pub fn special_registers(reset: kvm_sregs, cpu: CpuId, root: usize) -> kvm_sregs {
    let [protected, no_fpu, extension_type, native_errors, write_protect, paging] = [0, 2, 4, 5, 16, 31];
    let [long_mode, long_mode_active, no_execute] = [8, 10, 11];
    let physical_address_extension = 5;
    let bits = |bits: &[u32]| bits.iter().map(|bit| 1 << bit).sum();

    let flat = kvm_segment { limit: u32::MAX, present: 1, dpl: 3, s: 1, g: 1, ..kvm_segment::default() };
    let null = kvm_segment { unusable: 1, ..kvm_segment::default() };
    let table = |base: usize, bytes: usize| kvm_dtable {
        base: base as u64,
        limit: bytes as u16 - 1,
        padding: [0; 3],
    };
    kvm_sregs {
        cs: kvm_segment { selector: GUEST_CODE, type_: 11, l: 1, ..flat },
        ss: kvm_segment { selector: GUEST_DATA, type_: 3, db: 1, ..flat },
        ds: null,
        es: null,
        fs: null,
        gs: null,
        ldt: null,
        tr: kvm_segment {
            base: area(cpu) as u64,
            limit: TASK_STATE as u32 + 1,
            type_: task_state_type(),
            present: 1,
            ..kvm_segment::default()
        },
        gdt: table(SEGMENTS, 4 * 8),
        idt: table(GATES, 16 * VECTORS),
        cr0: bits(&[protected, no_fpu, extension_type, native_errors, write_protect, paging]),
        cr3: root as u64,
        cr4: bits(&[physical_address_extension]),
        efer: bits(&[long_mode, long_mode_active, no_execute]),
        ..reset
    }
}

/// VT-x insists on a task state that is marked busy. AMD-V takes either kind, and QEMU's emulation of it reads
/// the map of ports only from one that is not.
fn task_state_type() -> u8 {
    let has_amd_v = std::arch::x86_64::__cpuid(0x8000_0001).ecx & 1 << 2 != 0;
    if has_amd_v { 9 } else { 11 }
}
