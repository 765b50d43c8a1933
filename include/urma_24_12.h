/* Reads UMDK 24.12's own header under the names that later releases use, and declares what they added.
 * The library lacks these functions, so the loader fills in ones that fail. */
#pragma once

#define urma_order_type urma_place_order
#define urma_order_type_t urma_place_order_t
#define sub_trans_mode order_type
#include <urma_api.h>
#undef urma_order_type
#undef urma_order_type_t
#undef sub_trans_mode

/* Bit 0 grants local writes here, and alone it still means "local only". */
#define URMA_ACCESS_LOCAL_ONLY URMA_ACCESS_LOCAL_WRITE
#define URMA_ACCESS_READ URMA_ACCESS_REMOTE_READ
#define URMA_ACCESS_WRITE URMA_ACCESS_REMOTE_WRITE
#define URMA_ACCESS_ATOMIC URMA_ACCESS_REMOTE_ATOMIC

enum urma_tp_type { URMA_RTP, URMA_CTP, URMA_UTP };
enum urma_order_type { URMA_DEF_ORDER, URMA_OT, URMA_OI, URMA_OL, URMA_NO };

typedef union urma_get_tp_cfg_flag {
    struct { uint32_t ctp : 1, rtp : 1, utp : 1; } bs;
    uint32_t value;
} urma_get_tp_cfg_flag_t;
typedef struct {
    urma_get_tp_cfg_flag_t flag; urma_transport_mode_t trans_mode; urma_eid_t local_eid, peer_eid;
} urma_get_tp_cfg_t;
typedef struct { uint64_t tp_handle; } urma_tp_info_t;
typedef struct { uint32_t tx_psn, rx_psn; uint64_t reserved; } urma_active_tp_attr_t;
typedef struct {
    uint64_t tp_handle, peer_tp_handle, tag; urma_active_tp_attr_t tp_attr;
} urma_active_tp_cfg_t;

urma_status_t urma_get_tp_list(urma_context_t *, urma_get_tp_cfg_t *, uint32_t *, urma_tp_info_t *);
urma_target_jetty_t *urma_import_jetty_ex(
    urma_context_t *, urma_rjetty_t *, urma_token_t *, urma_active_tp_cfg_t *);
urma_target_jetty_t *urma_import_jfr_ex(
    urma_context_t *, urma_rjfr_t *, urma_token_t *, urma_active_tp_cfg_t *);
urma_status_t urma_bind_jetty_ex(urma_jetty_t *, urma_target_jetty_t *, urma_active_tp_cfg_t *);
