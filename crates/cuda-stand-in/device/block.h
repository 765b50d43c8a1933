// The part of CUDA C++ that our kernels use, for a compiler that knows none of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#define __host__
#define __device__
#define __global__
#define __launch_bounds__(...)
// A block is one thread of the CPU's, and its threads are fibers.
#define __shared__ static thread_local

struct Index {
    unsigned x;
};
extern thread_local Index threadIdx, blockIdx, blockDim, gridDim;

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }

// Threads that meet at different lines fail the kernel.
bool __syncthreads_or(bool vote, int line = __builtin_LINE());
inline void __syncthreads(int line = __builtin_LINE()) { __syncthreads_or(false, line); }
// Waits for the warp, and gives each lane's `value`.
const uint64_t *exchange_in_warp(uint64_t value, int line);
// Lets this thread return while others go on, which else fails the kernel. As on a GPU, barriers
// then do not wait for it.
void stand_in_let_thread_leave();
[[noreturn]] void __trap();
void __nanosleep(unsigned ns);
long long clock64();

inline void __syncwarp(int line = __builtin_LINE()) { exchange_in_warp(0, line); }

inline bool __any_sync(unsigned, bool vote, int line = __builtin_LINE()) {
    return exchange_in_warp(vote, line)[32] != 0;
}

template <class T> T __shfl_down_sync(unsigned, T value, unsigned by, int line = __builtin_LINE()) {
    const unsigned lane = threadIdx.x % 32;
    return exchange_in_warp(value, line)[lane + by < 32 ? lane + by : lane];
}

inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }
template <class T> T __ldcv(const T *at) { return *at; }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
    return ((uint64_t)high << 32 | low) >> by % 32;
}

template <class T, class F> T update_atomically(T *at, F next) {
    T old = __atomic_load_n(at, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(at, &old, next(old), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
    return old;
}
template <class T> T atomicAdd(T *at, T value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
template <class T> T atomicOr(T *at, T value) { return __atomic_fetch_or(at, value, __ATOMIC_RELAXED); }
template <class T> T atomicMin(T *at, T value) {
    return update_atomically(at, [=](T old) { return min(old, value); });
}
template <class T> T atomicMax(T *at, T value) {
    return update_atomically(at, [=](T old) { return max(old, value); });
}

// A kernel or a variable. src/module.rs reads the first two members.
struct Symbol {
    void *address;
    size_t sizes[16];
    void (*call)(void *address, void **arguments);

    template <class T, size_t N> Symbol(T (&variable)[N]) : address(variable), sizes{sizeof variable} {}

    template <class... A> Symbol(void (&kernel)(A...)) : address((void *)&kernel), sizes{sizeof(A)...} {
        call = [](void *address, void **arguments) {
            unpack((void (*)(A...))address, arguments, std::index_sequence_for<A...>());
        };
    }

    template <class... A, size_t... I>
    static void unpack(void (*kernel)(A...), void **arguments, std::index_sequence<I...>) {
        kernel(*(A *)arguments[I]...);
    }
};
