#include "support.h"

#include <dlfcn.h>

urma_device_t *device(void) {
    urma_status_t status = urma_init(NULL);
    CHECK(status == 0 || status == EEXIST);
    return urma_get_device_by_name("soft0");
}

end_t open_end(urma_transport_mode_t mode) {
    end_t end = {.context = urma_create_context(device(), 0), .bytes = calloc(1, BYTES)};
    CHECK(end.jfce = urma_create_jfce(end.context));
    CHECK(end.jfc = urma_create_jfc(end.context, &(urma_jfc_cfg_t){.depth = 1024, .jfce = end.jfce}));
    urma_jfr_cfg_t receiving = {.depth = DEPTH, .trans_mode = mode, .max_sge = 1, .jfc = end.jfc,
        .flag.bs.token_policy = URMA_TOKEN_PLAIN_TEXT, .token_value = {TOKEN}};
    CHECK(end.jfr = urma_create_jfr(end.context, &receiving));
    /* A long time-out, for loaded machines. */
    urma_jetty_cfg_t jetty = {.flag.bs.share_jfr = 1, .shared.jfr = end.jfr,
        .jfs_cfg = {.depth = DEPTH, .trans_mode = mode, .max_sge = 1, .max_inline_data = 64,
            .rnr_retry = 7, .err_timeout = 23, .jfc = end.jfc}};
    CHECK(end.jetty = urma_create_jetty(end.context, &jetty));
    urma_seg_cfg_t segment = {.va = (uint64_t)end.bytes, .len = BYTES, .token_value = {TOKEN},
        .flag.bs = {.token_policy = URMA_TOKEN_PLAIN_TEXT,
            .access = URMA_ACCESS_READ | URMA_ACCESS_WRITE | URMA_ACCESS_ATOMIC}};
    CHECK(end.segment = urma_register_seg(end.context, &segment));
    return end;
}

urma_rjetty_t describe(const end_t *end) {
    urma_rjetty_t *made, copy;
    uint32_t len;
    OK(urma_get_rjetty(end->jetty, &made, &len));
    CHECK(len == sizeof copy);
    copy = *made;
    urma_put_rjetty(made);
    return copy;
}

void connect_to(end_t *end, const end_t *peer) {
    urma_rjetty_t jetty = describe(peer);
    urma_token_t token = {TOKEN};
    urma_seg_t *segment;
    uint32_t len;
    OK(urma_get_seg_ctx(peer->segment, &segment, &len));
    CHECK(len == sizeof *segment);
    CHECK(end->remote = urma_import_seg(end->context, segment, &token, 0, (urma_import_seg_flag_t){0}));
    urma_put_seg_ctx(segment);
    CHECK(end->target = urma_import_jetty(end->context, &jetty, &token));
    OK(jetty.trans_mode == URMA_TM_RC ? urma_bind_jetty(end->jetty, end->target)
                                      : urma_advise_jetty(end->jetty, end->target));
}

void close_end(end_t *end) {
    if (end->jetty->remote_jetty) OK(urma_unbind_jetty(end->jetty));
    if (end->target) OK(urma_unimport_jetty(end->target));
    if (end->remote) OK(urma_unimport_seg(end->remote));
    if (end->segment) OK(urma_unregister_seg(end->segment));
    OK(urma_delete_jetty(end->jetty));
    OK(urma_delete_jfr(end->jfr));
    OK(urma_delete_jfc(end->jfc));
    OK(urma_delete_jfce(end->jfce));
    OK(urma_delete_context(end->context));
    free(end->bytes);
}

urma_status_t post(end_t *end, urma_opcode_t opcode, uint32_t len, uint64_t user_ctx) {
    urma_sge_t here = {(uint64_t)end->bytes, len, end->segment, NULL};
    urma_sge_t there = {end->remote->seg.ubva.va, len, end->remote, NULL};
    urma_sg_t local = {&here, 1}, remote = {&there, 1};
    urma_jfs_wr_t *bad, wr = {.opcode = opcode, .flag = SIGNALLED, .tjetty = end->target, .user_ctx = user_ctx};
    switch (opcode) {
    case URMA_OPC_SEND: wr.send.src = local; break;
    case URMA_OPC_READ: wr.rw = (urma_rw_wr_t){.src = remote, .dst = local}; break;
    case URMA_OPC_FADD: wr.faa = (urma_faa_wr_t){.dst = &there, .src = &here, .operand = 1}; break;
    default: wr.rw = (urma_rw_wr_t){.src = local, .dst = remote};
    }
    return urma_post_jetty_send_wr(end->jetty, &wr, &bad);
}

void post_receive(end_t *end, size_t offset, uint32_t len) {
    urma_sge_t piece = {(uint64_t)end->bytes + offset, len, end->segment, NULL};
    urma_jfr_wr_t *bad, wr = {.src = {&piece, 1}, .user_ctx = offset};
    OK(urma_post_jetty_recv_wr(end->jetty, &wr, &bad));
}

urma_cr_t next_completion(end_t *end) {
    urma_cr_t record;
    int count;
    while ((count = urma_poll_jfc(end->jfc, 1, &record)) == 0) usleep(50);
    CHECK(count == 1);
    return record;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    alarm(60);
    void (*run)(void) = dlsym(RTLD_DEFAULT, arguments[1]);
    CHECK(run);
    run();
    return 0;
}
