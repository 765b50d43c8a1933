/* What the libraries share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "doca_error.h"

struct doca_buf;
struct doca_ctx;
struct doca_dev;
struct doca_devinfo;
struct doca_gpu;
struct doca_mmap;

union doca_data {
    void *ptr;
    uint64_t u64;
};

enum doca_access_flag { DOCA_ACCESS_FLAG_LOCAL_READ_WRITE = 1 };
