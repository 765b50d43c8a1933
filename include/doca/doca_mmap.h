/* Memory that a NIC may write. */
#pragma once

#include "doca_types.h"

doca_error_t doca_mmap_create(struct doca_mmap **mmap);
doca_error_t doca_mmap_add_dev(struct doca_mmap *mmap, struct doca_dev *dev);
doca_error_t doca_mmap_set_memrange(struct doca_mmap *mmap, void *address, size_t len);
doca_error_t doca_mmap_set_dmabuf_memrange(struct doca_mmap *mmap, int fd, void *address,
                                           size_t offset, size_t len);
doca_error_t doca_mmap_set_permissions(struct doca_mmap *mmap, uint32_t access);
doca_error_t doca_mmap_start(struct doca_mmap *mmap);
doca_error_t doca_mmap_destroy(struct doca_mmap *mmap);
