//! Scenarios, their steps, `--set` and `--vary`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| lagvisor::checks::scenario(bytes));
