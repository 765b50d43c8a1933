// What the host and one block of the kernel share. src/gpu/layout.rs has the host's half.
#pragma once

#include "frame.cuh"

namespace wharfage {
namespace detail {

// Changes whenever a layout does, so that the host refuses an image built for another.
constexpr u32 kVersion = 2;

// A block's running totals, in host memory.
struct Report {
    // Written last: the rest are at least as recent.
    u64 frames;
    u64 bytes;
    u64 overruns;
    // Receives from the NIC that found nothing.
    u64 idles;
    // DOCA's code, once a receive has failed.
    u64 error;
    u64 handler[kCounters];
};

// A block's task, and where it left off when the kernel last returned.
struct Station {
    // The block's own copy of the chunk that it is handling.
    u8 *staging;
    Report *report;
    // The number of the queue's chunk that may be handled now, if order matters.
    u64 *turn;
    // A ring of chunks in host memory, or a NicRing.
    void *source;
    // The number of this block's chunk. A queue's `stride` blocks take its chunks in rotation.
    u64 chunk;
    u32 stride;
    u32 slots, slot_size;
    u32 scope;
    u32 count, bytes, taken;
    u32 unused;
};

struct Launch {
    Station *stations;
    // In host memory.
    const u64 *stop;
    u64 lease_cycles;
    // Whether this launch only calls the handler's `end`.
    u64 is_last;
};

enum class Fetched { Frames, Nothing, Failure };

// A chunk is `bytes` of frames, a multiple of 16, and then four arrays of `count` elements.
__device__ inline Burst staged(const Station &station) {
    const u64 *timestamps = (const u64 *)(station.staging + station.bytes);
    const u32 *offsets = (const u32 *)(timestamps + station.count);
    const u32 *lengths = offsets + station.count;
    const u16 *link_types = (const u16 *)(lengths + station.count);
    return {station.staging, timestamps, offsets, lengths, link_types, station.count};
}

// Copies, as one of `lanes` threads, from aligned memory that another device wrote, and so past
// the caches. The loads are issued together, since each waits for the bus.
__device__ inline void fetch_bytes(u8 *to, const u8 *from, u32 len, u32 lane, u32 lanes) {
    constexpr u32 kInFlight = 4;
    const u32 words = (len + 15) / 16;
    for (u32 first = lane; first < words; first += kInFlight * lanes) {
        uint4 held[kInFlight] = {};
#pragma unroll
        for (u32 i = 0; i < kInFlight; i++) {
            const u32 at = first + i * lanes;
            if (at < words) held[i] = __ldcv((const uint4 *)from + at);
        }
#pragma unroll
        for (u32 i = 0; i < kInFlight; i++) {
            const u32 at = first + i * lanes;
            if (at < words) ((uint4 *)to)[at] = held[i];
        }
    }
}

// Keeps a block's report. Each block has its own, since PCIe may have no atomic operations.
// All threads of the block make every call together, unless it says otherwise.
class Tally {
  public:
    __device__ explicit Tally(Report *report) : report_(report) {
        if (threadIdx.x < kWords) words()[threadIdx.x] = peek((const u64 *)report + threadIdx.x);
        __syncthreads();
    }

    // For the first thread only, between barriers.
    __device__ static Report &totals() {
        __shared__ Report totals;
        return totals;
    }

    // Adds every thread's `amount` to one of the totals.
    __device__ static void add(u64 *total, u64 amount) {
        if (!__any_sync(~0u, amount != 0)) return;
        for (u32 distance = 16; distance > 0; distance /= 2) {
            amount += __shfl_down_sync(~0u, amount, distance);
        }
        if (threadIdx.x % 32 == 0) atomicAdd(total, amount);
    }

    // Counts `frames` more and shows the host all totals.
    __device__ void publish(u32 frames) const {
        __syncthreads();
        const u32 me = threadIdx.x;
        if (0 < me && me < kWords) poke((u64 *)report_ + me, words()[me]);
        __syncwarp();
        if (me == 0) release(&report_->frames, totals().frames += frames);
        __syncthreads();
    }

    // Shows the host an error, and the block at its next barrier. Any one thread may call this.
    __device__ Fetched fail(u64 error) const {
        atomicMax(&totals().error, error);
        release(&report_->error, error);
        return Fetched::Failure;
    }

  private:
    static constexpr u32 kWords = sizeof(Report) / sizeof(u64);
    __device__ static u64 *words() { return (u64 *)&totals(); }

    Report *report_;
};

// Ends a launch after a while. Freeing memory, loading a module and synchronising the context all
// wait for every running kernel, and would wait for ever for one that stayed.
class Lease {
  public:
    __device__ explicit Lease(const Launch &launch) : launch_(launch), start_(clock64()) {}

    // The first thread decides for all, which would otherwise part around a barrier.
    __device__ bool is_over() { return __syncthreads_or(threadIdx.x == 0 && check()); }

  private:
    // The flag is a bus round trip away, so it is read only about every 50 microseconds.
    static constexpr u64 kCyclesPerLook = 1 << 16;

    __device__ bool check() {
        const u64 age = clock64() - start_;
        if (age >= launch_.lease_cycles) return true;
        if (age < next_look_) return false;
        next_look_ = age + kCyclesPerLook;
        return peek(launch_.stop) != 0;
    }

    const Launch launch_;
    const u64 start_;
    u64 next_look_ = 0;
};

}  // namespace detail
}  // namespace wharfage
