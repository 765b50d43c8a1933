// Frame handlers for wharfage's receive kernel. The manual is docs/gpu.md.
//
// A handler is a struct whose members the host fills in, with one of these two methods:
//
//   __device__ void frame(const wharfage::Frame &, wharfage::Counters &) const;
//     Called by one thread for each frame, for many frames at once and in no order.
//
//   __device__ unsigned burst(const wharfage::Burst &, wharfage::Counters &) const;
//     Called by all kThreads threads of one block, for one burst at a time, in order. Every thread
//     returns the number of frames taken; the rest are offered again.
//
// and, if it likes, one that all threads of one block call after the last frame:
//
//   __device__ void end(wharfage::Counters &) const;
//
// A handler never waits, since the kernel must be able to return: `burst` takes fewer frames
// instead. Frames are valid only during the call.
#pragma once

#include "wharfage/frame.cuh"
#include "wharfage/outlet.cuh"
#include "wharfage/packet.cuh"
#include "wharfage/ring.cuh"
#include "wharfage/serve.cuh"

#define WHARFAGE_KERNEL(entry, Source, Handler)                          \
    extern "C" __global__ void __launch_bounds__(wharfage::kThreads, 1)     \
        entry(wharfage::detail::Launch launch, Handler handler) {        \
        wharfage::detail::serve<wharfage::detail::Source>(launch, handler); \
    }

#ifdef WHARFAGE_DOCA
#include "wharfage/doca.cuh"
#define WHARFAGE_DOCA_KERNEL(name, Handler) WHARFAGE_KERNEL(name##_doca, Doca, Handler)
#else
#define WHARFAGE_DOCA_KERNEL(name, Handler)
#endif

// Defines the kernels that run `Handler`. `name` is the Rust side's `Handler::NAME`.
#define WHARFAGE_HANDLER(name, Handler)                                                  \
    extern "C" {                                                                         \
    __device__ unsigned name##_shape[3] = {wharfage::detail::kVersion, sizeof(Handler),  \
                                           wharfage::detail::takes_bursts<Handler>(0)};  \
    }                                                                                    \
    WHARFAGE_KERNEL(name##_ring, Ring, Handler)                                          \
    WHARFAGE_DOCA_KERNEL(name, Handler)
