/* GPUs and their memory. */
#pragma once

#include "doca_types.h"

enum doca_gpu_mem_type {
    DOCA_GPU_MEM_TYPE_GPU = 0,
    DOCA_GPU_MEM_TYPE_GPU_CPU = 1,
    DOCA_GPU_MEM_TYPE_CPU_GPU = 2,
};

doca_error_t doca_gpu_create(const char *pci_address, struct doca_gpu **gpu);
doca_error_t doca_gpu_destroy(struct doca_gpu *gpu);
doca_error_t doca_gpu_mem_alloc(struct doca_gpu *gpu, size_t size, size_t alignment,
                                enum doca_gpu_mem_type type, void **on_gpu, void **on_cpu);
doca_error_t doca_gpu_mem_free(struct doca_gpu *gpu, void *on_gpu);
doca_error_t doca_gpu_dmabuf_fd(struct doca_gpu *gpu, void *on_gpu, size_t size, int *fd);
