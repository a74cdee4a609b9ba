//! Scenarios, their steps, `--set` and `--vary`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| checks::scenario(bytes));
