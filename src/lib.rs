//! Safe, fast data movement between networks, processes and accelerators.

mod link;
mod memory;
pub mod packet;
pub mod queue;
pub mod soft;
mod sync;
pub mod sys;
pub mod urma;

pub use packet::{FlowPipe, RxQueue};
pub use queue::QueChan;
pub use sync::Wait;
pub use urma::Jetty;
