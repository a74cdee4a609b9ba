//! A vhost-user port, under a front end that sends any messages and writes anything to its rings.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lagvisor_vmm::checks::vhost_user(bytes);
});
