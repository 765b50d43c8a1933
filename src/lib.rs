//! Safe, fast data movement between networks, processes and accelerators.
