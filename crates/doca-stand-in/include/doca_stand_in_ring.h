/* How the stand-in's NIC hands frames to the stand-in's device-side calls. */
#pragma once

#include <stdint.h>

struct doca_stand_in_completion {
    uint64_t timestamp_ns;
    uint32_t bytes;
    uint32_t failed;
};

/* Frame n is in slot n % pkt_num. The NIC may rewrite a slot as soon as `consumed` has passed it. */
struct doca_gpu_eth_rxq {
    uint64_t pkt_addr;
    uint32_t pkt_num, max_pkt_sz;
    struct doca_stand_in_completion *completions;
    uint64_t produced;
    uint64_t consumed;
    uint32_t has_flush_queue;
    uint32_t receives;
};
