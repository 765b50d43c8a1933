// Finds a frame's outermost IP and transport headers, as the rules on the host do.
#pragma once

#include "frame.cuh"

namespace wharfage {

constexpr u8 kTcp = 6;
constexpr u8 kUdp = 17;

// Reads at any alignment.
__device__ inline u32 be16(const u8 *at) { return at[0] << 8 | at[1]; }

struct Packet {
    // 4 or 6; 0 if the frame is not IP, or is cut or malformed before the protocol.
    u8 version = 0;
    u8 protocol = 0;
    bool is_fragment = false;
    // The addresses in checksums: the final ones, if options or extension headers name others.
    // `destination` is null under a routing header of unknown form.
    const u8 *source = nullptr;
    const u8 *destination = nullptr;
    // The transport header, at an even address; null if the frame lacks it.
    const u8 *transport = nullptr;
    // The bytes from there on: those in the frame, and those that the IP header claims.
    u32 captured = 0;
    u32 stated = 0;
};

namespace detail {

constexpr u32 kEtherIpv4 = 0x0800;
constexpr u32 kEtherIpv6 = 0x86dd;

// Segmentation offload and jumbograms leave an IP length 0, which sets no limit.
__device__ inline u32 stated_len(u32 field) { return field == 0 ? 1u << 31 : field; }

// The EtherType that the link header gives or implies, or 0; and where its payload starts.
__device__ inline u32 link_payload(const Frame &frame, u32 &at) {
    const u8 *data = frame.data;
    switch (frame.link_type) {
    case 1: at = 14; return frame.len < at ? 0 : be16(data + 12);
    case 113: at = 16; return frame.len < at ? 0 : be16(data + 14);
    case 276: at = 20; return frame.len < at ? 0 : be16(data);
    case 0:
    case 108: {
        at = 4;
        if (frame.len < at || data[1] != 0 || data[2] != 0 || (data[0] && data[3])) return 0;
        const u32 family = data[0] | data[3];
        if (family == 2) return kEtherIpv4;
        return family == 10 || family == 23 || family == 24 || family == 28 || family == 30
                   ? kEtherIpv6
                   : 0;
    }
    default:
        at = 0;
        if (frame.len == 0) return 0;
        return data[0] >> 4 == 4 ? kEtherIpv4 : data[0] >> 4 == 6 ? kEtherIpv6 : 0;
    }
}

// The last address of a source route that has not been completed, or else `fallback`.
__device__ inline const u8 *routed_destination(const u8 *options, u32 len, const u8 *fallback) {
    constexpr u8 kEnd = 0, kNop = 1, kLooseRoute = 131, kStrictRoute = 137;
    for (u32 at = 0; at + 2 < len && options[at] != kEnd;) {
        const u32 kind = options[at], size = kind == kNop ? 1 : options[at + 1];
        if (size == 0 || at + size > len) break;
        if ((kind == kLooseRoute || kind == kStrictRoute) && size >= 7 && options[at + 2] <= size) {
            return options + at + size - 4;
        }
        at += size;
    }
    return fallback;
}

__device__ inline Packet ipv4(const u8 *ip, u32 len) {
    Packet packet;
    if (len < 20 || ip[0] < 0x45 || ip[0] > 0x4f) return packet;
    const u32 header = (ip[0] & 15) * 4, total = stated_len(be16(ip + 2));
    if (total < header) return packet;
    packet.version = 4;
    packet.protocol = ip[9];
    packet.is_fragment = (be16(ip + 6) & 0x3fff) != 0;
    packet.source = ip + 12;
    packet.destination = ip + 16;
    if ((be16(ip + 6) & 0x1fff) == 0 && header <= len) {
        packet.destination = routed_destination(ip + 20, header - 20, ip + 16);
        packet.transport = ip + header;
        packet.captured = min(total, len) - header;
        packet.stated = total - header;
    }
    return packet;
}

// The final destination that a routing header with hops to go names, or null.
__device__ inline const u8 *last_hop(const u8 *routing, u32 size) {
    constexpr u8 kSourceRoute = 0, kMobility = 2, kSegments = 4;
    if (size < 24) return nullptr;
    if (routing[2] == kSegments) return routing + 8;
    return routing[2] == kSourceRoute || routing[2] == kMobility ? routing + size - 16 : nullptr;
}

// The home address among destination options, or else `fallback`.
__device__ inline const u8 *home_address(const u8 *options, u32 size, const u8 *fallback) {
    constexpr u8 kPad = 0, kHomeAddress = 201;
    for (u32 at = 2; at + 18 <= size; at += options[at] == kPad ? 1 : 2 + options[at + 1]) {
        if (options[at] == kHomeAddress && options[at + 1] == 16) return options + at + 2;
    }
    return fallback;
}

__device__ inline Packet ipv6(const u8 *ip, u32 len) {
    constexpr u8 kHopByHop = 0, kRouting = 43, kFragment = 44, kAuthentication = 51, kOptions = 60;
    Packet packet;
    if (len < 40 || ip[0] >> 4 != 6) return packet;
    const u32 total = 40 + stated_len(be16(ip + 4)), end = min(total, len);
    packet.source = ip + 8;
    packet.destination = ip + 24;
    u32 next = ip[6], at = 40;
    while (next == kHopByHop || next == kRouting || next == kFragment || next == kAuthentication ||
           next == kOptions) {
        if (at + (next == kFragment ? 4 : 2) > end) return Packet();
        const u8 *header = ip + at;
        const u32 kind = next;
        const u32 size = kind == kFragment         ? 8
                         : kind == kAuthentication ? (header[1] + 2) * 4
                                                   : (header[1] + 1) * 8;
        next = header[0];
        at += size;
        if (kind == kFragment) {
            packet.is_fragment = true;
            if (be16(header + 2) >> 3 != 0) {
                at = ~0u;
                break;
            }
        } else if (kind == kRouting && at <= end && header[3] != 0) {
            packet.destination = last_hop(header, size);
        } else if (kind == kOptions && at <= end) {
            packet.source = home_address(header, size, packet.source);
        }
    }
    packet.version = 6;
    packet.protocol = next;
    if (at <= end) {
        packet.transport = ip + at;
        packet.captured = end - at;
        packet.stated = total - at;
    }
    return packet;
}

}  // namespace detail

// Skips the link header, VLAN tags, IPv4 options and IPv6 extension headers. Never reads past the
// frame.
__device__ inline Packet parse(const Frame &frame) {
    u32 at;
    u32 type = detail::link_payload(frame, at);
    for (; type == 0x8100 || type == 0x88a8 || type == 0x9100; at += 4) {
        if (at + 4 > frame.len) return Packet();
        type = be16(frame.data + at + 2);
    }
    if (type == detail::kEtherIpv4) return detail::ipv4(frame.data + at, frame.len - at);
    if (type == detail::kEtherIpv6) return detail::ipv6(frame.data + at, frame.len - at);
    return Packet();
}

// Whether the packet is UDP, is no fragment, and has its whole UDP header.
__device__ inline bool has_udp_header(const Packet &packet) {
    return packet.protocol == kUdp && !packet.is_fragment && packet.captured >= 8;
}

}  // namespace wharfage
