// What all kernels share. NVRTC has no standard library, so nothing here includes one of its headers.
//
// Kernels are launched in one dimension, in blocks of BLOCK threads. No result depends on the size of the
// grid, on the order in which threads run, or on where a row lies in its batch.
#ifndef GPUCYCLE_COMMON_CUH
#define GPUCYCLE_COMMON_CUH

#include "tables.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

constexpr u32 WARP = 32, BLOCK = 256, ALL_LANES = 0xffffffffu;

__device__ inline u32 lane_number() { return threadIdx.x % WARP; }
__device__ inline u32 thread_number() { return blockIdx.x * BLOCK + threadIdx.x; }
__device__ inline u32 warp_number() { return thread_number() / WARP; }
__device__ inline u32 n_threads() { return gridDim.x * BLOCK; }
__device__ inline u32 n_warps() { return n_threads() / WARP; }

// How many lanes before this one are in a ballot.
__device__ inline u32 lanes_before(u32 ballot) { return __popc(ballot & ((1u << lane_number()) - 1)); }

// Every lane gets the same sum, added in a fixed order.
template <class T>
__device__ inline T warp_sum(T x) {
#pragma unroll
    for (u32 stride = WARP / 2; stride; stride /= 2) x += __shfl_xor_sync(ALL_LANES, x, stride);
    return x;
}

__device__ inline f32 warp_max(f32 x) {
#pragma unroll
    for (u32 stride = WARP / 2; stride; stride /= 2) x = fmaxf(x, __shfl_xor_sync(ALL_LANES, x, stride));
    return x;
}

__device__ inline f32 warp_min(f32 x) { return -warp_max(-x); }

// CUDA's 64-bit atomic addition is unsigned, and gives the same bits.
__device__ inline void add_to(i64* sum, i64 term) { atomicAdd(reinterpret_cast<u64*>(sum), u64(term)); }

__device__ inline f32 infinity() { return __int_as_float(0x7f800000); }
__device__ inline f32 not_a_number() { return __int_as_float(0x7fc00000); }

#endif
