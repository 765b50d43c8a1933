/* The data path, as C programs use it. Each case runs on shared memory and on TCP. */
#include "support.h"

static void expect(end_t *end, uint64_t user_ctx, urma_cr_status_t status) {
    urma_cr_t record = next_completion(end);
    fprintf(stderr, "completion %lu has status %d\n", record.user_ctx, record.status);
    CHECK(record.user_ctx == user_ctx && record.status == status);
}

CASE(the_short_posts_move_bytes) {
    end_t a = open_end(URMA_TM_RM), b = open_end(URMA_TM_RM);
    connect_to(&a, &b);
    urma_jfs_t *jfs = urma_create_jfs(a.context, &a.jetty->jetty_cfg.jfs_cfg);
    urma_rjfr_t jfr = {.jfr_id = b.jfr->jfr_id, .trans_mode = URMA_TM_RM};
    urma_target_jetty_t *target = urma_import_jfr(a.context, &jfr, &(urma_token_t){TOKEN});
    OK(urma_advise_jfr(jfs, target));
    uint64_t here = (uint64_t)a.bytes, there = (uint64_t)b.bytes;

    strcpy(a.bytes, "written");
    OK(urma_write(jfs, target, a.remote, a.segment, there + 8, here, 8, SIGNALLED, 1));
    expect(&a, 1, URMA_CR_SUCCESS);
    OK(urma_read(jfs, target, a.segment, a.remote, here + 16, there + 8, 8, SIGNALLED, 2));
    expect(&a, 2, URMA_CR_SUCCESS);
    CHECK(!strcmp(b.bytes + 8, "written") && !strcmp(a.bytes + 16, "written"));

    urma_jfs_wr_flag_t inlined = {.bs = {.complete_enable = 1, .inline_flag = 1}};
    CHECK(urma_send(jfs, target, NULL, here, 8, SIGNALLED, 0) == EINVAL);
    OK(urma_recv(b.jfr, b.segment, there + 32, 8, 3));
    OK(urma_send(jfs, target, NULL, (uint64_t) "sent", 5, inlined, 4));
    expect(&b, 3, URMA_CR_SUCCESS);
    expect(&a, 4, URMA_CR_SUCCESS);
    CHECK(!strcmp(b.bytes + 32, "sent"));
    OK(urma_unimport_jfr(target) || urma_delete_jfs(jfs));
    close_end(&a), close_end(&b);
}

/* urma_sample -e polls one completion for each event. */
CASE(rearming_reports_a_completion_that_was_left) {
    end_t a = open_end(URMA_TM_RM), b = open_end(URMA_TM_RM);
    connect_to(&a, &b);
    for (int i = 0; i < 3; i++) {
        post_receive(&b, i, 1);
        OK(post(&a, URMA_OPC_SEND, 1, i));
    }
    end_t *ends[] = {&a, &b};
    for (int side = 0; side < 2; side++) {
        end_t *end = ends[side];
        urma_jfc_t *woken;
        for (uint64_t i = 0; i < 3; i++) {
            urma_cr_t record;
            OK(urma_rearm_jfc(end->jfc, false));
            CHECK(urma_wait_jfc(end->jfce, 1, 20000, &woken) == 1 && woken == end->jfc);
            CHECK(urma_poll_jfc(end->jfc, 1, &record) == 1 && record.user_ctx == i);
            urma_ack_jfc(&woken, &(uint32_t){1}, 1);
        }
        OK(urma_rearm_jfc(end->jfc, false));
        CHECK(urma_wait_jfc(end->jfce, 1, 0, &woken) == 0);
    }
    close_end(&a), close_end(&b);
}

/* Mooncake names a peer's jetty by its EID and id alone. */
CASE(a_jetty_without_its_uasid_reaches_segments) {
    end_t a = open_end(URMA_TM_RC), b = open_end(URMA_TM_RC);
    connect_to(&a, &b);
    OK(urma_unbind_jetty(a.jetty) || urma_unimport_jetty(a.target));
    urma_rjetty_t jetty = describe(&b);
    jetty.jetty_id.uasid = 0;
    CHECK(a.target = urma_import_jetty(a.context, &jetty, &(urma_token_t){TOKEN}));
    OK(urma_bind_jetty(a.jetty, a.target));

    strcpy(a.bytes, "a cache");
    OK(post(&a, URMA_OPC_WRITE, 8, 1));
    expect(&a, 1, URMA_CR_SUCCESS);
    CHECK(!strcmp(b.bytes, "a cache"));
    strcpy(b.bytes, "another");
    OK(post(&a, URMA_OPC_READ, 8, 2));
    expect(&a, 2, URMA_CR_SUCCESS);
    CHECK(!strcmp(a.bytes, "another"));

    /* A message has no segment to say where it goes, and must not go astray. */
    post_receive(&a, 0, 8);
    OK(post(&a, URMA_OPC_SEND, 8, 3));
    expect(&a, 3, URMA_CR_ACK_TIMEOUT_ERR);
    close_end(&a), close_end(&b);
}

/* urma_sample does so in RC mode. */
CASE(unimporting_a_bound_target_unbinds) {
    end_t a = open_end(URMA_TM_RC);
    connect_to(&a, &a);
    OK(urma_unimport_jetty(a.target));
    a.target = NULL;
    CHECK(!a.jetty->remote_jetty && post(&a, URMA_OPC_WRITE, 8, 0) == EINVAL);
    close_end(&a);
}

/* urma_sample unregisters and unmaps its memory with receives still posted. */
CASE(a_receive_into_an_unregistered_segment_fails) {
    end_t a = open_end(URMA_TM_RM), b = open_end(URMA_TM_RM);
    connect_to(&a, &b);
    post_receive(&b, 0, 8);
    OK(urma_unregister_seg(b.segment));
    b.segment = NULL;
    strcpy(a.bytes, "late");
    OK(post(&a, URMA_OPC_SEND, 8, 1));
    expect(&b, 0, URMA_CR_LOC_ACCESS_ERR);
    expect(&a, 1, URMA_CR_REM_OPERATION_ERR);
    CHECK(!*b.bytes);
    close_end(&a), close_end(&b);
}

/* Both of UMDK's programs unimport before they delete the jetty, whatever is still posted. */
CASE(requests_outlive_their_imports) {
    end_t a = open_end(URMA_TM_RM), b = open_end(URMA_TM_RM);
    connect_to(&a, &b);
    /* With no receive posted, more than the transport holds. */
    for (int i = 0; i < DEPTH; i++) OK(post(&a, URMA_OPC_SEND, BYTES, i));
    OK(urma_unimport_jetty(a.target) || urma_unimport_seg(a.remote));
    a.target = NULL, a.remote = NULL;
    for (int i = 0; i < DEPTH; i++) post_receive(&b, 0, BYTES);
    for (uint64_t i = 0; i < DEPTH; i++) {
        urma_cr_t record = next_completion(&a);
        CHECK(record.user_ctx == i);
        CHECK(record.status == URMA_CR_SUCCESS || record.status == URMA_CR_LOC_OPERATION_ERR);
    }
    close_end(&a), close_end(&b);
}

enum { THREADS = 4, ROUNDS = 500 };
static end_t sender, receiver;
static _Atomic int completed[THREADS * ROUNDS], completions, deletions;
static pthread_barrier_t start;

static void reap(void) {
    urma_cr_t records[8];
    int count = urma_poll_jfc(sender.jfc, 8, records);
    CHECK(count >= 0);
    for (int i = 0; i < count; i++) {
        CHECK(records[i].status == URMA_CR_SUCCESS && completed[records[i].user_ctx]++ == 0);
        completions++;
    }
    if (count == 0) usleep(50);
}

static void *work(void *index) {
    static urma_jfc_t *contested;
    if (pthread_barrier_wait(&start)) contested = urma_create_jfc(sender.context, &(urma_jfc_cfg_t){.depth = 1});
    pthread_barrier_wait(&start);
    deletions += urma_delete_jfc(contested) == 0;
    pthread_barrier_wait(&start);

    for (int round = 0; round < ROUNDS; round++) {
        urma_status_t status;
        while ((status = post(&sender, URMA_OPC_FADD, 8, (uintptr_t)index * ROUNDS + round)) == ENOMEM) reap();
        OK(status);
        /* Handles come and go on the same context and Jfc meanwhile. */
        urma_jetty_cfg_t config = sender.jetty->jetty_cfg;
        OK(urma_delete_jetty(urma_create_jetty(sender.context, &config)));
        urma_seg_cfg_t segment = {.va = (uint64_t)&config, .len = sizeof config, .flag.bs.access = URMA_ACCESS_READ};
        OK(urma_unregister_seg(urma_register_seg(sender.context, &segment)));
    }
    while (completions < THREADS * ROUNDS) reap();
    return NULL;
}

CASE(threads_share_a_context_a_jetty_and_a_jfc) {
    sender = open_end(URMA_TM_RM), receiver = open_end(URMA_TM_RM);
    connect_to(&sender, &receiver);
    pthread_t threads[THREADS];
    OK(pthread_barrier_init(&start, NULL, THREADS));
    for (uintptr_t i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    CHECK(deletions == 1 && *(uint64_t *)receiver.bytes == THREADS * ROUNDS);
    close_end(&sender), close_end(&receiver);
}
