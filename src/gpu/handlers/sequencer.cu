#include <wharfage.cuh>

namespace wharfage {

// Two blocks are open at a time. A block is its payloads, and then a byte for each of them.
//
// Each pass gives a frame to every thread, and places all frames before the first that lies outside
// the window. That one then moves the window, so the result is that of taking them one by one.
struct Sequencer {
    enum { kPlaced, kMissing, kLate, kForeign, kRestarts };

    struct Window {
        // The first number of the older block. It keeps counting where the frames' field wraps.
        u64 base;
        // Frames since the last that lay in the window.
        u64 strays;
        u32 placed[2];
        // How many of the two blocks have had their marks cleared.
        u32 cleared;
        u32 has_started;
    };

    // What the threads of a pass tell each other.
    struct Pass {
        u32 first_inside, end_inside, cut;
        u32 placed[2];
        u64 cut_sequence;
        const u8 *from[kThreads];
        u8 *to[kThreads];
    };

    Outlet outlet;
    Window *saved;
    u32 sequence_offset, sequence_len, is_big_endian;
    u32 payload_offset, payload_len, block_payloads;
    u32 marks_offset;

    __device__ u32 burst(const Burst &frames, Counters &counters) const {
        Window window = *saved;
        u32 taken = 0;
        while (taken < frames.size && open_blocks(window)) {
            taken += pass(frames.skip(taken), window, counters);
        }
        __syncthreads();
        if (threadIdx.x == 0) *saved = window;
        return taken;
    }

    __device__ void end(Counters &counters) const {
        Window window = *saved;
        while (window.placed[0] + window.placed[1] > 0) finish_block(window, counters);
    }

    // False while the consumer still has one of the two.
    __device__ bool open_blocks(Window &window) const {
        if (window.cleared == 2) return true;
        if (outlet.room() < 2) return false;
        for (; window.cleared < 2; window.cleared++) {
            u32 *marks = (u32 *)(outlet.block(window.cleared) + marks_offset);
            for (u32 i = threadIdx.x; i * 4 < block_payloads; i += kThreads) marks[i] = 0;
        }
        __syncthreads();
        return true;
    }

    __device__ void finish_block(Window &window, Counters &counters) const {
        const u32 missing = block_payloads - window.placed[0];
        __syncthreads();
        if (missing > 0) {
            u8 *block = outlet.block(0);
            for (u32 place = threadIdx.x / 32; place < block_payloads; place += kThreads / 32) {
                if (block[marks_offset + place]) continue;
                u8 *gap = block + place * payload_len;
                for (u32 at = threadIdx.x % 32; at < payload_len; at += 32) gap[at] = 0;
            }
        }
        outlet.finish(window.base, missing);
        if (threadIdx.x == 0) counters.add(kMissing, missing);
        window.base += block_payloads;
        window.placed[0] = window.placed[1];
        window.placed[1] = 0;
        window.cleared--;
    }

    // The frame's payload and number, or null if it is not of this stream's form.
    __device__ const u8 *read(const Frame &frame, u64 &sequence) const {
        const Packet packet = parse(frame);
        if (!has_udp_header(packet)) return nullptr;
        const u32 needed = max(sequence_offset + sequence_len, payload_offset + payload_len);
        if (min(be16(packet.transport + 4), packet.captured) < 8 + needed) return nullptr;
        const u8 *field = packet.transport + 8 + sequence_offset;
        sequence = 0;
        for (u32 i = 0; i < sequence_len; i++) {
            sequence = sequence << 8 | field[is_big_endian ? i : sequence_len - 1 - i];
        }
        return packet.transport + 8 + payload_offset;
    }

    // How far `sequence` is past the window's start: the shorter way round, since it wraps.
    __device__ long long distance(const Window &window, u64 sequence) const {
        const u32 unused_bits = 64 - 8 * sequence_len;
        return (long long)((sequence - window.base) << unused_bits) >> unused_bits;
    }

    // Returns how many frames it took.
    __device__ u32 pass(const Burst &frames, Window &window, Counters &counters) const {
        __shared__ Pass shared;
        const u32 me = threadIdx.x, size = min(frames.size, kThreads), span = 2 * block_payloads;
        __syncthreads();
        if (me == 0) {
            shared.first_inside = shared.cut = size;
            shared.end_inside = shared.placed[0] = shared.placed[1] = 0;
        }
        u64 sequence = 0;
        const u8 *payload = me < size ? read(frames[me], sequence) : nullptr;
        const long long ahead = distance(window, sequence);
        const bool is_inside = payload && window.has_started && ahead >= 0 && ahead < span;
        __syncthreads();
        if (is_inside) atomicMin(&shared.first_inside, me);
        __syncthreads();
        // So many frames behind the window mean that the sender began again, or that one wild
        // number carried the window away.
        const bool is_lost = me < shared.first_inside && window.strays + me >= max(span, kThreads);
        if (payload && !is_inside && (!window.has_started || ahead > 0 || is_lost)) {
            atomicMin(&shared.cut, me);
        }
        __syncthreads();

        const u32 cut = shared.cut;
        if (me == cut) shared.cut_sequence = sequence;
        u8 *to = me < cut && is_inside ? claim(ahead, shared) : nullptr;
        shared.from[me] = payload;
        shared.to[me] = to;
        if (me < cut) {
            counters.add(kPlaced, to != nullptr);
            counters.add(kLate, payload && !to);
            counters.add(kForeign, !payload);
        }
        __syncthreads();
        copy_payloads(shared, cut);

        window.strays = shared.end_inside > 0 ? cut - shared.end_inside : window.strays + cut;
        window.placed[0] += shared.placed[0];
        window.placed[1] += shared.placed[1];
        while (window.placed[0] == block_payloads) finish_block(window, counters);
        if (cut < size) move_window(window, shared.cut_sequence, counters);
        return cut;
    }

    // Marks a place as present and returns it, or null if it already was.
    __device__ u8 *claim(u32 ahead, Pass &shared) const {
        const u32 which = ahead >= block_payloads, place = ahead - which * block_payloads;
        u8 *block = outlet.block(which);
        const u32 mark = 1u << place % 4 * 8;
        atomicMax(&shared.end_inside, threadIdx.x + 1);
        if (atomicOr((u32 *)(block + marks_offset) + place / 4, mark) & mark) return nullptr;
        atomicAdd(&shared.placed[which], 1u);
        return block + place * payload_len;
    }

    // Afterwards `sequence` lies in the window.
    __device__ void move_window(Window &window, u64 sequence, Counters &counters) const {
        const bool restarts = window.has_started && distance(window, sequence) < 0;
        const bool starts = restarts || !window.has_started;
        const long long span = 2 * block_payloads;
        while (window.placed[0] + window.placed[1] > 0 &&
               (restarts || distance(window, sequence) >= span)) {
            finish_block(window, counters);
        }
        u64 skipped = 0;
        if (starts) {
            window.base = sequence - sequence % block_payloads;
        } else if (distance(window, sequence) >= span) {
            // Whole blocks of nothing are not handed over. The block before stays open for
            // frames that this one overtook.
            skipped = (u64)(distance(window, sequence) / block_payloads - 1) * block_payloads;
            window.base += skipped;
        }
        window.has_started = true;
        window.strays = 0;
        if (threadIdx.x == 0) {
            counters.add(kMissing, skipped);
            counters.add(kRestarts, restarts);
        }
    }

    // Each payload gets about as many neighbouring threads as it has pieces, up to a warp.
    __device__ void copy_payloads(const Pass &shared, u32 count) const {
        u32 lanes = 1;
        while (lanes < 32 && lanes * 16 < payload_len) lanes *= 2;
        for (u32 frame = threadIdx.x / lanes; frame < count; frame += kThreads / lanes) {
            if (shared.to[frame]) copy(shared.to[frame], shared.from[frame], threadIdx.x % lanes, lanes);
        }
    }

    // The middle goes in pieces of 16 bytes, whatever the alignments, and several at a time.
    __device__ void copy(u8 *to, const u8 *from, u32 lane, u32 lanes) const {
        constexpr u32 kInFlight = 4;
        const u32 head = min((u32)(0 - (u64)to) % 16, payload_len);
        const u32 pieces = (payload_len - head) / 16;
        for (u32 first = lane; first < pieces; first += kInFlight * lanes) {
            uint4 held[kInFlight];
#pragma unroll
            for (u32 i = 0; i < kInFlight; i++) {
                held[i] = piece_at(from + head + 16 * min(first + i * lanes, pieces - 1));
            }
#pragma unroll
            for (u32 i = 0; i < kInFlight; i++) {
                if (first + i * lanes < pieces) ((uint4 *)(to + head))[first + i * lanes] = held[i];
            }
        }
        for (u32 end = lane; end < payload_len - 16 * pieces; end += lanes) {
            const u32 at = end < head ? end : end + 16 * pieces;
            to[at] = from[at];
        }
    }

    // Reads at any alignment, by aligned loads: others fault.
    __device__ static uint4 piece_at(const u8 *from) {
        const u32 skew = (u64)from % 16;
        const uint4 *aligned = (const uint4 *)(from - skew);
        const uint4 low = aligned[0], high = aligned[skew != 0];
        u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        // Constant indexes keep the words in registers.
#pragma unroll
        for (u32 i = 0; i < 6; i++) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
        for (u32 i = 0; i < 5; i++) words[i] = skew & 4 ? words[i + 1] : words[i];
#pragma unroll
        for (u32 i = 0; i < 4; i++) words[i] = __funnelshift_r(words[i], words[i + 1], skew * 8);
        return make_uint4(words[0], words[1], words[2], words[3]);
    }
};

}  // namespace wharfage

WHARFAGE_HANDLER(wharfage_sequencer, wharfage::Sequencer)
