/* Received frames. */
#pragma once

#include "doca_types.h"

doca_error_t doca_buf_get_data(const struct doca_buf *buf, void **data);
doca_error_t doca_buf_get_data_len(const struct doca_buf *buf, size_t *len);
doca_error_t doca_buf_dec_refcount(struct doca_buf *buf, uint16_t *left);
