// libfabric's shm provider.

#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include "driver.h"

#define CHECK(call) require((call) >= 0, #call " failed")

enum { MAX_POSTED = 16384 };

struct endpoint {
    struct fid_ep *handle;
    struct fid_cq *queue;
    struct fid_av *table;
    fi_addr_t peer;
    size_t inject_size;
};

static struct endpoint *open_endpoint(char address[ADDRESS_BYTES]) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("shm");
    CHECK(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fi_av_attr table = {.type = FI_AV_TABLE};
    struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_CONTEXT, .size = MAX_POSTED};
    size_t len = ADDRESS_BYTES;
    endpoint->inject_size = info->tx_attr->inject_size;
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &table, &endpoint->table, NULL));
    CHECK(fi_cq_open(domain, &queue, &endpoint->queue, NULL));
    CHECK(fi_endpoint(domain, info, &endpoint->handle, NULL));
    CHECK(fi_ep_bind(endpoint->handle, &endpoint->table->fid, 0));
    CHECK(fi_ep_bind(endpoint->handle, &endpoint->queue->fid, FI_TRANSMIT | FI_RECV));
    CHECK(fi_enable(endpoint->handle));
    CHECK(fi_getname(&endpoint->handle->fid, address, &len));
    return endpoint;
}

static void connect_to(struct endpoint *endpoint, const char *address) {
    CHECK(fi_av_insert(endpoint->table, address, 1, &endpoint->peer, 0, NULL));
}

// This removes its file from /dev/shm.
static void close_endpoint(struct endpoint *endpoint) { CHECK(fi_close(&endpoint->handle->fid)); }

// Huge pages make process_vm_readv several times faster.
static uint8_t *allocate(struct endpoint *endpoint, size_t len) {
    (void)endpoint;
    uint8_t *bytes = aligned_alloc(HUGE_PAGE, len);
    require(bytes, "out of memory");
    madvise(bytes, len, MADV_HUGEPAGE);
    return bytes;
}

static void progress(struct endpoint *endpoint) {
    struct fi_cq_entry entries[MAX_WINDOW];
    ssize_t count = fi_cq_read(endpoint->queue, entries, MAX_WINDOW);
    require(count >= 0 || count == -FI_EAGAIN, "an operation failed");
    while (count-- > 0) ((struct operation *)entries[count].op_context)->is_pending = false;
}

static void post_send(struct endpoint *endpoint, const void *bytes, size_t len, uint64_t tag,
                      struct operation *operation) {
    bool injects = len <= endpoint->inject_size;
    operation->is_pending = !injects;
    for (;;) {
        ssize_t result =
            injects ? fi_tinject(endpoint->handle, bytes, len, endpoint->peer, tag)
                    : fi_tsend(endpoint->handle, bytes, len, NULL, endpoint->peer, tag, operation);
        if (result != -FI_EAGAIN) return CHECK(result);
        progress(endpoint);
        // The first send needs an answer, and in the matching tests this thread is the receiver.
        if (own != endpoint) progress(own);
    }
}

static void post_receive(struct endpoint *endpoint, void *bytes, size_t len, uint64_t tag,
                         uint64_t ignore, struct operation *operation) {
    operation->is_pending = true;
    CHECK(fi_trecv(endpoint->handle, bytes, len, NULL, FI_ADDR_UNSPEC, tag, ignore, operation));
}

int main(int count, char **arguments) {
    run_shared_test(count, arguments);
    require(false, "there is no such test");
}
