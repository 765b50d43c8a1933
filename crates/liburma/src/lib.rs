//! The software device as `liburma.so.0`.
