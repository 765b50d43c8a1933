// Hands finished blocks of memory to the host, and through it to other streams.
#pragma once

#include "frame.cuh"

namespace wharfage {

// A ring of blocks that a `burst` handler fills in order. It is a member of the handler, set by
// `Fields::outlet`. All threads of the thread block make each call together.
class Outlet {
  public:
    // How many blocks may be written now, from `block(0)` on. Only `finish` lowers it.
    __device__ u32 room() const {
        u32 free = 0;
        if (threadIdx.x == 0) {
            const u32 lent = (u32)cursor_->finished - detail::peek(&cursor_->released);
            free = detail::peek(&cursor_->is_abandoned) ? depth_ : depth_ - lent;
            __threadfence();
        }
        return from_first_thread(free);
    }

    // The oldest unfinished block, or one `ahead` of it. Blocks are aligned to 256 bytes, and hold
    // what they held when they were last finished, or zeros. Any one thread may call this.
    __device__ u8 *block(u32 ahead) const {
        return memory_ + (cursor_->finished + ahead) % depth_ * stride_;
    }

    // Hands over `block(0)`, with two numbers for the host to read.
    __device__ void finish(u64 first_note, u64 second_note) const {
        __syncthreads();
        if (threadIdx.x == 0) {
            u64 *notes = board_ + 1 + cursor_->finished % depth_ * 2;
            detail::poke(notes, first_note);
            detail::poke(notes + 1, second_note);
            detail::release(board_, ++cursor_->finished);
        }
        __syncthreads();
    }

  private:
    // In GPU memory. The consumer's stream writes the first two.
    struct Cursor {
        u32 released;
        u32 is_abandoned;
        u64 finished;
    };

    u8 *memory_;
    Cursor *cursor_;
    // In host memory: the number of finished blocks, then two notes for each block.
    u64 *board_;
    u64 stride_;
    u64 depth_;
};

}  // namespace wharfage
