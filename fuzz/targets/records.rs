//! The analysis of a run in which a guest writes anything to its trace ring.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| checks::records(bytes));
