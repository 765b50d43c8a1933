//! The software device's streams, rings and messages.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wharfage::fuzz::device(bytes));
