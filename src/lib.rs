//! Safe, fast data movement between networks, processes and accelerators.

pub mod sys;
