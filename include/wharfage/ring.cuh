// Takes chunks of frames from a ring in pinned host memory.
#pragma once

#include "station.cuh"

namespace wharfage {
namespace detail {

// A slot starts with a word that is 0 while the host owns it, and else the chunk's count and bytes.
struct Ring {
    static constexpr u32 kHeaderBytes = 128;
    static constexpr u32 kBytesPerDescriptor = 18;

    __device__ static Fetched fetch(Station &station, const Tally &) {
        u8 *slot = (u8 *)station.source + station.chunk % station.slots * station.slot_size;
        const u64 posted = from_first_thread(threadIdx.x == 0 ? acquire((const u64 *)slot) : 0);
        if (posted == 0) return Fetched::Nothing;

        station.count = posted >> 32;
        station.bytes = (u32)posted;
        station.taken = 0;
        const u32 len = station.bytes + station.count * kBytesPerDescriptor;
        fetch_bytes(station.staging, slot + kHeaderBytes, len, threadIdx.x, kThreads);
        __syncthreads();
        if (threadIdx.x == 0) release((u64 *)slot, 0);
        return Fetched::Frames;
    }
};

}  // namespace detail
}  // namespace wharfage
