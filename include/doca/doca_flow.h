/* Steering. */
#pragma once

#include "doca_types.h"

/* As in the SDK, calls that carry structs link under another name, which only C code picks up. */
#define doca_flow_init doca_flow_init_v1
#define doca_flow_pipe_create doca_flow_pipe_create_v1
#define doca_flow_pipe_cfg_set_match doca_flow_pipe_cfg_set_match_v1
#define doca_flow_pipe_cfg_set_monitor doca_flow_pipe_cfg_set_monitor_v1
#define doca_flow_pipe_basic_add_entry doca_flow_pipe_basic_add_entry_v1
#define doca_flow_pipe_control_add_entry doca_flow_pipe_control_add_entry_v1
#define doca_flow_resource_query_entry doca_flow_resource_query_entry_v1

struct doca_flow_action_descs;
struct doca_flow_actions;
struct doca_flow_cfg;
struct doca_flow_match_condition;
struct doca_flow_pipe;
struct doca_flow_pipe_cfg;
struct doca_flow_pipe_entry;
struct doca_flow_port;
struct doca_flow_port_cfg;
struct doca_flow_target;

enum doca_flow_l2_meta {
    DOCA_FLOW_L2_META_NO_VLAN,
    DOCA_FLOW_L2_META_MULTI_VLAN,
    DOCA_FLOW_L2_META_SINGLE_VLAN,
};
enum doca_flow_l3_meta { DOCA_FLOW_L3_META_NONE, DOCA_FLOW_L3_META_IPV4, DOCA_FLOW_L3_META_IPV6 };
enum doca_flow_l4_meta { DOCA_FLOW_L4_META_NONE, DOCA_FLOW_L4_META_TCP, DOCA_FLOW_L4_META_UDP };
enum doca_flow_l2_valid_header { DOCA_FLOW_L2_VALID_HEADER_VLAN_0 = 1 };
enum doca_flow_l3_type { DOCA_FLOW_L3_TYPE_NONE, DOCA_FLOW_L3_TYPE_IP4, DOCA_FLOW_L3_TYPE_IP6 };
enum doca_flow_l4_type_ext {
    DOCA_FLOW_L4_TYPE_EXT_NONE,
    DOCA_FLOW_L4_TYPE_EXT_TCP,
    DOCA_FLOW_L4_TYPE_EXT_UDP,
};

struct doca_flow_header_l4_port {
    uint16_t src_port, dst_port;
};

/* Header fields are big-endian. */
struct doca_flow_match {
    struct {
        enum doca_flow_l2_meta outer_l2_type;
        enum doca_flow_l3_meta outer_l3_type;
        enum doca_flow_l4_meta outer_l4_type;
        uint8_t outer_ip_fragmented;
    } parser_meta;
    struct {
        struct { uint16_t type; } eth;
        uint16_t l2_valid_headers;
        struct { uint16_t tci; } eth_vlan[1];
        enum doca_flow_l3_type l3_type;
        union {
            struct { uint32_t src_ip, dst_ip; uint8_t next_proto; } ip4;
            struct { uint32_t src_ip[4], dst_ip[4]; uint8_t next_proto; } ip6;
        };
        enum doca_flow_l4_type_ext l4_type_ext;
        union {
            struct { struct doca_flow_header_l4_port l4_port; } tcp, udp;
        };
    } outer;
};

enum doca_flow_resource_type { DOCA_FLOW_RESOURCE_TYPE_NONE, DOCA_FLOW_RESOURCE_TYPE_NON_SHARED };
enum doca_flow_target_type { DOCA_FLOW_TARGET_KERNEL };

enum doca_flow_fwd_type {
    DOCA_FLOW_FWD_NONE = 0,
    DOCA_FLOW_FWD_RSS = 1,
    DOCA_FLOW_FWD_PIPE = 3,
    DOCA_FLOW_FWD_DROP = 4,
    DOCA_FLOW_FWD_TARGET = 5,
};

enum doca_rss_type {
    DOCA_FLOW_RSS_IPV4 = 1,
    DOCA_FLOW_RSS_IPV6 = 2,
    DOCA_FLOW_RSS_UDP = 4,
    DOCA_FLOW_RSS_TCP = 8,
};

struct doca_flow_fwd {
    enum doca_flow_fwd_type type;
    union {
        struct {
            enum doca_flow_resource_type rss_type;
            struct {
                uint32_t outer_flags;
                uint16_t *queues_array;
                int nr_queues;
            } rss;
        };
        struct doca_flow_pipe *next_pipe;
        struct doca_flow_target *target;
    };
};

struct doca_flow_monitor {
    enum doca_flow_resource_type counter_type;
};

struct doca_flow_resource_query {
    struct { uint64_t total_bytes, total_pkts; } counter;
};

enum doca_flow_pipe_type { DOCA_FLOW_PIPE_BASIC, DOCA_FLOW_PIPE_CONTROL };
enum { DOCA_FLOW_ENTRY_FLAGS_NO_WAIT = 1 };
enum doca_flow_entry_op { DOCA_FLOW_ENTRY_OP_ADD = 0, DOCA_FLOW_ENTRY_OP_DEL = 1 };

enum doca_flow_entry_status {
    DOCA_FLOW_ENTRY_STATUS_IN_PROCESS = 0,
    DOCA_FLOW_ENTRY_STATUS_SUCCESS = 1,
    DOCA_FLOW_ENTRY_STATUS_ERROR = 2,
};

enum doca_flow_port_default_miss {
    DOCA_FLOW_PORT_DEFAULT_MISS_KERNEL = 0,
    DOCA_FLOW_PORT_DEFAULT_MISS_RSS = 1,
    DOCA_FLOW_PORT_DEFAULT_MISS_DROP = 2,
};

typedef void (*doca_flow_entry_process_cb)(struct doca_flow_pipe_entry *entry, uint16_t queue,
                                           enum doca_flow_entry_status status,
                                           enum doca_flow_entry_op op, void *context);

doca_error_t doca_flow_cfg_create(struct doca_flow_cfg **cfg);
doca_error_t doca_flow_cfg_destroy(struct doca_flow_cfg *cfg);
doca_error_t doca_flow_cfg_set_pipe_queues(struct doca_flow_cfg *cfg, uint16_t count);
doca_error_t doca_flow_cfg_set_mode_args(struct doca_flow_cfg *cfg, const char *mode);
doca_error_t doca_flow_cfg_set_nr_counters(struct doca_flow_cfg *cfg, uint32_t count);
doca_error_t doca_flow_cfg_set_rss_key(struct doca_flow_cfg *cfg, const uint8_t *key, uint32_t len);
doca_error_t doca_flow_cfg_set_cb_entry_process(struct doca_flow_cfg *cfg,
                                                doca_flow_entry_process_cb callback);
doca_error_t doca_flow_init(struct doca_flow_cfg *cfg);
void doca_flow_destroy(void);

doca_error_t doca_flow_port_cfg_create(struct doca_flow_port_cfg **cfg);
doca_error_t doca_flow_port_cfg_destroy(struct doca_flow_port_cfg *cfg);
doca_error_t doca_flow_port_cfg_set_port_id(struct doca_flow_port_cfg *cfg, uint16_t id);
doca_error_t doca_flow_port_cfg_set_dev(struct doca_flow_port_cfg *cfg, struct doca_dev *dev);
doca_error_t doca_flow_port_cfg_set_service_threads_cycle(struct doca_flow_port_cfg *cfg,
                                                          uint32_t milliseconds);
doca_error_t doca_flow_port_start(const struct doca_flow_port_cfg *cfg,
                                  struct doca_flow_port **port);
doca_error_t doca_flow_port_update_default_miss(struct doca_flow_port *port,
                                                enum doca_flow_port_default_miss miss, bool count);
doca_error_t doca_flow_port_stop(struct doca_flow_port *port);
doca_error_t doca_flow_get_target(enum doca_flow_target_type type, struct doca_flow_target **target);

doca_error_t doca_flow_pipe_cfg_create(struct doca_flow_pipe_cfg **cfg, struct doca_flow_port *port);
doca_error_t doca_flow_pipe_cfg_destroy(struct doca_flow_pipe_cfg *cfg);
doca_error_t doca_flow_pipe_cfg_set_name(struct doca_flow_pipe_cfg *cfg, const char *name);
doca_error_t doca_flow_pipe_cfg_set_type(struct doca_flow_pipe_cfg *cfg,
                                         enum doca_flow_pipe_type type);
doca_error_t doca_flow_pipe_cfg_set_is_root(struct doca_flow_pipe_cfg *cfg, bool is_root);
doca_error_t doca_flow_pipe_cfg_set_nr_entries(struct doca_flow_pipe_cfg *cfg, uint32_t count);
doca_error_t doca_flow_pipe_cfg_set_match(struct doca_flow_pipe_cfg *cfg,
                                          const struct doca_flow_match *match,
                                          const struct doca_flow_match *mask);
doca_error_t doca_flow_pipe_cfg_set_monitor(struct doca_flow_pipe_cfg *cfg,
                                            const struct doca_flow_monitor *monitor);
doca_error_t doca_flow_pipe_create(const struct doca_flow_pipe_cfg *cfg,
                                   const struct doca_flow_fwd *fwd,
                                   const struct doca_flow_fwd *miss, struct doca_flow_pipe **pipe);
void doca_flow_pipe_destroy(struct doca_flow_pipe *pipe);

doca_error_t doca_flow_pipe_basic_add_entry(
    uint16_t queue, struct doca_flow_pipe *pipe, const struct doca_flow_match *match,
    uint8_t action_index, const struct doca_flow_actions *actions,
    const struct doca_flow_monitor *monitor, const struct doca_flow_fwd *fwd, uint32_t flags,
    void *context, struct doca_flow_pipe_entry **entry);
doca_error_t doca_flow_pipe_control_add_entry(
    uint16_t queue, struct doca_flow_pipe *pipe, const struct doca_flow_match *match,
    const struct doca_flow_match *mask, const struct doca_flow_match_condition *condition,
    const struct doca_flow_actions *actions, const struct doca_flow_actions *actions_mask,
    const struct doca_flow_action_descs *descs, const struct doca_flow_monitor *monitor,
    uint32_t priority, const struct doca_flow_fwd *fwd, void *context,
    struct doca_flow_pipe_entry **entry);
doca_error_t doca_flow_pipe_remove_entry(uint16_t queue, uint32_t flags,
                                         struct doca_flow_pipe_entry *entry);
doca_error_t doca_flow_entries_process(struct doca_flow_port *port, uint16_t queue,
                                       uint64_t timeout_us, uint32_t max);
doca_error_t doca_flow_resource_query_entry(struct doca_flow_pipe_entry *entry,
                                            struct doca_flow_resource_query *query);
