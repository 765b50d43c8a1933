//! Links' control messages, offers and addresses.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| wharfage::fuzz::link(bytes));
