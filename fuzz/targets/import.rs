//! The readers of other tools' files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| checks::import(bytes));
