#include "support.h"

static char heard[8192];
static pthread_mutex_t hearing = PTHREAD_MUTEX_INITIALIZER;

static void hear(int level, char *message) {
    pthread_mutex_lock(&hearing);
    size_t used = strlen(heard);
    /* A callback may call the library. */
    snprintf(heard + used, sizeof heard - used, "<%d of %d>%s", level, urma_log_get_level(), message);
    pthread_mutex_unlock(&hearing);
}

static void hear_where(int level, const char *file, const char *function, int line, char *message) {
    CHECK(*file && *function && line >= 0);
    hear(level + 100, message);
}

CASE(a_wrong_network_is_explained) {
    OK(urma_register_log_func(hear));
    setenv("WHARFAGE_LISTEN", "127.0.0.1", 1);
    setenv("WHARFAGE_KEY", "short", 1);
    REFUSED(urma_create_context(device(), 0), EINVAL);
    CHECK(strstr(heard, "<3 of 6>") && strstr(heard, "the key has 5 bytes"));

    setenv("WHARFAGE_TRANSPORT", "tcp", 1);
    setenv("WHARFAGE_KEY", "the first of two keys", 1);
    end_t one = open_end(URMA_TM_RM);
    setenv("WHARFAGE_KEY", "the second of two keys", 1);
    end_t other = open_end(URMA_TM_RM);
    urma_rjetty_t jetty = describe(&other);
    /* An import does not wait long for the verdict. */
    urma_target_jetty_t *early;
    while ((early = urma_import_jetty(one.context, &jetty, &(urma_token_t){TOKEN}))) OK(urma_unimport_jetty(early));
    CHECK(errno == EKEYREJECTED);
    pthread_mutex_lock(&hearing);
    CHECK(strstr(heard, "urma_import_jetty: the peer has another WHARFAGE_KEY"));
    pthread_mutex_unlock(&hearing);
}

static void *read_tag(void *unused) {
    CHECK(!strcmp(urma_log_get_thread_tag(), "-"));
    return unused;
}

CASE(the_log_has_levels_tags_and_two_kinds_of_callback) {
    setenv("URMA_LOG_LEVEL", "Fatal", 1);
    OK(urma_register_loc_log_func(hear_where));
    urma_delete_jfc(NULL);
    CHECK(urma_log_get_level() == 2 && !*heard);

    urma_log_set_level(3);
    urma_log_set_thread_tag("mover");
    urma_delete_jfc(NULL);
    CHECK(!strcmp(heard, "<103 of 3>[URMA][wharfage][mover] urma_delete_jfc: jfc is null\n"));
    REFUSED(urma_create_jfc(urma_create_context(device(), 0), &(urma_jfc_cfg_t){0}), EINVAL);
    CHECK(strstr(heard, "urma_create_jfc: depth is 0, and must be 1 to "));
    pthread_t thread;
    OK(pthread_create(&thread, NULL, read_tag, NULL) || pthread_join(thread, NULL));

    OK(urma_unregister_log_func());
    *heard = 0;
    urma_log_set_level(8);
    CHECK(urma_log_get_level() == 3 && !*heard);
}

/* The test reads standard error. */
CASE(open_a_context) {
    CHECK(urma_create_context(device(), 0));
}
