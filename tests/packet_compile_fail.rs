//! Misuses of bursts that must not compile.

#[test]
fn a_burst_cannot_outlive_the_next_receive_or_its_queue() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/burst_*.rs");
}
