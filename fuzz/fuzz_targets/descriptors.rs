//! Descriptors and addresses, as bytes and as text.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wharfage::fuzz::descriptors(bytes));
