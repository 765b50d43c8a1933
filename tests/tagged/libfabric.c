// Runs the script on standard input on libfabric's shm provider, and prints a line for each step.
// libfabric.rs gives the format of the one, and script.rs that of the other.

#include <inttypes.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SENDERS = 3, RECEIVER = SENDERS, ENDPOINTS, MOST_STEPS = 10000, MOST_SEGMENTS = 4 };

struct step {
    // First: a completion's context is its step.
    struct fi_context2 context;
    char kind;
    bool is_open;
    size_t peer, count;
    unsigned tagged;
    uint64_t tag, extra;
    unsigned char *bytes;
    struct iovec segments[MOST_SEGMENTS];
    // The step that now uses the context of a claim.
    struct step *heir;
    char outcome[160];
};

static struct step steps[MOST_STEPS];
static struct fid_ep *endpoints[ENDPOINTS];
static struct fid_cq *queues[ENDPOINTS];
static struct fid_av *tables[ENDPOINTS];

#define CHECK(call) check(call, #call)
// Every endpoint is served while the call has no room.
#define RETRY(call)                                   \
    for (ssize_t result_ = -FI_EAGAIN; result_;)      \
        if ((result_ = (call)) == -FI_EAGAIN) serve(); \
        else check(result_, #call)

static void check(ssize_t result, const char *call) {
    if (result < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror(-result));
        exit(1);
    }
}

static struct step *close_step(void *context) {
    struct step *step = context;
    if (step->heir) step = step->heir;
    step->is_open = false;
    return step;
}

static void succeeded(const struct fi_cq_tagged_entry *entry, fi_addr_t from) {
    struct step *step = close_step(entry->op_context);
    if (!strchr("RPCDr", step->kind)) return;
    char tag[20] = "-", data[20] = "-";
    if (entry->flags & FI_TAGGED) sprintf(tag, "%" PRIx64, entry->tag);
    if (entry->flags & FI_REMOTE_CQ_DATA) sprintf(data, "%" PRIx64, entry->data);
    char *end = step->outcome;
    // A peek does not tell the sender.
    bool is_peek = strchr("PCD", step->kind);
    if (!is_peek) end += sprintf(end, "from %" PRIu64 " ", from);
    end += sprintf(end, "tag %s data %s len %zu", tag, data, entry->len);
    if (is_peek) return;
    uint64_t hash = 0;
    for (size_t at = 0; at < entry->len; at++) hash = hash * 1099511628211 ^ step->bytes[at];
    sprintf(end, " stored %zu hash %" PRIx64, entry->len, hash);
}

static void serve(void) {
    for (int index = 0; index < ENDPOINTS; index++) {
        struct fi_cq_tagged_entry entry;
        struct fi_cq_err_entry failure = {0};
        fi_addr_t from;
        ssize_t result = fi_cq_readfrom(queues[index], &entry, 1, &from);
        if (result == 1) {
            succeeded(&entry, from);
        } else if (result == -FI_EAVAIL) {
            CHECK(fi_cq_readerr(queues[index], &failure, 0));
            if (failure.err != FI_ENOMSG && failure.err != FI_ECANCELED) CHECK(-failure.err);
            const char *outcome = failure.err == FI_ENOMSG ? "miss" : "cancelled";
            strcpy(close_step(failure.op_context)->outcome, outcome);
        } else if (result != -FI_EAGAIN) {
            check(result, "fi_cq_readfrom");
        }
    }
}

static void await(const struct step *step) {
    while (step->is_open) serve();
}

static void send_from(struct step *step) {
    struct fid_ep *endpoint = endpoints[step->peer];
    uint64_t flags = FI_COMPLETION | (step->extra ? FI_REMOTE_CQ_DATA : 0);
    struct fi_msg plain = {step->segments, NULL, step->count, RECEIVER, step, step->extra};
    struct fi_msg_tagged tagged = {step->segments, NULL, step->count, RECEIVER,
                                   step->tag,      0,    step,        step->extra};
    step->is_open = true;
    RETRY(step->tagged ? fi_tsendmsg(endpoint, &tagged, flags) : fi_sendmsg(endpoint, &plain, flags));
}

// `asker` has the filter and the context, and `step` the buffers.
static void receive(struct step *step, struct step *asker, uint64_t flags) {
    struct fid_ep *endpoint = endpoints[RECEIVER];
    fi_addr_t from = asker->peer < SENDERS ? asker->peer : FI_ADDR_UNSPEC;
    struct fi_msg plain = {step->segments, NULL, step->count, from, asker, 0};
    struct fi_msg_tagged tagged = {step->segments, NULL,         step->count, from,
                                   asker->tag,     asker->extra, asker,       0};
    flags |= FI_COMPLETION;
    asker->heir = step;
    step->is_open = true;
    RETRY(asker->tagged ? fi_trecvmsg(endpoint, &tagged, flags) : fi_recvmsg(endpoint, &plain, flags));
}

// The marker's receive never waits, so that it does not meet the script's own.
static void synchronise(struct step *step) {
    struct step marker = *step;
    send_from(step);
    do {
        marker.outcome[0] = 0;
        receive(&marker, &marker, FI_PEEK);
        await(&marker);
    } while (marker.outcome[0]);
    receive(&marker, &marker, 0);
    await(&marker);
}

static void take(struct step *step) {
    switch (step->kind) {
    case 'S': return send_from(step);
    case 'R': return receive(step, step, 0);
    case 'r': return receive(step, &steps[step->peer], FI_CLAIM);
    // It may be too late.
    case 'X': return (void)fi_cancel(&endpoints[RECEIVER]->fid, &steps[step->peer]);
    case 'Y': return synchronise(step);
    case 'P': receive(step, step, FI_PEEK); break;
    case 'C': receive(step, step, FI_PEEK | FI_CLAIM); break;
    case 'D': receive(step, step, FI_PEEK | FI_DISCARD); break;
    case 'd': receive(step, &steps[step->peer], FI_CLAIM | FI_DISCARD); break;
    }
    await(step);
}

static bool read_step(size_t number) {
    struct step *step = &steps[number];
    if (scanf(" %c %zx %u %" SCNx64 " %" SCNx64 " %zu", &step->kind, &step->peer, &step->tagged,
              &step->tag, &step->extra, &step->count) != 6)
        return false;
    if (number + 1 == MOST_STEPS || step->count > MOST_SEGMENTS) CHECK(-FI_E2BIG);
    size_t len = 0;
    for (size_t index = 0; index < step->count; index++) {
        if (scanf("%zx", &step->segments[index].iov_len) != 1) CHECK(-FI_EINVAL);
        len += step->segments[index].iov_len;
    }
    step->bytes = calloc(len + 1, 1);
    for (size_t index = 0, at = 0; index < step->count; at += step->segments[index++].iov_len)
        step->segments[index].iov_base = step->bytes + at;
    for (size_t at = 0; step->kind == 'S' && at < len; at++)
        step->bytes[at] = number * 131 + at * 7 + (at >> 8);
    return true;
}

static void open_endpoints(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
    hints->mode = FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->cq_data_size = 8;
    hints->fabric_attr->prov_name = strdup("shm");
    CHECK(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    char names[ENDPOINTS][256];
    for (int index = 0; index < ENDPOINTS; index++) {
        struct fid_domain *domain;
        struct fi_av_attr table = {.type = FI_AV_TABLE};
        struct fi_cq_attr queue = {.format = FI_CQ_FORMAT_TAGGED};
        size_t len = sizeof names[index];
        CHECK(fi_domain(fabric, info, &domain, NULL));
        CHECK(fi_av_open(domain, &table, &tables[index], NULL));
        CHECK(fi_cq_open(domain, &queue, &queues[index], NULL));
        CHECK(fi_endpoint(domain, info, &endpoints[index], NULL));
        CHECK(fi_ep_bind(endpoints[index], &tables[index]->fid, 0));
        CHECK(fi_ep_bind(endpoints[index], &queues[index]->fid, FI_TRANSMIT | FI_RECV));
        CHECK(fi_enable(endpoints[index]));
        CHECK(fi_getname(&endpoints[index]->fid, names[index], &len));
    }
    for (int index = 0; index < ENDPOINTS * ENDPOINTS; index++)
        CHECK(fi_av_insert(tables[index / ENDPOINTS], names[index % ENDPOINTS], 1, NULL, 0, NULL));
}

int main(void) {
    alarm(60);
    if (fi_version() != FI_VERSION(2, 6)) check(-FI_ENOSYS, "this is not libfabric 2.6");
    open_endpoints();
    size_t count = 0;
    while (read_step(count)) take(&steps[count++]);
    for (size_t number = 0; number < count; number++) {
        await(&steps[number]);
        puts(steps[number].outcome);
    }
    for (int index = 0; index < ENDPOINTS; index++) CHECK(fi_close(&endpoints[index]->fid));
}
