/* Receiving on the CPU. */
#pragma once

#include "doca_eth_rxq.h"

struct doca_eth_rxq_event_managed_recv;

typedef void (*doca_eth_rxq_event_managed_recv_handler_cb_t)(
    struct doca_eth_rxq_event_managed_recv *event, struct doca_buf *frame, union doca_data data);

doca_error_t doca_eth_rxq_event_managed_recv_register(
    struct doca_eth_rxq *rxq, union doca_data data,
    doca_eth_rxq_event_managed_recv_handler_cb_t received,
    doca_eth_rxq_event_managed_recv_handler_cb_t failed);
doca_error_t doca_eth_rxq_event_managed_recv_get_timestamp(
    const struct doca_eth_rxq_event_managed_recv *event, uint64_t *timestamp);
