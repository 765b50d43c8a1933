#include "shim.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <string.h>

/* Makes the call, unless an earlier one has failed. A configuration that cannot be destroyed is
 * not reported this way, since the caller would lose the object that was made from it. */
#define TRY(function, ...)                                                                         \
    do {                                                                                           \
        if (status.code == DOCA_SUCCESS)                                                           \
            status = (struct wharfage_doca_status){function(__VA_ARGS__), #function};              \
    } while (0)

/* Callers serialise their changes, so one of Flow's queues is enough. */
enum { QUEUE = 0 };

static const struct doca_flow_monitor counter = {
    .counter_type = DOCA_FLOW_RESOURCE_TYPE_NON_SHARED,
};

/* The `outer` types only choose among union members. */
static void put_fields(struct doca_flow_match *out, const struct wharfage_doca_match *match,
                       const struct wharfage_doca_fields *fields)
{
    memset(out, 0, sizeof *out);
    out->outer.eth.type = htons(fields->ether_type);
    if (match->vlan_tags) {
        out->outer.l2_valid_headers = DOCA_FLOW_L2_VALID_HEADER_VLAN_0;
        out->outer.eth_vlan[0].tci = htons(fields->vlan);
    }
    if (match->ip_version == 4) {
        out->outer.l3_type = DOCA_FLOW_L3_TYPE_IP4;
        memcpy(&out->outer.ip4.src_ip, fields->src, 4);
        memcpy(&out->outer.ip4.dst_ip, fields->dst, 4);
        out->outer.ip4.next_proto = fields->protocol;
    } else if (match->ip_version == 6) {
        out->outer.l3_type = DOCA_FLOW_L3_TYPE_IP6;
        memcpy(out->outer.ip6.src_ip, fields->src, 16);
        memcpy(out->outer.ip6.dst_ip, fields->dst, 16);
        out->outer.ip6.next_proto = fields->protocol;
    }
    if (match->transport == IPPROTO_TCP) {
        out->outer.l4_type_ext = DOCA_FLOW_L4_TYPE_EXT_TCP;
        out->outer.tcp.l4_port.src_port = htons(fields->src_port);
        out->outer.tcp.l4_port.dst_port = htons(fields->dst_port);
    } else if (match->transport == IPPROTO_UDP) {
        out->outer.l4_type_ext = DOCA_FLOW_L4_TYPE_EXT_UDP;
        out->outer.udp.l4_port.src_port = htons(fields->src_port);
        out->outer.udp.l4_port.dst_port = htons(fields->dst_port);
    }
}

/* There is always a mask: without one, DOCA ignores a field that is asked to be 0. */
static void translate(const struct wharfage_doca_match *match, struct doca_flow_match *value,
                      struct doca_flow_match *mask)
{
    put_fields(value, match, &match->value);
    put_fields(mask, match, &match->mask);
    if (match->vlan_tags) {
        value->parser_meta.outer_l2_type =
            match->vlan_tags == 1 ? DOCA_FLOW_L2_META_SINGLE_VLAN : DOCA_FLOW_L2_META_MULTI_VLAN;
        mask->parser_meta.outer_l2_type = UINT32_MAX;
    }
    if (match->ip_version) {
        value->parser_meta.outer_l3_type =
            match->ip_version == 4 ? DOCA_FLOW_L3_META_IPV4 : DOCA_FLOW_L3_META_IPV6;
        mask->parser_meta.outer_l3_type = UINT32_MAX;
    }
    if (match->transport) {
        value->parser_meta.outer_l4_type =
            match->transport == IPPROTO_TCP ? DOCA_FLOW_L4_META_TCP : DOCA_FLOW_L4_META_UDP;
        mask->parser_meta.outer_l4_type = UINT32_MAX;
    }
    if (match->unfragmented)
        mask->parser_meta.outer_ip_fragmented = UINT8_MAX;
}

/* DOCA hashes one IP version and one transport at a time. Every sample names a version, even for
 * frames that are not IP. */
static uint32_t rss_flags(const struct wharfage_doca_match *match)
{
    uint32_t flags = match->ip_version == 6 ? DOCA_FLOW_RSS_IPV6 : DOCA_FLOW_RSS_IPV4;
    if (match->transport)
        flags |= match->transport == IPPROTO_TCP ? DOCA_FLOW_RSS_TCP : DOCA_FLOW_RSS_UDP;
    return flags;
}

static void forward_to_pipe(struct doca_flow_fwd *fwd, struct doca_flow_pipe *next)
{
    memset(fwd, 0, sizeof *fwd);
    fwd->type = DOCA_FLOW_FWD_PIPE;
    fwd->next_pipe = next;
}

struct wharfage_doca_status wharfage_doca_flow_init(uint32_t counters, const uint8_t *rss_key,
                                                    uint32_t rss_key_len,
                                                    doca_flow_entry_process_cb callback)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_cfg *cfg;

    TRY(doca_flow_cfg_create, &cfg);
    if (status.code != DOCA_SUCCESS)
        return status;
    TRY(doca_flow_cfg_set_pipe_queues, cfg, QUEUE + 1);
    TRY(doca_flow_cfg_set_mode_args, cfg, "vnf");
    TRY(doca_flow_cfg_set_nr_counters, cfg, counters);
    TRY(doca_flow_cfg_set_rss_key, cfg, rss_key, rss_key_len);
    TRY(doca_flow_cfg_set_cb_entry_process, cfg, callback);
    TRY(doca_flow_init, cfg);
    doca_flow_cfg_destroy(cfg);
    return status;
}

struct wharfage_doca_status wharfage_doca_port_start(struct doca_dev *dev, uint16_t id,
                                                     uint32_t counter_period_ms,
                                                     struct doca_flow_port **port)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_port_cfg *cfg;

    TRY(doca_flow_port_cfg_create, &cfg);
    if (status.code != DOCA_SUCCESS)
        return status;
    TRY(doca_flow_port_cfg_set_port_id, cfg, id);
    TRY(doca_flow_port_cfg_set_dev, cfg, dev);
    TRY(doca_flow_port_cfg_set_service_threads_cycle, cfg, counter_period_ms);
    TRY(doca_flow_port_start, cfg, port);
    doca_flow_port_cfg_destroy(cfg);
    return status;
}

struct wharfage_doca_status wharfage_doca_miss_to_kernel(struct doca_flow_port *port)
{
    struct wharfage_doca_status status = {0};

    TRY(doca_flow_port_update_default_miss, port, DOCA_FLOW_PORT_DEFAULT_MISS_KERNEL, false);
    return status;
}

struct wharfage_doca_status wharfage_doca_control_pipe(struct doca_flow_port *port,
                                                       const char *name, bool is_root,
                                                       uint32_t entries,
                                                       struct doca_flow_pipe **pipe)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_pipe_cfg *cfg;

    TRY(doca_flow_pipe_cfg_create, &cfg, port);
    if (status.code != DOCA_SUCCESS)
        return status;
    TRY(doca_flow_pipe_cfg_set_name, cfg, name);
    TRY(doca_flow_pipe_cfg_set_type, cfg, DOCA_FLOW_PIPE_CONTROL);
    TRY(doca_flow_pipe_cfg_set_is_root, cfg, is_root);
    TRY(doca_flow_pipe_cfg_set_nr_entries, cfg, entries);
    TRY(doca_flow_pipe_create, cfg, NULL, NULL, pipe);
    doca_flow_pipe_cfg_destroy(cfg);
    return status;
}

struct wharfage_doca_status wharfage_doca_control_entry(struct doca_flow_pipe *pipe,
                                                        const struct wharfage_doca_match *match,
                                                        uint32_t priority,
                                                        struct doca_flow_pipe *next, void *context,
                                                        struct doca_flow_pipe_entry **entry)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_match value, mask;
    struct doca_flow_fwd fwd;

    translate(match, &value, &mask);
    forward_to_pipe(&fwd, next);
    TRY(doca_flow_pipe_control_add_entry, QUEUE, pipe, &value, &mask, NULL, NULL, NULL, NULL,
        &counter, priority, &fwd, context, entry);
    return status;
}

struct wharfage_doca_status wharfage_doca_basic_pipe(struct doca_flow_port *port, const char *name,
                                                     const struct wharfage_doca_match *match,
                                                     const struct wharfage_doca_forward *forward,
                                                     struct doca_flow_pipe *miss,
                                                     struct doca_flow_pipe **pipe)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_pipe_cfg *cfg;
    struct doca_flow_match value, mask;
    struct doca_flow_fwd fwd, fwd_miss;

    translate(match, &value, &mask);
    forward_to_pipe(&fwd_miss, miss);
    memset(&fwd, 0, sizeof fwd);
    switch (forward->fate) {
    case WHARFAGE_DOCA_DROP:
        fwd.type = DOCA_FLOW_FWD_DROP;
        break;
    case WHARFAGE_DOCA_KERNEL:
        fwd.type = DOCA_FLOW_FWD_TARGET;
        TRY(doca_flow_get_target, DOCA_FLOW_TARGET_KERNEL, &fwd.target);
        break;
    case WHARFAGE_DOCA_QUEUES:
        fwd.type = DOCA_FLOW_FWD_RSS;
        fwd.rss_type = DOCA_FLOW_RESOURCE_TYPE_NON_SHARED;
        fwd.rss.queues_array = forward->queues;
        fwd.rss.nr_queues = forward->queue_count;
        fwd.rss.outer_flags = rss_flags(match);
        break;
    }

    TRY(doca_flow_pipe_cfg_create, &cfg, port);
    if (status.code != DOCA_SUCCESS)
        return status;
    TRY(doca_flow_pipe_cfg_set_name, cfg, name);
    TRY(doca_flow_pipe_cfg_set_type, cfg, DOCA_FLOW_PIPE_BASIC);
    TRY(doca_flow_pipe_cfg_set_is_root, cfg, false);
    TRY(doca_flow_pipe_cfg_set_nr_entries, cfg, 1);
    TRY(doca_flow_pipe_cfg_set_match, cfg, &value, &mask);
    TRY(doca_flow_pipe_cfg_set_monitor, cfg, &counter);
    TRY(doca_flow_pipe_create, cfg, &fwd, miss ? &fwd_miss : NULL, pipe);
    doca_flow_pipe_cfg_destroy(cfg);
    return status;
}

struct wharfage_doca_status wharfage_doca_basic_entry(struct doca_flow_pipe *pipe,
                                                      const struct wharfage_doca_match *match,
                                                      void *context,
                                                      struct doca_flow_pipe_entry **entry)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_match value, mask;

    translate(match, &value, &mask);
    TRY(doca_flow_pipe_basic_add_entry, QUEUE, pipe, &value, 0, NULL, NULL, NULL,
        DOCA_FLOW_ENTRY_FLAGS_NO_WAIT, context, entry);
    return status;
}

struct wharfage_doca_status wharfage_doca_remove_entry(struct doca_flow_pipe_entry *entry)
{
    struct wharfage_doca_status status = {0};

    TRY(doca_flow_pipe_remove_entry, QUEUE, DOCA_FLOW_ENTRY_FLAGS_NO_WAIT, entry);
    return status;
}

struct wharfage_doca_status wharfage_doca_query_entry(struct doca_flow_pipe_entry *entry,
                                                      uint64_t *packets, uint64_t *bytes)
{
    struct wharfage_doca_status status = {0};
    struct doca_flow_resource_query query;

    memset(&query, 0, sizeof query);
    TRY(doca_flow_resource_query_entry, entry, &query);
    *packets = query.counter.total_pkts;
    *bytes = query.counter.total_bytes;
    return status;
}
