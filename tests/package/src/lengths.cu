#include <wharfage.cuh>

// Counts the frames that are at most `limit` long, and the others.
struct Lengths {
    unsigned limit;

    __device__ void frame(const wharfage::Frame &frame, wharfage::Counters &counters) const {
        counters.add(frame.len > limit);
    }
};
WHARFAGE_HANDLER(lengths, Lengths)
