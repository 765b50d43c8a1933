// Takes frames from a DOCA GPUNetIO queue. Needs nvcc and the SDK's headers.
#pragma once

#ifndef DOCA_ALLOW_EXPERIMENTAL_API
#define DOCA_ALLOW_EXPERIMENTAL_API
#endif
#include <doca_gpunetio_dev_eth_rxq.cuh>

#include "station.cuh"

namespace wharfage {
namespace detail {

// DOCA gives slots back to the NIC before its receive returns. So frames are copied out, and
// count as received only if the NIC is then shown not to have come round to them.
class Doca {
  public:
    __device__ static Fetched fetch(Station &station, const Tally &tally) {
        __shared__ Received received;
        const u32 most = station.slots >= 4 * kMaxFrames ? kMaxFrames : kThreads;
        u64 status = receive(station, most, received);
        if (threadIdx.x == 0 && !wraps_as_expected(station)) status = kUnexpectedRing;
        // A bad completion is reported only to the thread that saw it.
        if (__syncthreads_or(status != DOCA_SUCCESS)) {
            if (status != DOCA_SUCCESS) atomicMax(&Tally::totals().error, status);
            tally.publish(0);
            return Fetched::Failure;
        }
        const u32 count = received.count;
        // Looking first as well lets a receiver that is behind catch up without copying.
        if (count > 0 && is_intact(station, received)) {
            stage(station, received);
            if (is_intact(station, received)) return Fetched::Frames;
            station.count = station.taken = 0;
        }
        if (threadIdx.x == 0) {
            Tally::totals().overruns += count;
            Tally::totals().idles += count == 0;
        }
        tally.publish(0);
        return Fetched::Nothing;
    }

  private:
    static constexpr u32 kMaxFrames = 1024;
    // A receive returns only when it is full or this time is up.
    static constexpr u64 kTimeoutNs = 100000;
    // How many frames the NIC is allowed to be writing ahead of their completions.
    static constexpr u32 kMargin = 256;
    // Later than this is no time stamp: the entry has never been written.
    static constexpr u64 kHorizonNs = 1ull << 50;
    static constexpr u32 kLanesPerFrame = 8;
    static constexpr u16 kEthernet = 1;
    static constexpr u64 kUnexpectedRing = ~0ull;
    enum Scope : u32 { kThread, kWarp, kBlock };

    struct Received {
        uint64_t first;
        uint32_t count;
        doca_gpu_dev_eth_rxq_attr frames[kMaxFrames];
    };

    __device__ static doca_gpu_eth_rxq *queue(const Station &station) {
        return (doca_gpu_eth_rxq *)station.source;
    }

    __device__ static doca_error_t receive(const Station &station, u32 most, Received &out) {
        if (station.scope == kBlock) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK>(station, most, out);
        }
        if (station.scope == kWarp && threadIdx.x < 32) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP>(station, most, out);
        }
        if (station.scope == kThread && threadIdx.x == 0) {
            return receive_in<DOCA_GPUNETIO_ETH_EXEC_SCOPE_THREAD>(station, most, out);
        }
        return DOCA_SUCCESS;
    }

    // MCST_AUTO makes the flush without which a GPU before Hopper may not see the NIC's writes.
    template <doca_gpu_dev_eth_exec_scope scope>
    __device__ static doca_error_t receive_in(const Station &station, u32 most, Received &out) {
        return doca_gpu_dev_eth_rxq_recv<scope, DOCA_GPUNETIO_ETH_MCST_AUTO,
                                         DOCA_GPUNETIO_ETH_NIC_HANDLER_AUTO,
                                         DOCA_GPUNETIO_ETH_RX_ATTR_ALL>(
            queue(station), most, kTimeoutNs, &out.first, &out.count, out.frames);
    }

    // DOCA does not say how many slots it made, and `is_intact` depends on it.
    __device__ static bool wraps_as_expected(const Station &station) {
        const u64 start = doca_gpu_dev_eth_rxq_get_pkt_addr(queue(station), 0);
        return doca_gpu_dev_eth_rxq_get_pkt_addr(queue(station), station.slots) == start &&
               doca_gpu_dev_eth_rxq_get_pkt_addr(queue(station), station.slots / 2) != start;
    }

    // The NIC fills slots in order, and stamps each. While the slot kMargin before the first frame
    // still has a stamp no later than that frame's, the NIC is at least as far from the frame.
    __device__ static bool is_intact(const Station &station, const Received &received) {
        __syncthreads();
        bool intact = false;
        if (threadIdx.x == 0) {
            __threadfence_system();
            const u64 stamp = received.frames[0].timestamp_ns;
            const u64 guard = (received.first + station.slots - kMargin) % station.slots;
            const u64 ahead = doca_gpu_dev_eth_rxq_get_pkt_ts(queue(station), guard) - stamp;
            intact = (ahead == 0 || ahead > kHorizonNs) &&
                     doca_gpu_dev_eth_rxq_get_pkt_ts(queue(station), received.first) == stamp;
        }
        return __syncthreads_or(intact);
    }

    __device__ static void stage(Station &station, const Received &received) {
        station.count = received.count;
        station.bytes = received.count * station.slot_size;
        station.taken = 0;
        const Burst burst = staged(station);
        const u32 lane = threadIdx.x % kLanesPerFrame;
        for (u32 i = threadIdx.x / kLanesPerFrame; i < burst.size; i += kThreads / kLanesPerFrame) {
            const u32 offset = i * station.slot_size;
            const u32 len = min((u32)received.frames[i].bytes, station.slot_size);
            const u64 slot = doca_gpu_dev_eth_rxq_get_pkt_addr(queue(station), received.first + i);
            fetch_bytes(station.staging + offset, (const u8 *)slot, len, lane, kLanesPerFrame);
            if (lane == 0) {
                const_cast<u64 *>(burst.timestamps)[i] = received.frames[i].timestamp_ns;
                const_cast<u32 *>(burst.offsets)[i] = offset;
                const_cast<u32 *>(burst.lengths)[i] = len;
                const_cast<u16 *>(burst.link_types)[i] = kEthernet;
            }
        }
    }
};

}  // namespace detail
}  // namespace wharfage
