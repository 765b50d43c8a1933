//! Shared by the stand-in and the tests that drive it.

/// What the NIC did with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, u8)]
pub enum Fate {
    /// The queue with this index took it.
    Queue(u16),
    Kernel,
    Dropped,
    /// It was meant for a queue whose ring was full.
    NoRoom,
    /// It was meant for a queue on the CPU whose slots are too small.
    TooLong,
}
