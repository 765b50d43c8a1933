// The stand-in's device-side receive calls. It has only those that NVIDIA's programs use, and does
// what is least convenient wherever those leave a choice:
// - slots go back to the NIC before a receive returns, and an index wraps only once;
// - a receive may run out of time with frames still waiting;
// - the thread that sees a bad completion returns at once, and no other hears of it;
// - MCST_AUTO goes by the architecture compiled for. A build for the CPU counts as an old one.
#pragma once

#include <doca_error.h>
#include <doca_stand_in_ring.h>

enum doca_gpu_dev_eth_exec_scope {
    DOCA_GPUNETIO_ETH_EXEC_SCOPE_THREAD,
    DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP,
    DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK,
};
enum doca_stand_in_flush {
    DOCA_GPUNETIO_ETH_MCST_DISABLED,
    DOCA_GPUNETIO_ETH_MCST_ENABLED,
    DOCA_GPUNETIO_ETH_MCST_AUTO,
};
enum doca_stand_in_nic_handler { DOCA_GPUNETIO_ETH_NIC_HANDLER_AUTO };
enum doca_stand_in_attributes {
    DOCA_GPUNETIO_ETH_RX_ATTR_NONE,
    DOCA_GPUNETIO_ETH_RX_ATTR_TS,
    DOCA_GPUNETIO_ETH_RX_ATTR_ALL,
};

struct doca_gpu_dev_eth_rxq_attr {
    uint64_t timestamp_ns;
    uint32_t bytes;
};

__device__ inline uint64_t doca_stand_in_slot(doca_gpu_eth_rxq *rxq, uint64_t index) {
    return index < rxq->pkt_num ? index : index - rxq->pkt_num;
}

__device__ inline uint64_t doca_gpu_dev_eth_rxq_get_pkt_addr(doca_gpu_eth_rxq *rxq, uint64_t index) {
    return rxq->pkt_addr + doca_stand_in_slot(rxq, index) * rxq->max_pkt_sz;
}

// All threads of the scope must call, or this never returns.
__device__ inline void doca_stand_in_meet(doca_gpu_dev_eth_exec_scope scope) {
    if (scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK) __syncthreads();
    if (scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP) __syncwarp();
}

// Waits for up to `most` frames, and says how many to take.
__device__ inline uint32_t doca_stand_in_await(volatile doca_gpu_eth_rxq *ring, uint64_t most,
                                               uint64_t timeout_ns) {
    for (const uint64_t start = clock64();
         ring->produced - ring->consumed < most && clock64() - start < timeout_ns;) {
        __nanosleep(1000);
    }
    const uint64_t waiting = ring->produced - ring->consumed;
    __threadfence_system();
    ring->receives = ring->receives + 1;
    if (ring->receives % 3 == 0) most = most / 16 + 1;
    return waiting < most ? waiting : most;
}

// One copy serves all callers, which saves nvcc most of its time.
__device__ __attribute__((noinline)) inline doca_error_t doca_stand_in_receive(
    doca_gpu_dev_eth_exec_scope scope, bool flushes, doca_stand_in_attributes attributes,
    doca_gpu_eth_rxq *rxq, uint32_t max_pkts, uint64_t timeout_ns, uint64_t *first, uint32_t *count,
    doca_gpu_dev_eth_rxq_attr *out) {
    const uint32_t threads = scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK  ? blockDim.x
                             : scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP ? 32
                                                                          : 1;
    const uint32_t lane = threadIdx.x % threads;
    const bool is_bounded = timeout_ns > 0 && max_pkts > 0 && max_pkts % threads == 0;
    if (flushes != (rxq->has_flush_queue != 0) || !is_bounded) __trap();
    volatile doca_gpu_eth_rxq *ring = rxq;
    if (lane == 0) {
        *count = doca_stand_in_await(ring, max_pkts - (threads == 1), timeout_ns);
        *first = *count > 0 ? ring->consumed % rxq->pkt_num : ~0ull;
    }
    doca_stand_in_meet(scope);

    // From the last lane, so that the first is not the one that hears of a failure.
    for (uint32_t i = threads - 1 - lane; i < *count; i += threads) {
        volatile doca_stand_in_completion *done =
            rxq->completions + doca_stand_in_slot(rxq, *first + i);
        if (done->failed) {
#ifndef __CUDACC__
            stand_in_let_thread_leave();
#endif
            return DOCA_ERROR_DRIVER;
        }
        if (attributes != DOCA_GPUNETIO_ETH_RX_ATTR_NONE) out[i].timestamp_ns = done->timestamp_ns;
        if (attributes == DOCA_GPUNETIO_ETH_RX_ATTR_ALL) out[i].bytes = done->bytes;
    }
    doca_stand_in_meet(scope);
    if (lane == 0) {
        __threadfence_system();
        ring->consumed = ring->consumed + *count;
    }
    return DOCA_SUCCESS;
}

template <doca_gpu_dev_eth_exec_scope scope, doca_stand_in_flush flush, doca_stand_in_nic_handler,
          doca_stand_in_attributes attributes>
__device__ doca_error_t doca_gpu_dev_eth_rxq_recv(doca_gpu_eth_rxq *rxq, uint32_t max_pkts,
                                                  uint64_t timeout_ns, uint64_t *first,
                                                  uint32_t *count, doca_gpu_dev_eth_rxq_attr *out) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
    constexpr bool flushes = flush == DOCA_GPUNETIO_ETH_MCST_ENABLED;
#else
    constexpr bool flushes = flush != DOCA_GPUNETIO_ETH_MCST_DISABLED;
#endif
    return doca_stand_in_receive(scope, flushes, attributes, rxq, max_pkts, timeout_ns, first, count,
                                 out);
}
