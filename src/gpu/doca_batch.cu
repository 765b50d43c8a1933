// Moves one batch from a DOCA queue to `station.staging`, if any comes within the lease.
#include <wharfage.cuh>

extern "C" __global__ void __launch_bounds__(wharfage::kThreads, 1)
    wharfage_doca_batch(wharfage::detail::Launch launch, wharfage::detail::Station station) {
    using namespace wharfage::detail;
    const Tally tally(station.report);
    Lease lease(launch);
    Fetched fetched;
    do {
        fetched = Doca::fetch(station, tally);
    } while (fetched == Fetched::Nothing && !lease.is_over());
    if (fetched == Fetched::Frames) tally.publish(station.count);
}
