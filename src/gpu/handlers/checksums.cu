#include <wharfage.cuh>

namespace wharfage {

struct UdpChecksums {
    enum Verdict { kGood, kBad, kAbsent, kUnchecked };

    __device__ static u32 fold(u64 sum) {
        while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
        return sum;
    }

    // The ones' complement sum of big-endian words from an even address. It is the same with the
    // bytes swapped, so the middle is read 16 bytes at a time in the GPU's own order.
    __device__ static u32 sum_words(const u8 *at, u32 len) {
        const u8 *end = at + len;
        u64 sum = 0;
        for (; (u64)at % 16 != 0 && at + 2 <= end; at += 2) sum += *(const u16 *)at;
#pragma unroll 8
        for (; at + 16 <= end; at += 16) {
            const uint4 words = *(const uint4 *)at;
            sum += (u64)words.x + words.y + words.z + words.w;
        }
        for (; at + 2 <= end; at += 2) sum += *(const u16 *)at;
        if (at < end) sum += *at;
        const u32 swapped = fold(sum);
        return (swapped >> 8 | swapped << 8) & 0xffff;
    }

    __device__ static Verdict judge(const Packet &packet) {
        if (!has_udp_header(packet)) return kUnchecked;
        const u32 len = be16(packet.transport + 4);
        if (be16(packet.transport + 6) == 0) return packet.version == 4 ? kAbsent : kBad;
        // A jumbogram, or a datagram that offload has yet to segment.
        if (len == 0) return kUnchecked;
        if (len < 8 || len > packet.stated) return kBad;
        if (len > packet.captured || !packet.destination) return kUnchecked;
        u32 sum = kUdp + len + sum_words(packet.transport, len);
        for (u32 at = 0; at < (packet.version == 4 ? 4 : 16); at += 2) {
            sum += be16(packet.source + at) + be16(packet.destination + at);
        }
        return fold(sum) == 0xffff ? kGood : kBad;
    }

    __device__ void frame(const Frame &frame, Counters &counters) const {
        const Verdict verdict = judge(parse(frame));
#pragma unroll
        for (u32 kind = kGood; kind <= kUnchecked; kind++) counters.add(kind, verdict == kind);
    }
};

}  // namespace wharfage

WHARFAGE_HANDLER(wharfage_checksums, wharfage::UdpChecksums)
