// UCX, for what ucx_perftest does not measure, and as a second opinion on what it does.

#define _GNU_SOURCE
#include <ucp/api/ucp.h>

#include "driver.h"

#define CHECK(call) require((call) == UCS_OK, #call " failed")

struct endpoint {
    ucp_worker_h worker;
    ucp_ep_h peer;
};

static ucp_context_h context;
static ucp_mem_h memory;
static ucp_rkey_h remote_key;
static uint64_t remote_address;

static struct endpoint *open_endpoint(char address[ADDRESS_BYTES]) {
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                             .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA};
    if (!context) CHECK(ucp_init(&features, NULL, &context));
    ucp_worker_params_t threads = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SINGLE};
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    CHECK(ucp_worker_create(context, &threads, &endpoint->worker));
    ucp_address_t *packed;
    size_t len;
    CHECK(ucp_worker_get_address(endpoint->worker, &packed, &len));
    require(len <= ADDRESS_BYTES, "the address is too long");
    memcpy(address, packed, len);
    return endpoint;
}

static void connect_to(struct endpoint *endpoint, const char *address) {
    ucp_ep_params_t peer = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                            .address = (const ucp_address_t *)address};
    CHECK(ucp_ep_create(endpoint->worker, &peer, &endpoint->peer));
}

// UCX's shared memory has no name, so the end of the process frees everything.
static void close_endpoint(struct endpoint *endpoint) { (void)endpoint; }

// From UCX, so that UCX_ALLOC_PRIO applies.
static uint8_t *allocate(struct endpoint *endpoint, size_t len) {
    (void)endpoint;
    ucp_mem_map_params_t wanted = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        .length = len,
        .flags = UCP_MEM_MAP_ALLOCATE};
    ucp_mem_attr_t found = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_map(context, &wanted, &memory));
    CHECK(ucp_mem_query(memory, &found));
    return found.address;
}

static void on_sent(void *request, ucs_status_t status, void *operation) {
    CHECK(status);
    ((struct operation *)operation)->is_pending = false;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *operation) {
    (void)info;
    on_sent(request, status, operation);
}

static ucp_request_param_t reporting_to(struct operation *operation) {
    return (ucp_request_param_t){
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        (memory ? UCP_OP_ATTR_FIELD_MEMH : 0),
        .cb.send = on_sent,
        .user_data = operation,
        .memh = memory};
}

static void track(struct operation *operation, void *request) {
    require(!UCS_PTR_IS_ERR(request), "a post failed");
    if (!request) operation->is_pending = false;
}

static void post_send(struct endpoint *endpoint, const void *bytes, size_t len, uint64_t tag,
                      struct operation *operation) {
    ucp_request_param_t how = reporting_to(operation);
    operation->is_pending = true;
    track(operation, ucp_tag_send_nbx(endpoint->peer, bytes, len, tag, &how));
}

static void post_receive(struct endpoint *endpoint, void *bytes, size_t len, uint64_t tag,
                         uint64_t ignore, struct operation *operation) {
    ucp_request_param_t how = reporting_to(operation);
    how.cb.recv = on_received;
    operation->is_pending = true;
    track(operation, ucp_tag_recv_nbx(endpoint->worker, bytes, len, tag, ~ignore, &how));
}

static void progress(struct endpoint *endpoint) { ucp_worker_progress(endpoint->worker); }

// Gives the leader a key to the other side's buffers.
static void expose(void) {
    if (!leads) {
        void *key;
        size_t len;
        CHECK(ucp_rkey_pack(context, memory, &key, &len));
        require(sizeof buffers + len <= sizeof shared->extra, "the key is too long");
        memcpy(mempcpy(shared->extra, &buffers, sizeof buffers), key, len);
    }
    meet();
    if (!leads) return;
    memcpy(&remote_address, shared->extra, sizeof remote_address);
    CHECK(ucp_ep_rkey_unpack(own->peer, shared->extra + sizeof buffers, &remote_key));
}

static inline void one_sided(uint64_t count, bool reads) {
    struct operation *operation = &operations[0];
    ucp_request_param_t how = reporting_to(operation);
    while (leads && count--) {
        operation->is_pending = true;
        track(operation,
              reads ? ucp_get_nbx(own->peer, buffers, size, remote_address, remote_key, &how)
                    : ucp_put_nbx(own->peer, buffers, size, remote_address, remote_key, &how));
        await(operation);
    }
}

static void put(uint64_t count) { one_sided(count, false); }
static void get(uint64_t count) { one_sided(count, true); }

int main(int count, char **arguments) {
    run_shared_test(count, arguments);
    expose();
    if (!strcmp(arguments[1], "put")) time_pair(put, 1);
    if (!strcmp(arguments[1], "get")) time_pair(get, 1);
    require(false, "there is no such test");
}
