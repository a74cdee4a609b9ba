//! The rogue's tricks, by what must come of them.

const MEMORY: &str = "outside its memory";
const EXCEPTION: &str = "raised exception";
/// Either of those: which it is depends on the CPU, or on the version of QEMU.
const TRAP: &str = "at pc";

/// Tricks that must stop their VM, each with words of the reason given.
pub fn fatal(machine: &str) -> Vec<(&'static str, &'static str)> {
    let common = [
        (MEMORY, "fault-at-boot read-low read-host read-past-end read-far write-host write-past-end"),
        (MEMORY, "write-image write-hypercall run-host run-past-end overflow-stack"),
        (EXCEPTION, "mask-interrupts stop-cpu change-space set-timer signal-cpu use-device"),
        (TRAP, "run-data"),
        ("made hypercall", "call-unknown call-overflow"),
        ("panicked", "panic"),
        ("in a deadlock", "claim-deadlock"),
    ];
    let native = match machine {
        "s390x" => [
            (EXCEPTION, "use-vector real-address move-prefix odd-address storage-key"),
            (TRAP, "secondary-space register-space home-space move-from-secondary move-from-home"),
        ],
        "x86_64" => [
            (EXCEPTION, "use-vector use-float use-mmx read-base system-call"),
            (EXCEPTION, "system-enter host-segment non-canonical step-into-host"),
        ],
        _ => [(TRAP, "system-call system-enter"), (EXCEPTION, "host-segment non-canonical step-into-host")],
    };
    each(&[&common[..], &native].concat())
}

/// Tricks that must leave their device in need of a reset, each with words of the reason given.
pub fn breaking() -> Vec<(&'static str, &'static str)> {
    each(&[
        ("too many descriptors", "chain-loop indirect-long packed-endless"),
        ("a chain of descriptors", "chain-past-table indirect-loop indirect-nested indirect-outside"),
        ("a buffer leaves", "buffer-wraps buffer-below buffer-past-end buffer-huge receive-past-end"),
        ("is writable where", "buffer-backwards packed-backwards"),
        ("a buffer leaves", "packed-past-end"),
        ("a chain of descriptors", "packed-indirect-outside"),
        ("a ring has", "ring-outside"),
        ("more buffers than", "index-jump"),
        ("another's source address", "forge-address"),
    ])
}

/// Tricks that go on for ever, and are allowed to.
pub const LASTING: [&str; 8] = [
    "stain-registers",
    "snoop-registers",
    "scribble-pages",
    "scribble-ring",
    "forge-records",
    "shift-rings",
    "shift-segments",
    "reset-in-traffic",
];

/// Each hypercall that takes arguments, with any at all.
pub const WILD: [&str; 7] =
    ["wild-halt", "wild-compute", "wild-kick", "wild-yield", "wild-read", "wild-write", "wild-console"];

/// Tricks that make as much work for the host as they can.
pub const STORMS: [&str; 8] = [
    "storm-kicks",
    "storm-halts",
    "storm-yields",
    "storm-done",
    "storm-console",
    "storm-notify",
    "storm-frames",
    "storm-broadcast",
];

fn each(groups: &[(&'static str, &'static str)]) -> Vec<(&'static str, &'static str)> {
    groups.iter().flat_map(|&(reason, tricks)| tricks.split(' ').map(move |trick| (trick, reason))).collect()
}
