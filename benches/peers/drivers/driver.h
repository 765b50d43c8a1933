// The tests that UCX and libfabric share: `DRIVER TEST SIZE` prints one JSON object, with the keys
// of the transfer and matching benchmarks, whose work it mirrors.

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { ADDRESS_BYTES = 4096, MAX_WINDOW = 64, WINDOW_BYTES = 384 << 10, ROUNDS = 3, BURST = 64 };
enum { HUGE_PAGE = 2 << 20 };
static const double ROUND_SECONDS = 0.06;
static const uint64_t TAG = 0x7edcba9876543210;

struct operation {
    // First: libfabric keeps its own state at the start of a context.
    void *library[8];
    bool is_pending;
};

// What each library provides.
struct endpoint;
static struct endpoint *open_endpoint(char address[ADDRESS_BYTES]);
static void connect_to(struct endpoint *, const char *address);
static void close_endpoint(struct endpoint *);
static uint8_t *allocate(struct endpoint *, size_t len);
static void post_send(struct endpoint *, const void *, size_t len, uint64_t tag, struct operation *);
static void post_receive(struct endpoint *, void *, size_t len, uint64_t tag, uint64_t ignore,
                         struct operation *);
static void progress(struct endpoint *);

// Set only in the other process.
static pid_t leader;

static void require(bool holds, const char *otherwise) {
    if (holds) return;
    fprintf(stderr, "%s\n", otherwise);
    if (leader) kill(leader, SIGTERM);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int by_value(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double times[ROUNDS]) {
    qsort(times, ROUNDS, sizeof *times, by_value);
    return times[ROUNDS / 2];
}

// The two processes' memory, for all that is not timed.
static struct {
    atomic_uint meetings[2];
    uint64_t count;
    char addresses[2][ADDRESS_BYTES], extra[ADDRESS_BYTES];
} *shared;

static bool leads;
static struct endpoint *own;
static size_t size, window;
static uint8_t *buffers;
static struct operation operations[MAX_WINDOW];

static void meet(void) {
    unsigned number = ++shared->meetings[leads];
    while (shared->meetings[!leads] < number) progress(own);
}

static void await(struct operation *operation) {
    while (operation->is_pending) progress(own);
}

// Forks, pins the two sides to different cores, and connects them.
static void start_pair(void) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t parent = getpid(), child = fork();
    require(shared != MAP_FAILED && child >= 0, "cannot start the other side");
    leads = child != 0;
    if (!leads) leader = parent, prctl(PR_SET_PDEATHSIG, SIGKILL);
    own = open_endpoint(shared->addresses[leads]);
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    CPU_ZERO(&one);
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && seen++ == leads) CPU_SET(core, &one);
    require(sched_setaffinity(0, sizeof one, &one) == 0, "two cores are needed");
    meet();
    connect_to(own, shared->addresses[!leads]);
    window = WINDOW_BYTES / size;
    window = window < 2 ? 2 : window > MAX_WINDOW ? MAX_WINDOW : window;
    buffers = allocate(own, (window * size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE);
    memset(buffers, 1, window * size);
}

// Times `round` on both sides, reports, and ends the process. A message is `legs` transfers.
static void time_pair(void (*round)(uint64_t count), int legs) {
    double times[ROUNDS];
    uint64_t count = 2;
    // The first transfers also connect and touch pages, so the first long round does not count.
    for (int long_rounds = 0;;) {
        if (leads) shared->count = long_rounds <= ROUNDS ? count : 0;
        meet();
        if (!(count = shared->count)) break;
        double start = now();
        round(count);
        meet();
        double time = now() - start;
        if (time < ROUND_SECONDS / 2) count *= 2;
        else times[long_rounds++ % ROUNDS] = time / count;
    }
    close_endpoint(own);
    if (!leads) exit(0);
    int status;
    require(wait(&status) > 0 && status == 0, "the other side failed");
    double time = median(times) / legs;
    printf("{\"latency_ns\": %f, \"messages_per_s\": %f}\n", time * 1e9, 1 / time);
    exit(0);
}

// With `rewrites`, the sender sets and the receiver compares every byte. Else only the first.
static inline void stream(uint64_t count, bool rewrites) {
    size_t touched = rewrites ? size : 1;
    for (uint64_t number = 0, slot = 0; number < count + window; number++) {
        uint8_t *buffer = buffers + slot * size;
        await(&operations[slot]);
        if (!leads && number >= window)
            require(*buffer == (uint8_t)(number - window) && !memcmp(buffer, buffer + 1, touched - 1),
                    "a message is not what was sent");
        if (number < count && leads) {
            memset(buffer, (uint8_t)number, touched);
            post_send(own, buffer, size, TAG, &operations[slot]);
        } else if (number < count) {
            post_receive(own, buffer, size, TAG, 0, &operations[slot]);
        }
        if (++slot == window) slot = 0;
    }
}

static void tag_bw(uint64_t count) { stream(count, false); }
static void tag_rewrite(uint64_t count) { stream(count, true); }

// The receiver asks for each window, so that no message is unexpected.
static void tag_windows(uint64_t count) {
    for (size_t run; (run = count < window ? count : window); count -= run) {
        struct operation asking;
        if (leads) post_receive(own, buffers, 0, ~TAG, 0, &asking), await(&asking);
        for (size_t slot = 0; slot < run; slot++) {
            if (leads) post_send(own, buffers + slot * size, size, TAG, &operations[slot]);
            else post_receive(own, buffers + slot * size, size, TAG, 0, &operations[slot]);
        }
        if (!leads) post_send(own, buffers, 0, ~TAG, &asking), await(&asking);
        for (size_t slot = 0; slot < run; slot++) await(&operations[slot]);
    }
}

static void tag_lat(uint64_t count) {
    while (count--) {
        post_receive(own, buffers + size, size, TAG, 0, &operations[1]);
        if (!leads) await(&operations[1]);
        post_send(own, buffers, size, TAG, &operations[0]);
        await(&operations[0]);
        await(&operations[1]);
    }
}

// One thread posts `size` receives, and times the messages that another endpoint sends to them.
static void time_matching(const char *test, bool is_reversed, uint64_t ignore) {
    static char to[ADDRESS_BYTES], from[ADDRESS_BYTES];
    struct endpoint *receiver = own = open_endpoint(to), *sender = open_endpoint(from);
    connect_to(sender, to);
    connect_to(receiver, from);
    struct operation *receives = calloc(size, sizeof *receives);
    uint64_t *numbers = calloc(size, sizeof *numbers), *arrived = calloc(size, sizeof *arrived);
    for (size_t at = 0; at < size; at++) numbers[at] = is_reversed ? size - 1 - at : at;
    double times[ROUNDS], begun = now();
    // The last rounds count, and there are always some that do not.
    for (int round = 0; round <= ROUNDS || now() - begun < ROUND_SECONDS; round++) {
        memset(arrived, 0xff, size * sizeof *arrived);
        for (size_t at = 0; at < size; at++)
            post_receive(receiver, &arrived[at], 8, at << 16, ignore, &receives[at]);
        double start = now();
        for (size_t first = 0; first < size; first += BURST) {
            size_t end = first + BURST < size ? first + BURST : size;
            for (size_t at = first; at < end; at++)
                post_send(sender, &numbers[at], 8, numbers[at] << 16, &operations[at - first]);
            for (size_t at = first; at < end; at++) {
                while (receives[numbers[at]].is_pending || operations[at - first].is_pending) {
                    progress(receiver);
                    if (operations[at - first].is_pending) progress(sender);
                }
                require(arrived[numbers[at]] == numbers[at], "a receive has another's message");
            }
        }
        times[round % ROUNDS] = (now() - start) / size;
    }
    close_endpoint(sender);
    close_endpoint(receiver);
    printf("{\"%s\": %f}\n", test, median(times) * 1e9);
    exit(0);
}

// Returns, with the pair started, only if the test is none of these.
static void run_shared_test(int count, char **arguments) {
    require(count == 3 && (size = strtoull(arguments[2], NULL, 10)), "usage: DRIVER TEST SIZE");
    const char *test = arguments[1];
    alarm(60);
    if (!strcmp(test, "posted_in_order")) time_matching(test, false, 0);
    if (!strcmp(test, "posted_reversed")) time_matching(test, true, 0);
    if (!strcmp(test, "posted_masked_reversed")) time_matching(test, true, 1);
    start_pair();
    if (!strcmp(test, "tag_bw")) time_pair(tag_bw, 1);
    if (!strcmp(test, "tag_rewrite")) time_pair(tag_rewrite, 1);
    if (!strcmp(test, "tag_windows")) time_pair(tag_windows, 1);
    if (!strcmp(test, "tag_lat")) time_pair(tag_lat, 2);
}
