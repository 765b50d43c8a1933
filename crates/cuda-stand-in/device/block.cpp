// Runs one block of a kernel. Each warp goes as far as it can before the next moves, and the order
// changes at every barrier, so that a missing barrier shows.
#include "block.h"

#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include <atomic>
#include <cstdio>
#include <mutex>
#include <vector>

thread_local Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr size_t kStackBytes = 64 * 1024;
constexpr unsigned kMaxThreads = 1024;

enum class State { Unstarted, AtWarp, AtBarrier, Returned, Left, Trapped };

struct Fiber {
    void *resume[5];
    State state;
    int line;
    uint64_t value;
    bool may_leave;
};

struct Block {
    Fiber fibers[kMaxThreads];
    void *scheduler[5];
    // The values of the warp's last exchange, and then their union.
    uint64_t exchanged[33];
    bool vote;
    const Symbol *kernel;
    void **arguments;
    char *stacks = (char *)mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
};

thread_local Block *block;
std::mutex spare_lock;
std::vector<Block *> spare_blocks;

std::atomic<void (*)()> barrier_hook;

// These, unlike swapcontext, make no system call.
[[gnu::noinline, noreturn]] void jump(void **to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void pause(State state, int line, uint64_t value) {
    Fiber &fiber = block->fibers[threadIdx.x];
    fiber.state = state;
    fiber.line = line;
    fiber.value = value;
    if (!__builtin_setjmp(fiber.resume)) jump(block->scheduler);
}

void run_fiber() {
    block->kernel->call(block->kernel->address, block->arguments);
    pause(block->fibers[threadIdx.x].may_leave ? State::Left : State::Returned, 0, 0);
}

[[gnu::noinline]] void start(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {block->stacks + thread * kStackBytes, 0, kStackBytes};
    makecontext(&context, run_fiber, 0);
    setcontext(&context);
}

[[gnu::noinline]] void resume(unsigned thread) {
    if (block->fibers[thread].state == State::Left) return;
    threadIdx.x = thread;
    if (__builtin_setjmp(block->scheduler)) return;
    if (block->fibers[thread].state == State::Unstarted) start(thread);
    jump(block->fibers[thread].resume);
}

// The first of these threads that has not left, or else the last.
const Fiber &lead_of(unsigned first, unsigned end) {
    while (first + 1 < end && block->fibers[first].state == State::Left) first++;
    return block->fibers[first];
}

// Whether all these threads have left or stopped at the same place, and none by a trap.
bool have_met(unsigned first, unsigned end) {
    const Fiber &lead = lead_of(first, end);
    for (unsigned thread = first; thread < end; thread++) {
        const Fiber &fiber = block->fibers[thread];
        if (fiber.state == State::Trapped) return false;
        if (fiber.state != State::Left && (fiber.state != lead.state || fiber.line != lead.line)) {
            fprintf(stderr, "threads %td and %u parted, at lines %d and %d\n", &lead - block->fibers,
                    thread, lead.line, fiber.line);
            return false;
        }
    }
    return true;
}

// Runs a warp up to its next barrier.
bool run_warp(unsigned first, unsigned end, bool backwards) {
    for (;;) {
        for (unsigned i = first; i < end; i++) resume(backwards ? end - 1 - (i - first) : i);
        if (!have_met(first, end)) return false;
        if (lead_of(first, end).state != State::AtWarp) return true;
        block->exchanged[32] = 0;
        for (unsigned i = first; i < end; i++) {
            block->exchanged[32] |= block->exchanged[i - first] = block->fibers[i].value;
        }
    }
}

bool run(unsigned threads) {
    for (unsigned i = 0; i < threads; i++) block->fibers[i] = {};
    const unsigned warps = (threads + 31) / 32;
    for (uint32_t random = clock64();; random = random * 1664525 + 1013904223) {
        const bool backwards = random >> 31;
        for (unsigned i = 0; i < warps; i++) {
            const unsigned first = 32 * (backwards ? warps - 1 - i : i);
            if (!run_warp(first, min(first + 32, threads), backwards)) return false;
        }
        if (!have_met(0, threads)) return false;
        if (lead_of(0, threads).state != State::AtBarrier) return true;
        block->vote = false;
        for (unsigned i = 0; i < threads; i++) block->vote |= block->fibers[i].value;
        if (const auto hook = barrier_hook.load()) hook();
    }
}

}  // namespace

bool __syncthreads_or(bool vote, int line) {
    pause(State::AtBarrier, line, vote);
    return block->vote;
}

const uint64_t *exchange_in_warp(uint64_t value, int line) {
    pause(State::AtWarp, line, value);
    return block->exchanged;
}

void stand_in_let_thread_leave() { block->fibers[threadIdx.x].may_leave = true; }

void __trap() {
    pause(State::Trapped, 0, 0);
    __builtin_unreachable();
}

// Far longer than asked, since the CPU is needed elsewhere.
void __nanosleep(unsigned) {
    const timespec nap = {0, 300000};
    nanosleep(&nap, nullptr);
}

long long clock64() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ll + now.tv_nsec;
}

// Has every block call `hook`, if not null, at each of its barriers, while all its threads wait.
extern "C" void stand_in_set_barrier_hook(void (*hook)()) { barrier_hook = hook; }

// False if the block trapped or its threads parted.
extern "C" bool stand_in_run_block(const Symbol *kernel, void **arguments, const unsigned shape[3]) {
    std::unique_lock lock(spare_lock);
    if (spare_blocks.empty()) spare_blocks.push_back(new Block);
    block = spare_blocks.back();
    spare_blocks.pop_back();
    lock.unlock();

    block->kernel = kernel;
    block->arguments = arguments;
    blockIdx = {shape[0]}, gridDim = {shape[1]}, blockDim = {shape[2]};
    const bool has_returned = run(blockDim.x);
    lock.lock();
    spare_blocks.push_back(block);
    return has_returned;
}
