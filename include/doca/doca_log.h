/* The SDK's own messages. */
#pragma once

#include "doca_types.h"

struct doca_log_backend;

enum doca_log_level {
    DOCA_LOG_LEVEL_ERROR = 30,
    DOCA_LOG_LEVEL_WARNING = 40,
    DOCA_LOG_LEVEL_INFO = 50,
    DOCA_LOG_LEVEL_DEBUG = 60,
};

doca_error_t doca_log_backend_create_with_buf_sdk(char *buffer, size_t capacity,
                                                  void (*flush)(char *),
                                                  struct doca_log_backend **backend);
doca_error_t doca_log_backend_set_sdk_level(struct doca_log_backend *backend, uint32_t level);
