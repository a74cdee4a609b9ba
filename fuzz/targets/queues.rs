//! The network device, under a driver that writes anything to its registers and rings.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lagvisor_vmm::checks::queues(bytes);
});
