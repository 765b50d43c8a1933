// The stand-in's device-side receive calls. They keep the awkward rules of the real ones: slots go
// back to the NIC before a receive returns, one thread alone hears of a bad completion, and an
// index wraps only once.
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

__device__ inline uint64_t doca_gpu_dev_eth_rxq_get_pkt_ts(doca_gpu_eth_rxq *rxq, uint64_t index) {
    return *(volatile uint64_t *)&rxq->completions[doca_stand_in_slot(rxq, index)].timestamp_ns;
}

// All threads of the scope must call, or this never returns.
template <doca_gpu_dev_eth_exec_scope scope> __device__ void doca_stand_in_meet() {
    if (scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK) __syncthreads();
    if (scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP) __syncwarp();
}

template <doca_gpu_dev_eth_exec_scope scope, doca_stand_in_flush flush, doca_stand_in_nic_handler,
          doca_stand_in_attributes attributes>
__device__ doca_error_t doca_gpu_dev_eth_rxq_recv(doca_gpu_eth_rxq *rxq, uint32_t max_pkts,
                                                  uint64_t timeout_ns, uint64_t *first,
                                                  uint32_t *count, doca_gpu_dev_eth_rxq_attr *out) {
    const uint32_t threads = scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_BLOCK  ? blockDim.x
                             : scope == DOCA_GPUNETIO_ETH_EXEC_SCOPE_WARP ? 32
                                                                          : 1;
    const uint32_t lane = threadIdx.x % threads;
    const bool omits_flush = rxq->has_flush_queue && flush == DOCA_GPUNETIO_ETH_MCST_DISABLED;
    if (omits_flush || timeout_ns == 0 || max_pkts == 0 || max_pkts % threads != 0) {
        return DOCA_ERROR_INVALID_VALUE;
    }
    volatile doca_gpu_eth_rxq *ring = rxq;
    if (lane == 0) {
        const uint64_t most = max_pkts - (threads == 1), start = clock64();
        while (ring->produced - ring->consumed < most && clock64() - start < timeout_ns) {
            __nanosleep(1000);
        }
        const uint64_t waiting = ring->produced - ring->consumed;
        __threadfence_system();
        *count = waiting < most ? waiting : most;
        *first = *count > 0 ? ring->consumed % rxq->pkt_num : ~0ull;
    }
    doca_stand_in_meet<scope>();

    doca_error_t status = DOCA_SUCCESS;
    // From the last lane, so that the first is not the one that hears of a failure.
    for (uint32_t i = threads - 1 - lane; i < *count; i += threads) {
        volatile doca_stand_in_completion *done =
            rxq->completions + doca_stand_in_slot(rxq, *first + i);
        if (done->failed) status = DOCA_ERROR_DRIVER;
        if (attributes != DOCA_GPUNETIO_ETH_RX_ATTR_NONE) out[i].timestamp_ns = done->timestamp_ns;
        if (attributes == DOCA_GPUNETIO_ETH_RX_ATTR_ALL) out[i].bytes = done->bytes;
    }
    doca_stand_in_meet<scope>();
    if (lane == 0) {
        __threadfence_system();
        ring->consumed = ring->consumed + *count;
        // Lets a NIC that is waiting for room overwrite them.
        if (*count > 0) __nanosleep(1000);
    }
    return status;
}
