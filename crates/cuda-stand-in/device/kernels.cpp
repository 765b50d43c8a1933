// Every kernel that runs in a test, compiled for the CPU from the source that a GPU gets.
#include <cstring>

#include "block.h"

#include "../../../src/gpu/handlers/checksums.cu"
#include "../../../src/gpu/handlers/count.cu"
#include "../../../src/gpu/handlers/sequencer.cu"
#include "../../../tests/gpu/kernels.cu"
#include "../../../src/gpu/doca_batch.cu"
// After the handler that it borrows from.
#include "../../../benches/gpu/peer.cu"

#define SYMBOL(name) {#name, name}
#define HANDLER(name) SYMBOL(name##_shape), SYMBOL(name##_ring), SYMBOL(name##_doca)

static const std::pair<const char *, Symbol> kSymbols[] = {
    HANDLER(wharfage_checksums),
    HANDLER(wharfage_count),
    HANDLER(wharfage_sequencer),
    SYMBOL(wharfage_doca_batch),
    SYMBOL(peer_checksums),
    SYMBOL(batch_checksums),
    HANDLER(test_digest),
    HANDLER(test_log),
    HANDLER(test_trap),
    SYMBOL(test_delay),
};

extern "C" const Symbol *stand_in_find_symbol(const char *name) {
    for (const auto &[known, symbol] : kSymbols) {
        if (strcmp(known, name) == 0) return &symbol;
    }
    return nullptr;
}
