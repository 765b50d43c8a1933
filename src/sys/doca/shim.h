/* The DOCA Flow calls that carry structs. The SDK renames them with macros and builds the structs
 * from unions that change with every release, so they are left to the C compiler. */
#pragma once

#include <doca_buf.h>
#include <doca_ctx.h>
#include <doca_dev.h>
#include <doca_error.h>
#include <doca_eth_rxq.h>
#include <doca_eth_rxq_cpu_data_path.h>
#include <doca_eth_rxq_gpu_data_path.h>
#include <doca_flow.h>
#include <doca_gpunetio.h>
#include <doca_log.h>
#include <doca_mmap.h>
#include <doca_pe.h>
#include <doca_version.h>

/* Header fields, or a mask over them. Numbers are in the host's byte order. */
struct wharfage_doca_fields {
    uint16_t vlan;
    uint16_t ether_type;
    /* An IPv4 address fills the first four bytes. */
    uint8_t src[16];
    uint8_t dst[16];
    uint8_t protocol;
    uint16_t src_port;
    uint16_t dst_port;
};

/* The headers that a frame must have, and their fields. Zero asks for nothing. */
struct wharfage_doca_match {
    /* 1, or 2 for several. The VLAN id needs it. */
    uint8_t vlan_tags;
    /* 4 or 6. Addresses and the protocol need it. */
    uint8_t ip_version;
    /* IPPROTO_TCP or IPPROTO_UDP. Ports need it. */
    uint8_t transport;
    bool unfragmented;
    struct wharfage_doca_fields value;
    struct wharfage_doca_fields mask;
};

enum wharfage_doca_fate { WHARFAGE_DOCA_DROP, WHARFAGE_DOCA_KERNEL, WHARFAGE_DOCA_QUEUES };

/* Where a basic pipe sends what it matches. RSS hashes the headers that its match names. */
struct wharfage_doca_forward {
    enum wharfage_doca_fate fate;
    uint16_t *queues;
    uint16_t queue_count;
};

/* The result of the first SDK call that failed, and its name. */
struct wharfage_doca_status {
    doca_error_t code;
    const char *call;
};

struct wharfage_doca_status wharfage_doca_flow_init(uint32_t counters, const uint8_t *rss_key,
                                                    uint32_t rss_key_len,
                                                    doca_flow_entry_process_cb callback);

struct wharfage_doca_status wharfage_doca_port_start(struct doca_dev *dev, uint16_t id,
                                                     uint32_t counter_period_ms,
                                                     struct doca_flow_port **port);

struct wharfage_doca_status wharfage_doca_miss_to_kernel(struct doca_flow_port *port);

struct wharfage_doca_status wharfage_doca_control_pipe(struct doca_flow_port *port,
                                                       const char *name, bool is_root,
                                                       uint32_t entries,
                                                       struct doca_flow_pipe **pipe);

/* The entry has a counter. */
struct wharfage_doca_status wharfage_doca_control_entry(struct doca_flow_pipe *pipe,
                                                        const struct wharfage_doca_match *match,
                                                        uint32_t priority,
                                                        struct doca_flow_pipe *next, void *context,
                                                        struct doca_flow_pipe_entry **entry);

/* A pipe for one entry with a counter. Without a `miss` pipe, misses take the port's default. */
struct wharfage_doca_status wharfage_doca_basic_pipe(struct doca_flow_port *port, const char *name,
                                                     const struct wharfage_doca_match *match,
                                                     const struct wharfage_doca_forward *forward,
                                                     struct doca_flow_pipe *miss,
                                                     struct doca_flow_pipe **pipe);

struct wharfage_doca_status wharfage_doca_basic_entry(struct doca_flow_pipe *pipe,
                                                      const struct wharfage_doca_match *match,
                                                      void *context,
                                                      struct doca_flow_pipe_entry **entry);

struct wharfage_doca_status wharfage_doca_remove_entry(struct doca_flow_pipe_entry *entry);

struct wharfage_doca_status wharfage_doca_query_entry(struct doca_flow_pipe_entry *entry,
                                                      uint64_t *packets, uint64_t *bytes);
