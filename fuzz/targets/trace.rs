//! The readers of lagvisor's and Linux's traces.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| checks::trace(bytes));
