// Takes frames from a DOCA GPUNetIO queue. Needs nvcc and the SDK's headers.
#pragma once

#ifndef DOCA_ALLOW_EXPERIMENTAL_API
#define DOCA_ALLOW_EXPERIMENTAL_API
#endif
#include <doca_gpunetio_dev_eth_rxq.cuh>

#include "doca_ring.cuh"
#include "station.cuh"

namespace wharfage {
namespace detail {

// Frames are copied out of the ring, and count as received only if the NIC is then shown not to
// have come round to them.
class Doca {
  public:
    // After a failure the thread must leave the kernel without meeting another barrier.
    __device__ static Fetched fetch(Station &station, const Tally &tally) {
        __shared__ Received received;
        NicRing &ring = *(NicRing *)station.source;
        if (!is_laid_out_as_expected(ring)) return tally.fail(kUnexpectedRing);
        const bool has_sound_marks = !ring.is_lapped || ring.mark_again();

        // Only the thread that saw a bad completion hears of it, and it may have left the receive
        // with the others still at a barrier there. Its exit frees them.
        const doca_error_t status = receive(ring, station.scope, received);
        if (status != DOCA_SUCCESS) return tally.fail(status);
        __syncthreads();
        if (Tally::totals().error != 0) return Fetched::Failure;
        const u64 fault = find_fault(ring, received);
        if (__syncthreads_or(fault != 0)) return fault != 0 ? tally.fail(fault) : Fetched::Failure;

        const u32 count = received.count;
        if (count == 0) {
            // The ring was empty after the marks were written, so they hit no frame.
            if (threadIdx.x == 0) ring.is_lapped = false, Tally::totals().idles++;
            tally.publish(0);
            return Fetched::Nothing;
        }
        const u32 first = received.first % ring.slots;
        // Looking first as well lets a receiver that is behind catch up without copying.
        bool is_clear = has_sound_marks && ring.is_clear(first), is_spoilt = false;
        if (is_clear) {
            stage(station, ring, received);
            is_spoilt = mark_slots(ring, first, staged(station));
            is_clear = ring.is_clear(first);
        }
        if (threadIdx.x == 0) ring.next = (first + count) % ring.slots, ring.is_lapped = !is_clear;
        if (is_clear && !is_spoilt) return Fetched::Frames;
        station.count = station.taken = 0;
        if (threadIdx.x == 0) Tally::totals().overruns += count;
        tally.publish(0);
        return Fetched::Nothing;
    }

  private:
    static constexpr u32 kMaxFrames = 1024;
    // A receive returns only when it is full or this time is up.
    static constexpr u64 kTimeoutNs = 100000;
    static constexpr u32 kLanesPerFrame = 8;
    static constexpr u16 kEthernet = 1;
    static constexpr u32 kEthernetHeaderBytes = 14;
    static constexpr u64 kUnexpectedRing = ~0ull, kUnexpectedLength = ~1ull;
    enum Scope : u32 { kThread, kWarp, kBlock };

    // The host refuses a ring of fewer than kMaxFrames slots.
    static_assert(kThreads + 2 * NicRing::kMargin <= kMaxFrames, "mark_again needs the room");

    struct Received {
        uint64_t first;
        uint32_t count;
        doca_gpu_dev_eth_rxq_attr frames[kMaxFrames];
    };

    // A multiple of the threads in every scope, as DOCA needs.
    __device__ static u32 most_frames(const NicRing &ring) {
        return ring.slots >= 4 * kMaxFrames ? kMaxFrames : kThreads;
    }

    __device__ static const u8 *address(const NicRing &ring, u64 index) {
        return (const u8 *)doca_gpu_dev_eth_rxq_get_pkt_addr((doca_gpu_eth_rxq *)ring.queue, index);
    }

    // MCST_AUTO makes the flush without which a GPU before Hopper may not see the NIC's writes. It
    // may go by the architecture compiled for, and PTX also runs on later GPUs, which have no queue
    // to flush with.
    __device__ static doca_error_t receive(const NicRing &ring, u32 scope, Received &out) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 900
        if (!ring.has_flush_queue) {
            return receive_with<DOCA_GPUNETIO_ETH_MCST_DISABLED>(ring, scope, out);
        }
#endif
        return receive_with<DOCA_GPUNETIO_ETH_MCST_AUTO>(ring, scope, out);
    }

    template <auto flush>
    __device__ static doca_error_t receive_with(const NicRing &ring, u32 scope, Received &out) {
        if (scope == kBlock) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK, flush>(ring, out);
        }
        if (scope == kWarp && threadIdx.x < 32) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP, flush>(ring, out);
        }
        if (scope == kThread && threadIdx.x == 0) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_THREAD, flush>(ring, out);
        }
        return DOCA_SUCCESS;
    }

    template <doca_gpu_dev_eth_exec_scope scope, auto flush>
    __device__ static doca_error_t receive_in(const NicRing &ring, Received &out) {
        return doca_gpu_dev_eth_rxq_recv<scope, flush, DOCA_GPUNETIO_ETH_NIC_HANDLER_AUTO,
                                         DOCA_GPUNETIO_ETH_RX_ATTR_ALL>(
            (doca_gpu_eth_rxq *)ring.queue, most_frames(ring), kTimeoutNs, &out.first, &out.count,
            out.frames);
    }

    // DOCA does not say where it put the slots or how many it made, and the marks depend on both.
    __device__ static bool is_laid_out_as_expected(const NicRing &ring) {
        return address(ring, 0) == ring.start && address(ring, ring.slots) == ring.start &&
               address(ring, ring.slots - 1) == ring.slot(ring.slots - 1);
    }

    // What is wrong with this thread's share of a receive, or 0.
    __device__ static u64 find_fault(const NicRing &ring, const Received &received) {
        if (received.count == 0) return 0;
        const u32 first = received.first % ring.slots;
        const bool follows = first == ring.next || ring.next == NicRing::kAnySlot;
        if (!follows || received.count > most_frames(ring)) return kUnexpectedRing;
        for (u32 i = threadIdx.x; i < received.count; i += kThreads) {
            const u32 len = received.frames[i].bytes;
            if (len < kEthernetHeaderBytes || len > ring.slot_size) return kUnexpectedLength;
        }
        return 0;
    }

    __device__ static void stage(Station &station, const NicRing &ring, const Received &received) {
        const u32 slot_size = ring.slot_size;
        station.count = received.count;
        station.bytes = received.count * slot_size;
        station.taken = 0;
        const Burst burst = staged(station);
        const u32 lane = threadIdx.x % kLanesPerFrame;
        for (u32 i = threadIdx.x / kLanesPerFrame; i < burst.size; i += kThreads / kLanesPerFrame) {
            const u32 offset = i * slot_size, len = received.frames[i].bytes;
            const u8 *slot = address(ring, received.first + i);
            fetch_bytes(station.staging + offset, slot, len, lane, kLanesPerFrame);
            if (lane == 0) {
                const_cast<u64 *>(burst.timestamps)[i] = received.frames[i].timestamp_ns;
                const_cast<u32 *>(burst.offsets)[i] = offset;
                const_cast<u32 *>(burst.lengths)[i] = len;
                const_cast<u16 *>(burst.link_types)[i] = kEthernet;
            }
        }
        __syncthreads();
    }

    // Marks the slots that `burst` was copied from. True if one of its frames had a mark over it.
    __device__ static bool mark_slots(const NicRing &ring, u32 first, const Burst &burst) {
        bool is_spoilt = false;
        for (u32 i = threadIdx.x; i < burst.size; i += kThreads) {
            is_spoilt |= ring.is_mark(burst[i].data);
            ring.set_mark(first + i);
        }
        return __syncthreads_or(is_spoilt);
    }
};

}  // namespace detail
}  // namespace wharfage
