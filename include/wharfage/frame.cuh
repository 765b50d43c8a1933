// What a handler is given.
#pragma once

namespace wharfage {

// NVRTC has no <stdint.h>.
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// The threads of each block of the receive kernel.
constexpr u32 kThreads = 512;
constexpr u32 kCounters = 8;

struct Frame {
    // In GPU memory, aligned to 16 bytes and readable up to the next multiple of 16.
    const u8 *data;
    u32 len;
    // The LINKTYPE_ number of the first header: 1 is Ethernet.
    u16 link_type;
    u64 timestamp_ns;
};

// Frames in their source's order.
struct Burst {
    const u8 *bytes;
    const u64 *timestamps;
    const u32 *offsets;
    const u32 *lengths;
    const u16 *link_types;
    u32 size;

    __device__ Frame operator[](u32 i) const {
        return {bytes + offsets[i], lengths[i], link_types[i], timestamps[i]};
    }

    __device__ Burst skip(u32 n) const {
        return {bytes, timestamps + n, offsets + n, lengths + n, link_types + n, size - n};
    }
};

// One thread's additions to the handler's counters, which the host sees after each burst.
struct Counters {
    u64 values[kCounters] = {};

    // A constant `index` keeps the counters in registers.
    __device__ void add(u32 index, u64 amount = 1) { values[index] += amount; }
};

// The first thread's `value`. All threads of the block call this together; it is a barrier.
__device__ inline u64 from_first_thread(u64 value) {
    __shared__ u64 shared;
    __syncthreads();
    if (threadIdx.x == 0) shared = value;
    __syncthreads();
    return shared;
}

namespace detail {

// Accesses to words that the host, the NIC or another block also uses: never cached or hoisted.
template <class T> __device__ T peek(const T *word) { return *(const volatile T *)word; }
template <class T> __device__ void poke(T *word, T value) { *(volatile T *)word = value; }

// Whoever sees `value` also sees what this block did before its last barrier.
__device__ inline void release(u64 *word, u64 value) {
#ifdef __CUDA_ARCH__
    asm volatile("st.release.sys.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
#else
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

// After its next barrier, this block sees what came before the word's release.
__device__ inline u64 acquire(const u64 *word) {
#ifdef __CUDA_ARCH__
    u64 value;
    asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
    return value;
#else
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
#endif
}

}  // namespace detail
}  // namespace wharfage
