/* The part of the URMA interface (UMDK 26.06 and later) that wharfage calls: names, order, widths
 * and values only. tests/abi checks all of it against upstream's headers. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define RECORD(name, ...) typedef struct name { __VA_ARGS__ } name##_t
#define CHOICE(name, ...) typedef enum name { __VA_ARGS__ } name##_t
#define BITS_OF(word, ...) { struct { word __VA_ARGS__; } bs; word value; }
#define FLAGS(name, ...) typedef union name BITS_OF(uint32_t, __VA_ARGS__) name##_t

/* ---- Constants ---- */

#define URMA_SUCCESS 0
#define URMA_FAIL 4096
#define URMA_TOKEN_NONE 0
#define URMA_TOKEN_PLAIN_TEXT 1
#define URMA_ACCESS_LOCAL_ONLY 1
#define URMA_ACCESS_READ 2
#define URMA_ACCESS_WRITE 4
#define URMA_ACCESS_ATOMIC 8
#define URMA_TYPICAL_RNR_RETRY 7
#define URMA_TYPICAL_MIN_RNR_TIMER 12
#define URMA_TYPICAL_ERR_TIMEOUT 17

typedef int urma_status_t;

CHOICE(urma_transport_type, URMA_TRANSPORT_INVALID = -1, URMA_TRANSPORT_UB = 0);
CHOICE(urma_transport_mode, URMA_TM_RM = 1, URMA_TM_RC = 2, URMA_TM_UM = 4);
CHOICE(urma_tp_type, URMA_RTP, URMA_CTP, URMA_UTP);
CHOICE(urma_target_type, URMA_JFR, URMA_JETTY);
CHOICE(urma_place_order, URMA_NO_ORDER, URMA_RELAX_ORDER, URMA_STRONG_ORDER);
CHOICE(urma_order_type, URMA_DEF_ORDER, URMA_OT, URMA_OI, URMA_OL, URMA_NO);
CHOICE(urma_jetty_grp_policy, URMA_JETTY_GRP_POLICY_RR);
CHOICE(urma_context_aggr_mode, URMA_AGGR_MODE_STANDALONE);
CHOICE(urma_mtu, URMA_MTU_4096 = 5);
CHOICE(urma_port_state, URMA_PORT_ACTIVE = 4);
CHOICE(urma_link_width, URMA_LINK_X1 = 1);
CHOICE(urma_speed, URMA_SP_100G = 10);
CHOICE(urma_jfs_attr_mask, JFS_STATE = 1);
CHOICE(urma_jfr_attr_mask, JFR_RX_THRESHOLD = 1, JFR_STATE = 2);
CHOICE(urma_jetty_attr_mask, JETTY_RX_THRESHOLD = 1, JETTY_STATE = 2);
CHOICE(urma_jetty_state,
    URMA_JETTY_STATE_READY = 1, URMA_JETTY_STATE_SUSPENDED = 2, URMA_JETTY_STATE_ERROR = 3);
CHOICE(urma_jfr_state, URMA_JFR_STATE_READY = 1, URMA_JFR_STATE_ERROR = 2);
typedef urma_jetty_state_t urma_jfs_state_t;

CHOICE(urma_opcode,
    URMA_OPC_WRITE = 0, URMA_OPC_WRITE_IMM = 1, URMA_OPC_READ = 16,
    URMA_OPC_CAS = 32, URMA_OPC_FADD = 34, URMA_OPC_SEND = 64, URMA_OPC_SEND_IMM = 65);
CHOICE(urma_cr_opcode,
    URMA_CR_OPC_SEND = 0, URMA_CR_OPC_SEND_WITH_IMM = 1, URMA_CR_OPC_WRITE_WITH_IMM = 3);
CHOICE(urma_cr_status,
    URMA_CR_SUCCESS, URMA_CR_UNSUPPORTED_OPCODE_ERR, URMA_CR_LOC_LEN_ERR,
    URMA_CR_LOC_OPERATION_ERR, URMA_CR_LOC_ACCESS_ERR, URMA_CR_REM_RESP_LEN_ERR,
    URMA_CR_REM_UNSUPPORTED_REQ_ERR, URMA_CR_REM_OPERATION_ERR, URMA_CR_REM_ACCESS_ABORT_ERR,
    URMA_CR_ACK_TIMEOUT_ERR, URMA_CR_RNR_RETRY_CNT_EXC_ERR, URMA_CR_WR_FLUSH_ERR,
    URMA_CR_WR_SUSPEND_DONE, URMA_CR_WR_FLUSH_ERR_DONE, URMA_CR_WR_UNHANDLED,
    URMA_CR_LOC_DATA_POISON, URMA_CR_REM_DATA_POISON);

CHOICE(urma_async_event_type,
    URMA_EVENT_JFC_ERR, URMA_EVENT_JFS_ERR, URMA_EVENT_JFR_ERR, URMA_EVENT_JFR_LIMIT,
    URMA_EVENT_JETTY_ERR, URMA_EVENT_JETTY_LIMIT, URMA_EVENT_JETTY_GRP_ERR, URMA_EVENT_PORT_ACTIVE,
    URMA_EVENT_PORT_DOWN, URMA_EVENT_DEV_FATAL, URMA_EVENT_EID_CHANGE, URMA_EVENT_ELR_ERR,
    URMA_EVENT_ELR_DONE);

/* ---- Addresses ---- */

typedef union urma_eid {
    uint8_t raw[16];
    struct { uint64_t subnet_prefix, interface_id; } in6;
} urma_eid_t;
RECORD(urma_eid_info, urma_eid_t eid; uint32_t eid_index;);
RECORD(urma_jetty_id, urma_eid_t eid; uint32_t uasid, id;);
typedef struct urma_jetty_id urma_jfs_id_t, urma_jfr_id_t, urma_jfc_id_t;
typedef struct __attribute__((packed)) urma_ubva {
    urma_eid_t eid; uint32_t uasid; uint64_t va;
} urma_ubva_t;
RECORD(urma_token, uint32_t token;);

/* ---- Devices and contexts ---- */

FLAGS(urma_device_feature,
    oor : 1, jfc_per_wr : 1, stride_op : 1, load_store_op : 1, non_pin : 1, pmem : 1,
    jfc_inline : 1, spray_en : 1, selective_retrans : 1, live_migrate : 1, dca : 1, jetty_grp : 1,
    error_suspend : 1, outorder_comp : 1);
FLAGS(urma_atomic_feature, cas : 1, swap : 1, fetch_and_add : 1);
FLAGS(urma_order_type_cap, ot : 1, oi : 1, ol : 1, no : 1);
FLAGS(urma_tp_type_cap, rtp : 1, ctp : 1, utp : 1);
FLAGS(urma_tp_feature, rm_multi_path : 1, rc_multi_path : 1);
union urma_tp_type_en BITS_OF(uint32_t, rtp : 1, ctp : 1, utp : 1);
struct urma_sl_info { uint32_t SL; union urma_tp_type_en tp_type; };

RECORD(urma_device_cap,
    urma_device_feature_t feature;
    uint32_t max_jfc, max_jfs, max_jfr, max_jetty, max_jetty_grp, max_jetty_in_jetty_grp;
    uint32_t max_jfc_depth, max_jfs_depth, max_jfr_depth;
    uint32_t max_jfs_inline_len, max_jfs_sge, max_jfs_rsge, max_jfr_sge;
    uint64_t max_msg_size;
    uint32_t max_read_size, max_write_size, max_cas_size, max_swap_size;
    uint32_t max_fetch_and_add_size, max_fetch_and_sub_size, max_fetch_and_and_size;
    uint32_t max_fetch_and_or_size, max_fetch_and_xor_size;
    urma_atomic_feature_t atomic_feat;
    uint16_t trans_mode, reserved, congestion_ctrl_alg;
    uint32_t ceq_cnt, max_tp_in_tpg, max_eid_cnt;
    uint64_t page_size_cap;
    uint32_t max_oor_cnt, mn, max_netaddr_cnt;
    urma_order_type_cap_t rm_order_cap, rc_order_cap;
    urma_tp_type_cap_t rm_tp_cap, rc_tp_cap, um_tp_cap;
    urma_tp_feature_t tp_feature;
    struct urma_sl_info priority_info[16];);
RECORD(urma_guid, uint8_t raw[16];);
RECORD(urma_port_attr,
    urma_mtu_t max_mtu; urma_port_state_t state; urma_link_width_t active_width;
    urma_speed_t active_speed; urma_mtu_t active_mtu;);
RECORD(urma_device_attr,
    urma_guid_t guid; urma_device_cap_t dev_cap;
    uint8_t port_cnt; struct urma_port_attr port_attr[8];
    uint32_t reserved_jetty_id_min, reserved_jetty_id_max;);
RECORD(urma_device,
    char name[64], path[4096]; urma_transport_type_t type;
    struct urma_provider_ops *ops; struct urma_sysfs_dev *sysfs_dev;);
RECORD(urma_init_attr, uint64_t token; uint32_t uasid;);
RECORD(urma_ref, unsigned long atomic_cnt;);
RECORD(urma_context,
    struct urma_device *dev; struct urma_ops *ops; int dev_fd, async_fd; pthread_mutex_t mutex;
    urma_eid_t eid; uint32_t eid_index, uasid; struct urma_ref ref;
    urma_context_aggr_mode_t aggr_mode;);

/* ---- Queues ---- */

#define EVENT_STATE uint64_t handle; pthread_mutex_t event_mutex; pthread_cond_t event_cond
#define QUEUE_OPTIONS(q, entry)                                                                   \
    union urma_##q##_opt_mask { uint64_t value; };                                                \
    RECORD(urma_##q##_opt,                                                                        \
        union urma_##q##_opt_mask q##_opt_mask; bool is_actived;                                  \
        uint64_t urma_##q##_##entry##_base_addr; uint32_t urma_##q##_id;                          \
        uint64_t urma_##q##_db_addr; uint8_t urma_##q##_db_status;                                \
        uint16_t urma_##q##_pi, urma_##q##_pi_type, urma_##q##_ci; uint64_t reserved[4];)
QUEUE_OPTIONS(jfc, cqe);
QUEUE_OPTIONS(jfs, sqe);
QUEUE_OPTIONS(jfr, rqe);

RECORD(urma_jfce, urma_context_t *urma_ctx; int fd; struct urma_ref ref;);

FLAGS(urma_jfc_flag, lock_free : 1, jfc_inline : 1);
RECORD(urma_jfc_cfg,
    uint32_t depth; urma_jfc_flag_t flag; uint32_t ceqn; urma_jfce_t *jfce; uint64_t user_ctx;);
RECORD(urma_jfc,
    urma_context_t *urma_ctx; urma_jfc_id_t jfc_id; urma_jfc_cfg_t jfc_cfg; EVENT_STATE;
    uint32_t comp_events_acked, async_events_acked; urma_jfc_opt_t urma_jfc_opt;);

FLAGS(urma_jfs_flag, lock_free : 1, error_suspend : 1, outorder_comp : 1, order_type : 8);
RECORD(urma_jfs_cfg,
    uint32_t depth; urma_jfs_flag_t flag; urma_transport_mode_t trans_mode;
    uint8_t priority, max_sge, max_rsge; uint32_t max_inline_data; uint8_t rnr_retry, err_timeout;
    urma_jfc_t *jfc; uint64_t user_ctx;);
RECORD(urma_jfs,
    urma_context_t *urma_ctx; urma_jfs_id_t jfs_id; urma_jfs_cfg_t jfs_cfg; EVENT_STATE;
    uint32_t async_events_acked; urma_jfs_opt_t urma_jfs_opt;);
RECORD(urma_jfs_attr, uint32_t mask; urma_jfs_state_t state;);

FLAGS(urma_jfr_flag, token_policy : 3, tag_matching : 1, lock_free : 1, order_type : 8);
RECORD(urma_jfr_cfg,
    uint32_t id, depth; urma_jfr_flag_t flag; urma_transport_mode_t trans_mode;
    uint8_t max_sge, min_rnr_timer; urma_jfc_t *jfc; urma_token_t token_value; uint64_t user_ctx;);
RECORD(urma_jfr,
    urma_context_t *urma_ctx; urma_jfr_id_t jfr_id; urma_jfr_cfg_t jfr_cfg; EVENT_STATE;
    uint32_t async_events_acked; urma_jfr_opt_t urma_jfr_opt;);
RECORD(urma_jfr_attr, uint32_t mask, rx_threshold; urma_jfr_state_t state;);

FLAGS(urma_import_jetty_flag, token_policy : 3, order_type : 8, share_tp : 1);
RECORD(urma_rjfr,
    urma_jfr_id_t jfr_id; urma_transport_mode_t trans_mode; urma_import_jetty_flag_t flag;
    urma_tp_type_t tp_type;);
RECORD(urma_rjetty,
    urma_jetty_id_t jetty_id; urma_transport_mode_t trans_mode; urma_jetty_grp_policy_t policy;
    urma_target_type_t type; urma_import_jetty_flag_t flag; urma_tp_type_t tp_type;);
RECORD(urma_tp, uint32_t tpn;);
RECORD(urma_target_jetty,
    urma_context_t *urma_ctx; urma_jetty_id_t id; uint64_t handle;
    urma_transport_mode_t trans_mode; urma_tp_t tp; urma_target_type_t type;
    urma_import_jetty_flag_t flag; urma_jetty_grp_policy_t policy; urma_tp_type_t tp_type;);

FLAGS(urma_jetty_flag, share_jfr : 1);
typedef struct urma_jetty_grp urma_jetty_grp_t;
RECORD(urma_jetty_cfg,
    uint32_t id; urma_jetty_flag_t flag; urma_jfs_cfg_t jfs_cfg;
    union { struct { urma_jfr_t *jfr; urma_jfc_t *jfc; } shared; urma_jfr_cfg_t *jfr_cfg; };
    urma_jetty_grp_t *jetty_grp; uint64_t user_ctx;);
RECORD(urma_jetty_opt, bool is_actived; urma_jfs_opt_t jfs_opt; uint64_t reserved[4];);
RECORD(urma_jetty,
    urma_context_t *urma_ctx; urma_jetty_id_t jetty_id; urma_target_jetty_t *remote_jetty;
    urma_jetty_cfg_t jetty_cfg; EVENT_STATE;
    uint32_t async_events_acked; urma_jetty_opt_t urma_jetty_opt;);
RECORD(urma_jetty_attr, uint32_t mask, rx_threshold; urma_jetty_state_t state;);

RECORD(urma_async_event,
    const urma_context_t *urma_ctx;
    union {
        urma_jfc_t *jfc; urma_jfs_t *jfs; urma_jfr_t *jfr; urma_jetty_t *jetty;
        uint32_t port_id, eid_idx;
    } element;
    urma_async_event_type_t event_type; void *priv;);

/* ---- Transport paths ---- */

FLAGS(urma_get_tp_cfg_flag, ctp : 1, rtp : 1, utp : 1, uboe : 1);
RECORD(urma_get_tp_cfg,
    urma_get_tp_cfg_flag_t flag; urma_transport_mode_t trans_mode; urma_eid_t local_eid, peer_eid;);
RECORD(urma_tp_info, uint64_t tp_handle;);
RECORD(urma_active_tp_attr, uint32_t tx_psn, rx_psn; uint64_t reserved;);
RECORD(urma_active_tp_cfg, uint64_t tp_handle, peer_tp_handle, tag; urma_active_tp_attr_t tp_attr;);
typedef struct urma_active_tp_cfg
    urma_import_jetty_ex_cfg_t, urma_import_jfr_ex_cfg_t, urma_bind_jetty_ex_cfg_t;

/* ---- Segments ---- */

#define SEGMENT_BITS                                                                              \
    token_policy : 3, cacheable : 1, dsva : 1, access : 6, non_pin : 1, user_iova : 1
FLAGS(urma_reg_seg_flag, SEGMENT_BITS, token_id_valid : 1);
FLAGS(urma_seg_attr, SEGMENT_BITS, user_token_id : 1, has_user_info : 1);
FLAGS(urma_import_seg_flag, cacheable : 1, access : 6, mapping : 1);
FLAGS(urma_token_id_flag, multi_seg : 1);
RECORD(urma_token_id,
    urma_context_t *urma_ctx; uint32_t token_id; uint64_t handle; urma_ref_t ref;
    urma_token_id_flag_t flag;);
typedef struct urma_user_target_seg urma_user_tseg_t;
RECORD(urma_seg_cfg,
    uint64_t va, len; urma_token_id_t *token_id; urma_token_t token_value;
    urma_reg_seg_flag_t flag; uint64_t user_ctx, iova;);
RECORD(urma_seg, urma_ubva_t ubva; uint64_t len; urma_seg_attr_t attr; uint32_t token_id;);
RECORD(urma_target_seg,
    urma_seg_t seg; uint64_t user_ctx, mva; urma_context_t *urma_ctx; urma_token_id_t *token_id;
    uint64_t handle;);

/* ---- Requests and completions ---- */

RECORD(urma_sge, uint64_t addr; uint32_t len; urma_target_seg_t *tseg; urma_user_tseg_t *user_tseg;);
RECORD(urma_sg, urma_sge_t *sge; uint32_t num_sge;);
FLAGS(urma_jfs_wr_flag,
    place_order : 2, comp_order : 1, fence : 1, solicited_enable : 1, complete_enable : 1,
    inline_flag : 1);
RECORD(urma_rw_wr, urma_sg_t src, dst; uint8_t target_hint; uint64_t notify_data;);
RECORD(urma_send_wr, urma_sg_t src; uint8_t target_hint; uint64_t imm_data; urma_target_seg_t *tseg;);
RECORD(urma_cas_wr,
    urma_sge_t *dst, *src; union { uint64_t cmp_data; }; union { uint64_t swap_data; };);
RECORD(urma_faa_wr, urma_sge_t *dst, *src; union { uint64_t operand; };);
RECORD(urma_jfs_wr,
    urma_opcode_t opcode; urma_jfs_wr_flag_t flag; urma_target_jetty_t *tjetty; uint64_t user_ctx;
    union { urma_rw_wr_t rw; urma_send_wr_t send; urma_cas_wr_t cas; urma_faa_wr_t faa; };
    struct urma_jfs_wr *next;);
RECORD(urma_jfr_wr, urma_sg_t src; uint64_t user_ctx; struct urma_jfr_wr *next;);

typedef union urma_cr_flag BITS_OF(uint8_t, s_r : 1, jetty : 1, suspend_done : 1, flush_err_done : 1)
    urma_cr_flag_t;
RECORD(urma_cr,
    urma_cr_status_t status; uint64_t user_ctx; urma_cr_opcode_t opcode; urma_cr_flag_t flag;
    uint32_t completion_len, local_id; urma_jetty_id_t remote_id;
    union { uint64_t imm_data; };
    uint32_t tpn; uintptr_t user_data;);

/* ---- Calls ---- */

typedef void (*urma_log_cb_t)(int level, char *message);

urma_status_t urma_init(urma_init_attr_t *);
urma_status_t urma_register_log_func(urma_log_cb_t);

urma_device_t **urma_get_device_list(int *);
void urma_free_device_list(urma_device_t **);
urma_eid_info_t *urma_get_eid_list(urma_device_t *, uint32_t *);
void urma_free_eid_list(urma_eid_info_t *);
urma_status_t urma_query_device(urma_device_t *, urma_device_attr_t *);
urma_context_t *urma_create_context(urma_device_t *, uint32_t);
urma_status_t urma_delete_context(urma_context_t *);
urma_status_t urma_get_async_event(urma_context_t *, urma_async_event_t *);
void urma_ack_async_event(urma_async_event_t *);

urma_jfce_t *urma_create_jfce(urma_context_t *);
urma_status_t urma_delete_jfce(urma_jfce_t *);
urma_jfc_t *urma_create_jfc(urma_context_t *, urma_jfc_cfg_t *);
urma_status_t urma_delete_jfc(urma_jfc_t *);
int urma_poll_jfc(urma_jfc_t *, int, urma_cr_t *);
urma_status_t urma_rearm_jfc(urma_jfc_t *, bool);
int urma_wait_jfc(urma_jfce_t *, uint32_t, int, urma_jfc_t **);
void urma_ack_jfc(urma_jfc_t **, uint32_t *, uint32_t);

urma_jfs_t *urma_create_jfs(urma_context_t *, urma_jfs_cfg_t *);
urma_status_t urma_modify_jfs(urma_jfs_t *, urma_jfs_attr_t *);
int urma_flush_jfs(urma_jfs_t *, int, urma_cr_t *);
urma_status_t urma_delete_jfs(urma_jfs_t *);
urma_status_t urma_post_jfs_wr(urma_jfs_t *, urma_jfs_wr_t *, urma_jfs_wr_t **);

urma_jfr_t *urma_create_jfr(urma_context_t *, urma_jfr_cfg_t *);
urma_status_t urma_modify_jfr(urma_jfr_t *, urma_jfr_attr_t *);
urma_status_t urma_delete_jfr(urma_jfr_t *);
urma_status_t urma_post_jfr_wr(urma_jfr_t *, urma_jfr_wr_t *, urma_jfr_wr_t **);

urma_jetty_t *urma_create_jetty(urma_context_t *, urma_jetty_cfg_t *);
urma_status_t urma_modify_jetty(urma_jetty_t *, urma_jetty_attr_t *);
int urma_flush_jetty(urma_jetty_t *, int, urma_cr_t *);
urma_status_t urma_delete_jetty(urma_jetty_t *);
urma_status_t urma_post_jetty_send_wr(urma_jetty_t *, urma_jfs_wr_t *, urma_jfs_wr_t **);

urma_target_jetty_t *urma_import_jetty(urma_context_t *, urma_rjetty_t *, urma_token_t *);
urma_status_t urma_unimport_jetty(urma_target_jetty_t *);
urma_target_jetty_t *urma_import_jfr(urma_context_t *, urma_rjfr_t *, urma_token_t *);
urma_status_t urma_unimport_jfr(urma_target_jetty_t *);
urma_status_t urma_bind_jetty(urma_jetty_t *, urma_target_jetty_t *);
urma_status_t urma_unbind_jetty(urma_jetty_t *);

urma_status_t urma_get_tp_list(urma_context_t *, urma_get_tp_cfg_t *, uint32_t *, urma_tp_info_t *);
urma_target_jetty_t *urma_import_jetty_ex(
    urma_context_t *, urma_rjetty_t *, urma_token_t *, urma_import_jetty_ex_cfg_t *);
urma_target_jetty_t *urma_import_jfr_ex(
    urma_context_t *, urma_rjfr_t *, urma_token_t *, urma_import_jfr_ex_cfg_t *);
urma_status_t urma_bind_jetty_ex(urma_jetty_t *, urma_target_jetty_t *, urma_bind_jetty_ex_cfg_t *);

urma_token_id_t *urma_alloc_token_id(urma_context_t *);
urma_status_t urma_free_token_id(urma_token_id_t *);
urma_target_seg_t *urma_register_seg(urma_context_t *, urma_seg_cfg_t *);
urma_status_t urma_unregister_seg(urma_target_seg_t *);
urma_target_seg_t *urma_import_seg(
    urma_context_t *, urma_seg_t *, urma_token_t *, uint64_t, urma_import_seg_flag_t);
urma_status_t urma_unimport_seg(urma_target_seg_t *);

/* Shorthands of this file. tests/abi takes any other macro without arguments for a constant. */
#undef EVENT_STATE
#undef SEGMENT_BITS
