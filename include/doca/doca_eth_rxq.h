/* Receive queues. */
#pragma once

#include "doca_types.h"

struct doca_eth_rxq;

enum doca_eth_rxq_type {
    DOCA_ETH_RXQ_TYPE_CYCLIC = 0,
    DOCA_ETH_RXQ_TYPE_MANAGED_MEMPOOL = 1,
    DOCA_ETH_RXQ_TYPE_REGULAR = 2,
};

enum doca_eth_rxq_data_path_type {
    DOCA_ETH_RXQ_DATA_PATH_TYPE_CPU,
    DOCA_ETH_RXQ_DATA_PATH_TYPE_GPU,
};

doca_error_t doca_eth_rxq_cap_is_type_supported(const struct doca_devinfo *info,
                                                enum doca_eth_rxq_type type,
                                                enum doca_eth_rxq_data_path_type path);
doca_error_t doca_eth_rxq_cap_get_max_burst_size(const struct doca_devinfo *info, uint32_t *max);
doca_error_t doca_eth_rxq_cap_get_max_packet_size(const struct doca_devinfo *info, uint32_t *max);
doca_error_t doca_eth_rxq_estimate_packet_buf_size(enum doca_eth_rxq_type type, uint32_t rate,
                                                   uint16_t max_time, uint32_t packet_size,
                                                   uint32_t burst, uint8_t log_lro,
                                                   uint16_t headroom, uint16_t tailroom,
                                                   uint32_t *size);
doca_error_t doca_eth_rxq_create(struct doca_dev *dev, uint32_t burst, uint32_t packet_size,
                                 struct doca_eth_rxq **rxq);
doca_error_t doca_eth_rxq_destroy(struct doca_eth_rxq *rxq);
doca_error_t doca_eth_rxq_set_type(struct doca_eth_rxq *rxq, enum doca_eth_rxq_type type);
doca_error_t doca_eth_rxq_set_timestamp(struct doca_eth_rxq *rxq, uint8_t enable);
doca_error_t doca_eth_rxq_set_pkt_buf(struct doca_eth_rxq *rxq, struct doca_mmap *mmap,
                                      uint32_t offset, uint32_t len);
doca_error_t doca_eth_rxq_apply_queue_id(struct doca_eth_rxq *rxq, uint16_t id);
struct doca_ctx *doca_eth_rxq_as_doca_ctx(struct doca_eth_rxq *rxq);
