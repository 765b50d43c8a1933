//! Misuses that must not compile.

#[test]
fn posted_buffers_and_spent_bursts_are_out_of_reach() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
