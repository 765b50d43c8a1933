//! Frames on NVIDIA GPUs.
