// The receive kernel's loop.
#pragma once

#include "station.cuh"

namespace wharfage {
namespace detail {

// In each pair, an argument of 0 picks the first if the handler has that method.

template <class H> __host__ __device__ constexpr auto takes_bursts(int) -> decltype(&H::burst, true) {
    return true;
}
template <class H> __host__ __device__ constexpr bool takes_bursts(long) { return false; }

template <class H>
__device__ auto handle(const H &handler, const Burst &burst, Counters &counters, int)
    -> decltype(&H::burst, u32()) {
    // One answer for the block, whatever the handler does.
    return min((u32)from_first_thread(handler.burst(burst, counters)), burst.size);
}
template <class H>
__device__ u32 handle(const H &handler, const Burst &burst, Counters &counters, long) {
    for (u32 i = threadIdx.x; i < burst.size; i += kThreads) handler.frame(burst[i], counters);
    return burst.size;
}

template <class H>
__device__ auto end(const H &handler, Counters &counters, int) -> decltype(&H::end, void()) {
    handler.end(counters);
}
template <class H> __device__ void end(const H &, Counters &, long) {}

__device__ inline void add_to_totals(const Counters &counters) {
#pragma unroll
    for (u32 i = 0; i < kCounters; i++) Tally::add(&Tally::totals().handler[i], counters.values[i]);
}

__device__ inline bool has_turn(const Station &station) {
    const bool is_ours = threadIdx.x == 0 && peek(station.turn) == station.chunk;
    if (is_ours) __threadfence();
    return __syncthreads_or(is_ours);
}

// Offers the handler what is left of the block's chunk. False if it took nothing.
template <class H> __device__ bool offer(const H &handler, Station &station, const Tally &tally) {
    const Burst burst = staged(station).skip(station.taken);
    Counters counters;
    const u32 taken = handle(handler, burst, counters, 0);
    station.taken += taken;
    if (station.taken == station.count) {
        station.chunk++;
        if (takes_bursts<H>(0) && threadIdx.x == 0) {
            __threadfence();
            poke(station.turn, station.chunk);
        }
        station.chunk += station.stride - 1;
    }
    u64 bytes = 0;
    for (u32 i = threadIdx.x; i < taken; i += kThreads) bytes += burst.lengths[i];
    Tally::add(&Tally::totals().bytes, bytes);
    add_to_totals(counters);
    tally.publish(taken);
    return taken > 0;
}

// Every thread keeps the same copy of the station, so all branches here are the whole block's.
// No block waits for another beyond its lease, so they need not all be resident at once.
template <class Source, class H> __device__ void serve(const Launch &launch, const H &handler) {
    constexpr u32 kNapNs = 200;
    Station station = launch.stations[blockIdx.x];
    const Tally tally(station.report);
    if (from_first_thread(threadIdx.x == 0 ? Tally::totals().error : 0) != 0) return;
    if (launch.is_last) {
        Counters counters;
        end(handler, counters, 0);
        add_to_totals(counters);
        tally.publish(0);
        return;
    }
    Lease lease(launch);
    do {
        const bool has_frames = station.taken < station.count;
        const Fetched fetched = has_frames ? Fetched::Frames : Source::fetch(station, tally);
        if (fetched == Fetched::Failure) break;
        const bool is_ready = fetched == Fetched::Frames && (!takes_bursts<H>(0) || has_turn(station));
        if (!(is_ready && offer(handler, station, tally)) && threadIdx.x == 0) __nanosleep(kNapNs);
    } while (!lease.is_over());
    if (threadIdx.x == 0) launch.stations[blockIdx.x] = station;
}

}  // namespace detail
}  // namespace wharfage
