//! Safe, fast data movement between networks, processes and accelerators.

pub mod packet;

pub use packet::{FlowPipe, RxQueue};
