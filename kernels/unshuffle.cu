// Put a Blosc frame's items together after nvCOMP has decoded its LZ4 streams, a thread to each item.
#include "common.cuh"

// Blosc's block `k` has `per_block` items, in sizeof(Item) streams of `per_block` bytes, which begin at
// `starts[k * sizeof(Item) ...]`. If the block is shuffled, each stream has one byte of every item.
// Otherwise each has whole items, in order.
template <class Item>
__global__ void __launch_bounds__(BLOCK)
    unshuffle(const u8* __restrict__ bytes, const u64* __restrict__ starts, const bool* __restrict__ shuffled,
              u32 per_block, u32 n_items, Item* __restrict__ out) {
    constexpr u32 WIDTH = sizeof(Item);
    for (u32 i = thread_number(); i < n_items; i += n_threads()) {
        const u32 block = i / per_block, within = i % per_block;
        const u64* own = starts + block * WIDTH;
        Item item = 0;
        if (shuffled[block]) {
#pragma unroll
            for (u32 b = 0; b < WIDTH; ++b) item |= Item(bytes[own[b] + within]) << 8 * b;
        } else {
            const u8* first = bytes + own[within * WIDTH / per_block] + within * WIDTH % per_block;
#pragma unroll
            for (u32 b = 0; b < WIDTH; ++b) item |= Item(first[b]) << 8 * b;
        }
        out[i] = item;
    }
}

#ifndef __CUDACC_RTC__  // NVRTC is told which instances to make
void* unshuffle_instances[] = {(void*)unshuffle<u16>, (void*)unshuffle<u32>};
#endif
