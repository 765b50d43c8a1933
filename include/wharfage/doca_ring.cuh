// The slots that the NIC fills, and how a block tells that the NIC has not come round to them.
//
// DOCA gives slots back to the NIC before its receive returns, and does not say where the NIC is.
// So every slot that has been read gets a mark over its first bytes, which the next frame wipes
// out. The NIC fills slots in order: while the slot kMargin before a burst has its mark, the NIC
// has not reached the burst. The host marks all slots before the first frame.
#pragma once

#include "frame.cuh"

namespace wharfage {
namespace detail {

// In GPU memory, and used by one block. src/gpu/layout.rs has the host's half.
// All threads of the block make each call that says `together`.
struct NicRing {
    // How far out of order the NIC's writes may become visible, in slots.
    static constexpr u32 kMargin = 256;
    static constexpr u32 kAnySlot = ~0u;

    // DOCA's queue.
    void *queue;
    u8 *start;
    // Random, so that no sender can put it in a frame.
    u64 mark;
    u32 slots, slot_size;
    // The slot of the next frame to be received, once there has been one.
    u32 next;
    // Whether a mark may have been written over a frame, where it would hide the NIC's passing.
    u16 is_lapped;
    u16 has_flush_queue;

    __device__ u8 *slot(u32 index) const { return start + (u64)(index % slots) * slot_size; }

    __device__ bool is_mark(const u8 *frame) const { return peek((const u64 *)frame) == mark; }

    __device__ void set_mark(u32 index) const { poke((u64 *)slot(index), mark); }

    // Together. Whether all that the block has done to the slots from `first` on came before the
    // NIC's next lap.
    __device__ bool is_clear(u32 first) const {
        __syncthreads();
        if (threadIdx.x == 0) __threadfence_system();
        return __syncthreads_or(threadIdx.x == 0 && is_mark(slot(first + slots - kMargin)));
    }

    // Together, after a lap. Marks the slots before `next` again, and says whether the NIC was seen
    // to be too far from them for that to have hit a frame. The slots from `next` on have not been
    // given back, so a mark that vanishes there shows that the NIC was no further. Frames that were
    // already waiting in them are spoilt.
    __device__ bool mark_again() const {
        constexpr u32 kWatchNs = 10000;
        if (threadIdx.x < kMargin) set_mark(next + slots - kMargin + threadIdx.x);
        __threadfence_system();
        __syncthreads();
        set_mark(next + threadIdx.x);
        __threadfence_system();
        if (threadIdx.x == 0) __nanosleep(kWatchNs);
        __syncthreads();
        return __syncthreads_or(!is_mark(slot(next + threadIdx.x)));
    }
};

}  // namespace detail
}  // namespace wharfage
