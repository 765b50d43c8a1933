/* Receiving on a GPU. */
#pragma once

#include "doca_eth_rxq.h"

struct doca_gpu_eth_rxq;

doca_error_t doca_eth_rxq_gpu_enable_mcst_qp(struct doca_eth_rxq *rxq);
doca_error_t doca_eth_rxq_get_gpu_handle(const struct doca_eth_rxq *rxq,
                                         struct doca_gpu_eth_rxq **handle);
