//! The Ascend HAL.
