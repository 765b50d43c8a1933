// The usual way: one launch for each batch that was copied. Compiled after checksums.cu, so that
// both sides do the same work on a frame.
extern "C" __global__ void peer_checksums(const unsigned char *frames, unsigned stride, unsigned len,
                                          unsigned count, unsigned long long *good) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    unsigned long long found = 0;
    if (i < count) {
        const wharfage::Packet packet = wharfage::parse({frames + i * stride, len, 1, 0});
        found = wharfage::UdpChecksums::judge(packet) == wharfage::UdpChecksums::kGood;
    }
    wharfage::detail::Tally::add(good, found);
}
