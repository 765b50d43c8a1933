// Kernels that are launched for each batch. Compiled after checksums.cu, so that all sides do the
// same work on a frame.
__device__ inline bool is_good(const unsigned char *frame, unsigned len) {
    using wharfage::UdpChecksums;
    return UdpChecksums::judge(wharfage::parse({frame, len, 1, 0})) == UdpChecksums::kGood;
}

// The usual way.
extern "C" __global__ void peer_checksums(const unsigned char *frames, unsigned stride, unsigned len,
                                          unsigned count, unsigned long long *good) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    wharfage::detail::Tally::add(good, i < count && is_good(frames + i * stride, len));
}

// For `Batches`.
extern "C" __global__ void batch_checksums(const unsigned char *bytes, const unsigned *offsets,
                                           const unsigned *lengths, unsigned count,
                                           unsigned long long *good) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    wharfage::detail::Tally::add(good, i < count && is_good(bytes + offsets[i], lengths[i]));
}
