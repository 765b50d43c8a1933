/* What the cases share: checks, the calls that include/urma.h leaves out, and a connected end. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "urma.h"

#define CHECK(condition)                                                                          \
    ((condition) ? (void)0                                                                        \
                 : (fprintf(stderr, "%s:%d: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno), \
                    exit(1)))
#define OK(call) CHECK((call) == 0)
#define REFUSED(call, code) CHECK((errno = 0, (call) == NULL) && errno == (code))

/* Defines a function that the test of the same name runs. */
#define CASE(name) void name(void)

urma_status_t urma_uninit(void);
urma_device_t *urma_get_device_by_name(char *);
urma_device_t *urma_get_device_by_eid(urma_eid_t, urma_transport_type_t);
int urma_str_to_eid(const char *, urma_eid_t *);
urma_status_t urma_get_eid_by_ip(urma_context_t *, void *, urma_eid_t *);
urma_status_t urma_get_ip_by_eid(urma_context_t *, urma_eid_t *, void *);
urma_status_t urma_query_jfs(urma_jfs_t *, urma_jfs_cfg_t *, urma_jfs_attr_t *);
urma_status_t urma_query_jfr(urma_jfr_t *, urma_jfr_cfg_t *, urma_jfr_attr_t *);
urma_status_t urma_query_jetty(urma_jetty_t *, urma_jetty_cfg_t *, urma_jetty_attr_t *);
urma_status_t urma_delete_jfc_batch(urma_jfc_t **, int, urma_jfc_t **);
urma_status_t urma_delete_jetty_batch(urma_jetty_t **, int, urma_jetty_t **);
urma_status_t urma_get_rjetty(urma_jetty_t *, urma_rjetty_t **, uint32_t *);
void urma_put_rjetty(urma_rjetty_t *);
urma_status_t urma_get_seg_ctx(urma_target_seg_t *, urma_seg_t **, uint32_t *);
void urma_put_seg_ctx(urma_seg_t *);
urma_status_t urma_advise_jfr(urma_jfs_t *, urma_target_jetty_t *);
urma_status_t urma_advise_jetty(urma_jetty_t *, urma_target_jetty_t *);
urma_status_t urma_post_jetty_recv_wr(urma_jetty_t *, urma_jfr_wr_t *, urma_jfr_wr_t **);
typedef urma_status_t transfer_t(urma_jfs_t *, urma_target_jetty_t *, urma_target_seg_t *,
    urma_target_seg_t *, uint64_t, uint64_t, uint32_t, urma_jfs_wr_flag_t, uint64_t);
transfer_t urma_write, urma_read;
urma_status_t urma_send(urma_jfs_t *, urma_target_jetty_t *, urma_target_seg_t *, uint64_t, uint32_t,
    urma_jfs_wr_flag_t, uint64_t);
urma_status_t urma_recv(urma_jfr_t *, urma_target_seg_t *, uint64_t, uint32_t, uint64_t);
void *urma_create_notifier(urma_context_t *);
urma_status_t urma_user_ctl(urma_context_t *, void *, void *);
int urma_get_tpn(urma_jetty_t *);
urma_status_t urma_register_loc_log_func(void (*)(int, const char *, const char *, int, char *));
urma_status_t urma_unregister_log_func(void);
int urma_log_get_level(void);
void urma_log_set_level(int);
const char *urma_log_get_thread_tag(void);
void urma_log_set_thread_tag(const char *);

enum { DEPTH = 256, BYTES = 1 << 16, TOKEN = 0xACFE };

static const urma_jfs_wr_flag_t SIGNALLED = {.bs.complete_enable = 1};

/* A context with one of everything. All its completions go to `jfc`. */
typedef struct end {
    urma_context_t *context;
    urma_jfce_t *jfce;
    urma_jfc_t *jfc;
    urma_jfr_t *jfr;
    urma_jetty_t *jetty;
    urma_target_seg_t *segment;
    char *bytes;
    /* The peer's, once connected. */
    urma_target_jetty_t *target;
    urma_target_seg_t *remote;
} end_t;

urma_device_t *device(void);
end_t open_end(urma_transport_mode_t);
urma_rjetty_t describe(const end_t *);
void connect_to(end_t *, const end_t *peer);
/* Checks that everything can be deleted. */
void close_end(end_t *);
/* Posts a signalled request between the starts of the two ends' bytes. */
urma_status_t post(end_t *, urma_opcode_t, uint32_t len, uint64_t user_ctx);
void post_receive(end_t *, size_t offset, uint32_t len);
urma_cr_t next_completion(end_t *);
