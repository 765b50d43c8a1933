#include <wharfage.cuh>

struct Count {
    enum { kUdp4, kUdp6, kTcp4, kTcp6, kOther };

    __device__ void frame(const wharfage::Frame &frame, wharfage::Counters &counters) const {
        const wharfage::Packet packet = wharfage::parse(frame);
        const bool udp = packet.protocol == wharfage::kUdp, tcp = packet.protocol == wharfage::kTcp;
        counters.add(kUdp4, udp && packet.version == 4);
        counters.add(kUdp6, udp && packet.version == 6);
        counters.add(kTcp4, tcp && packet.version == 4);
        counters.add(kTcp6, tcp && packet.version == 6);
        counters.add(kOther, !udp && !tcp);
    }
};

WHARFAGE_HANDLER(wharfage_count, Count)
