//! Safe, fast data movement between networks, processes and accelerators.

mod memory;
pub mod packet;
pub mod soft;
mod sync;
pub mod sys;
pub mod urma;

pub use packet::{FlowPipe, RxQueue};
pub use sync::Wait;
pub use urma::Jetty;
