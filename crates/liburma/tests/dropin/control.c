/* The calls off the data path. */
#include <dlfcn.h>
#include <sys/socket.h>

#include "support.h"

/* Reads the names and results of exports.txt. */
CASE(every_function_survives_nulls) {
    char name[64], expected[16];
    int seen = 0;
    CHECK(device());
    while (scanf("%63s %15s", name, expected) == 2) {
        long (*call)(long, long, long, long, long, long, long, long, long) = dlsym(RTLD_DEFAULT, name);
        CHECK(call);
        fprintf(stderr, "%s\n", name);
        if (!strcmp(expected, "other")) continue;
        errno = 0;
        long result = call(0, 0, 0, 0, 0, 0, 0, 0, 0);
        if (!strncmp(expected, "NULL,", 5)) CHECK(result == 0 && errno == atoi(expected + 5));
        else if (strcmp(expected, "void")) CHECK((int)result == atoi(expected));
        seen++;
    }
    CHECK(seen > 120);
}

CASE(the_device_is_there_between_init_and_uninit) {
    int count = 7;
    urma_device_attr_t attr;
    OK(urma_uninit());
    REFUSED(urma_get_device_list(&count), ENODEV);
    CHECK(count == 0);
    OK(urma_init(&(urma_init_attr_t){0}));
    CHECK(urma_init(NULL) == EEXIST);

    urma_device_t **list = urma_get_device_list(&count), *found = list[0];
    CHECK(count == 1 && !strcmp(found->name, "soft0") && found == device());
    urma_free_device_list(list);
    REFUSED(urma_get_device_by_name("udma0"), ENODEV);
    REFUSED(urma_create_context(found, 1), EIO);
    end_t end = open_end(URMA_TM_RM);
    CHECK(urma_get_device_by_eid(end.context->eid, URMA_TRANSPORT_UB) == found);
    REFUSED(urma_get_device_by_eid((urma_eid_t){0}, URMA_TRANSPORT_UB), ENODEV);

    /* The second init was not counted. */
    OK(urma_uninit());
    REFUSED(urma_get_device_by_name("soft0"), ENODEV);
    REFUSED(urma_create_context(found, 0), EINVAL);
    CHECK(urma_query_device(found, &attr) == EINVAL);
    close_end(&end);
    OK(urma_query_device(device(), &attr));
}

CASE(stale_handles_are_refused) {
    end_t end = open_end(URMA_TM_RC);
    connect_to(&end, &end);
    CHECK(urma_delete_context(end.context) == EAGAIN);
    CHECK(urma_delete_jfce(end.jfce) == URMA_FAIL && urma_delete_jfc(end.jfc) == URMA_FAIL);
    CHECK(urma_delete_jfr(end.jfr) == URMA_FAIL && urma_delete_jetty(end.jetty) == EPERM);
    CHECK(urma_delete_jfs((urma_jfs_t *)end.jetty) == EINVAL);
    urma_jfs_cfg_t config = end.jetty->jetty_cfg.jfs_cfg;
    close_end(&end);

    CHECK(urma_delete_jetty(end.jetty) == EINVAL && urma_unbind_jetty(end.jetty) == EINVAL);
    CHECK(urma_delete_jfr(end.jfr) == EINVAL && urma_delete_jfc(end.jfc) == EINVAL);
    CHECK(urma_unregister_seg(end.segment) == EINVAL && urma_unimport_jetty(end.target) == EINVAL);
    CHECK(urma_delete_context(end.context) == EINVAL);
    REFUSED(urma_create_jfce(end.context), EINVAL);
    config.trans_mode = URMA_TM_RM, config.flag.value = 0;
    REFUSED(urma_create_jfs(urma_create_context(device(), 0), &config), EINVAL);

    urma_jfc_t zeroed = {0};
    CHECK(urma_poll_jfc(&zeroed, 1, &(urma_cr_t){0}) == -1 && urma_rearm_jfc(&zeroed, false) == EINVAL);
}

CASE(bad_values_are_refused) {
    end_t end = open_end(URMA_TM_RM);
    urma_cr_t record;
    CHECK(urma_flush_jetty(end.jetty, 0, &record) == -EINVAL);
    CHECK(urma_flush_jetty(end.jetty, DEPTH + 1, &record) == -EINVAL);
    CHECK(urma_unbind_jetty(end.jetty) == EINVAL);
    CHECK(urma_poll_jfc(end.jfc, 1, NULL) == -1 && urma_poll_jfc(end.jfc, -1, &record) == -1);
    CHECK(urma_wait_jfc(end.jfce, 0, 0, &end.jfc) == -1);
    CHECK(urma_post_jetty_send_wr(end.jetty, &(urma_jfs_wr_t){0}, NULL) == EINVAL);
    CHECK(urma_recv(end.jfr, end.segment, 0, 8, 0) == URMA_FAIL);
    REFUSED(urma_import_seg(end.context, &end.segment->seg, NULL, 0, (urma_import_seg_flag_t){0}), EINVAL);

    urma_jfs_cfg_t config = end.jetty->jetty_cfg.jfs_cfg;
    config.flag.bs.order_type = URMA_OL;
    REFUSED(urma_create_jfs(end.context, &config), EINVAL);
    config.flag.value = 0, config.trans_mode = 3;
    REFUSED(urma_create_jfs(end.context, &config), EINVAL);
    config.trans_mode = URMA_TM_UM;
    REFUSED(urma_create_jfs(end.context, &config), EOPNOTSUPP);
    close_end(&end);
}

CASE(the_rest_is_not_supported) {
    end_t end = open_end(URMA_TM_RM);
    char room[64] = {0};
    REFUSED(urma_create_notifier(end.context), EOPNOTSUPP);
    CHECK(urma_user_ctl(end.context, room, room) == EOPNOTSUPP);
    CHECK(urma_get_tpn(end.jetty) == -EOPNOTSUPP);
}

/* urma_perftest reads slot 67 to choose a priority. */
CASE(the_context_has_a_full_table) {
    void **ops = (void **)urma_create_context(device(), 0)->ops;
    CHECK(!strcmp(ops[0], "wharfage"));
    CHECK(ops[1] == urma_create_jfc && ops[67] == urma_import_jetty_ex);
    CHECK(ops[99] == dlsym(RTLD_DEFAULT, "urma_get_dmac"));
}

CASE(queries_report_the_present_state) {
    end_t end = open_end(URMA_TM_RM);
    urma_jetty_cfg_t config;
    urma_jetty_attr_t attr;
    OK(urma_query_jetty(end.jetty, &config, &attr));
    CHECK(attr.state == URMA_JETTY_STATE_READY && config.id == end.jetty->jetty_id.id);
    CHECK(config.jfs_cfg.depth == DEPTH && config.shared.jfr == end.jfr && config.shared.jfc == end.jfc);
    OK(urma_modify_jetty(end.jetty, &(urma_jetty_attr_t){JETTY_STATE, 0, URMA_JETTY_STATE_ERROR}));
    OK(urma_query_jetty(end.jetty, &config, &attr));
    CHECK(attr.state == URMA_JETTY_STATE_ERROR);

    /* A failed request suspends this one, with no call to say so. */
    config.jfs_cfg.flag.bs.error_suspend = 1;
    urma_jfs_t *jfs = urma_create_jfs(end.context, &config.jfs_cfg);
    urma_jfs_attr_t sending;
    connect_to(&end, &end);
    OK(urma_send(jfs, end.target, end.segment, (uint64_t)end.bytes - 1, 8, SIGNALLED, 0));
    OK(urma_query_jfs(jfs, &config.jfs_cfg, &sending));
    CHECK(sending.state == URMA_JETTY_STATE_SUSPENDED);

    urma_jfr_cfg_t receiving;
    urma_jfr_attr_t changed = {JFR_RX_THRESHOLD | JFR_STATE, 5, URMA_JFR_STATE_ERROR}, found;
    OK(urma_query_jfr(end.jfr, &receiving, &found));
    CHECK(found.state == URMA_JFR_STATE_READY && receiving.id == end.jfr->jfr_id.id);
    OK(urma_modify_jfr(end.jfr, &changed));
    OK(urma_query_jfr(end.jfr, &receiving, &found));
    CHECK(found.state == URMA_JFR_STATE_ERROR && found.rx_threshold == 5);
}

CASE(a_batch_delete_names_the_first_that_is_left) {
    end_t end = open_end(URMA_TM_RC);
    urma_jfc_cfg_t config = {.depth = 8};
    urma_jfc_t *first = urma_create_jfc(end.context, &config), *last = urma_create_jfc(end.context, &config);
    urma_jfc_t *bad = NULL;
    CHECK(urma_delete_jfc_batch((urma_jfc_t *[]){first, NULL}, 2, &bad) == EINVAL && bad == first);
    CHECK(urma_delete_jfc_batch((urma_jfc_t *[]){first, end.jfc, last}, 3, &bad) == URMA_FAIL);
    CHECK(bad == end.jfc && urma_delete_jfc(first) == EINVAL);
    OK(urma_delete_jfc_batch(&last, 1, &bad));

    urma_jetty_t *jetties[] = {urma_create_jetty(end.context, &end.jetty->jetty_cfg), end.jetty}, *left;
    connect_to(&end, &end);
    CHECK(urma_delete_jetty_batch(jetties, 2, &left) == EPERM && left == jetties[0]);
    OK(urma_delete_jetty_batch(jetties, 1, &left));
    close_end(&end);
}

/* urma_perftest hands its own allocations to these calls. */
CASE(descriptions_are_the_c_allocators) {
    end_t end = open_end(URMA_TM_RC);
    urma_rjetty_t *jetty;
    uint32_t len;
    OK(urma_get_rjetty(end.jetty, &jetty, &len));
    CHECK(jetty->type == URMA_JETTY && jetty->trans_mode == URMA_TM_RC);
    CHECK(jetty->flag.bs.order_type == URMA_OL && jetty->flag.bs.token_policy == URMA_TOKEN_PLAIN_TEXT);
    free(jetty);
    urma_put_rjetty(calloc(1, 200));
    urma_put_seg_ctx(calloc(1, 200));
}

CASE(eids_are_ip_addresses) {
    urma_context_t *context = urma_create_context(device(), 0);
    const urma_eid_t mapped = {.raw = {[10] = 255, 255, 192, 0, 2, 1}}, six = {.raw = {0xfd, [15] = 1}};
    const char *forms[] = {"192.0.2.1", "::ffff:c000:201", "0xc0000201", "3221225985", "030000001001"};
    urma_eid_t eid;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        eid = six;
        OK(urma_str_to_eid(forms[i], &eid) || memcmp(&eid, &mapped, sizeof eid));
    }
    CHECK(urma_str_to_eid("::", &eid) == -EINVAL && urma_str_to_eid("192.0.2", &eid) == -EINVAL);

    struct { sa_family_t family; uint8_t ip[16] __attribute__((aligned(4))); uint64_t rest[3]; } address;
    OK(urma_get_ip_by_eid(context, (urma_eid_t *)&mapped, &address));
    CHECK(address.family == AF_INET && !memcmp(address.ip, mapped.raw + 12, 4));
    OK(urma_get_eid_by_ip(context, &address, &eid) || memcmp(&eid, &mapped, sizeof eid));
    OK(urma_get_ip_by_eid(context, (urma_eid_t *)&six, &address));
    CHECK(address.family == AF_INET6);
    OK(urma_get_eid_by_ip(context, &address, &eid) || memcmp(&eid, &six, sizeof eid));
}
