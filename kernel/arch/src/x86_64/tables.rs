//! A CPU's descriptor tables: its segments, its gates, and the stack that a trap from ring 3 lands on.

use core::arch::asm;

pub const PAGE_FAULT_VECTOR: u64 = 14;
pub const TIMER_VECTOR: u64 = 32;
pub const IPI_VECTOR: u64 = 33;
pub const HYPERCALL_VECTOR: u64 = 34;
pub const SPURIOUS_VECTOR: u64 = 47;
pub const VECTORS: usize = 48;

const HOST_CODE: u64 = 0x08;
pub const GUEST_DATA: u64 = 0x10 | 3;
pub const GUEST_CODE: u64 = 0x18 | 3;
const TASK_STATE: u16 = 0x20;

#[repr(C)]
pub struct Tables {
    segments: [u64; 6],
    gates: [[u64; 2]; VECTORS],
    /// Puts the stack pointer in the task state on a multiple of eight.
    _padding: u32,
    task_state: [u32; 26],
}

impl Tables {
    pub fn new() -> Self {
        unsafe extern "C" {
            safe static trap_stubs: [[u8; 16]; VECTORS];
        }
        let gates = core::array::from_fn(|vector| {
            let stub = trap_stubs[vector].as_ptr() as u64;
            // An interrupt gate, which only ring 0 may name in an `int`, except for hypercalls.
            let kind: u64 = if vector as u64 == HYPERCALL_VECTOR { 0xee } else { 0x8e };
            [stub & 0xffff | HOST_CODE << 16 | kind << 40 | (stub >> 16) << 48, stub >> 32]
        });
        let mut task_state = [0; 26];
        // The map of allowed I/O ports starts past the end, so a guest is allowed none.
        task_state[25] = 0xffff << 16;
        let segments = [0, 0x00af_9b00_0000_ffff, 0x00cf_f300_0000_ffff, 0x00af_fb00_0000_ffff, 0, 0];
        Self { segments, gates, _padding: 0, task_state }
    }
}

/// Makes `tables` this CPU's, and returns where it reads its stack pointer on a trap from ring 3.
///
/// # Safety
///
/// They must be valid for ever, and used for nothing else.
pub unsafe fn load(tables: *mut Tables) -> *mut usize {
    #[repr(C, packed)]
    struct Pointer(u16, usize);
    fn pointer<T>(table: *const T) -> Pointer {
        Pointer(size_of::<T>() as u16 - 1, table.expose_provenance())
    }

    // SAFETY: the caller gives the tables away, and the host's code keeps its selector.
    unsafe {
        let Pointer(limit, base) = pointer(&raw const (*tables).task_state);
        let base = base as u64;
        (*tables).segments[4] = u64::from(limit) | (base & 0xff_ffff) << 16 | 0x89 << 40 | (base >> 24) << 56;
        (*tables).segments[5] = base >> 32;
        asm!(
            "lgdt [{segments}]",
            "lidt [{gates}]",
            "ltr {task_state:x}",
            segments = in(reg) &pointer(&raw const (*tables).segments),
            gates = in(reg) &pointer(&raw const (*tables).gates),
            task_state = in(reg) TASK_STATE,
        );
        (&raw mut (*tables).task_state[1]).cast()
    }
}
