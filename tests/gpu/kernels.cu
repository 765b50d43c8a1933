// Handlers and kernels as another crate would write them.
#include <wharfage.cuh>

namespace test {

using namespace wharfage;

// As `digest` in traffic.rs.
__device__ inline u64 digest(const Frame &frame) {
    u64 hash = frame.link_type;
    for (u32 i = 0; i < frame.len; i++) hash = hash * 1099511628211ull + frame.data[i] + 1;
    return hash;
}

__device__ inline void spin(u64 cycles) {
    for (const u64 start = clock64(); clock64() - start < cycles;) __nanosleep(1000);
}

// Its members need padding between them and after them.
struct Digest {
    u8 weight;
    u64 *by_len;
    u32 bins;

    __device__ void frame(const Frame &frame, Counters &counters) const {
        counters.add(0, digest(frame));
        counters.add(1, frame.timestamp_ns);
        counters.add(2, (u64)frame.data % 16 != 0);
        atomicAdd(&by_len[min(frame.len, bins - 1)], (u64)weight);
    }

    __device__ void end(Counters &counters) const { counters.add(7); }
};

// Hands over the digests of up to `most` frames in each block.
struct Log {
    Outlet outlet;
    u32 most;

    __device__ u32 burst(const Burst &frames, Counters &) const {
        if (outlet.room() == 0) return 0;
        const u32 count = min(frames.size, most);
        for (u32 i = threadIdx.x; i < count; i += kThreads) {
            ((u64 *)outlet.block(0))[i] = digest(frames[i]);
        }
        outlet.finish(count, frames[0].timestamp_ns);
        return count;
    }
};

// Faults on a frame of 13 bytes, and holds on to one of 14.
struct Trap {
    __device__ void frame(const Frame &frame, Counters &) const {
        if (frame.len == 13) __trap();
        if (frame.len == 14) spin(4000000000);
    }
};

}  // namespace test

WHARFAGE_HANDLER(test_digest, test::Digest)
WHARFAGE_HANDLER(test_log, test::Log)
WHARFAGE_HANDLER(test_trap, test::Trap)

extern "C" __global__ void test_delay(unsigned long long cycles) { test::spin(cycles); }
