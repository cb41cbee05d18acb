// 64 x 64 bf16 tiles for a block of four warps: loads, and two products on wgmma for Hopper and
// mma.sync for other GPUs.
// A thread holds rows `my_row()` and 8 below it; element [n][i] is in column 8n + my_column() + i % 2.
#pragma once
#include "../../gpu/common.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define WGMMA
#endif

using Sums = float[8][4];
using Operand = uint32_t[4][4];
using Tile = bf16[64 * 64];  // 1024-byte aligned; the 16-byte pieces of a row are swizzled

// emulator.cpp has host twins of these.
#ifdef __CUDACC__
FN uint32_t address(const void* shared) { return __cvta_generic_to_shared(shared); }
FN void copy16_async(void* to, const void* from, bool live) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address(to)), "l"(from), "r"(live ? 16 : 0) : "memory");
}
FN void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
#ifdef WGMMA
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}
template <bool Transpose> FN void ldmatrix_x4(uint32_t (&r)[4], const void* row) {
  if (Transpose) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address(row)));
  else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];" : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address(row)));
}
FN void mma_16x8x16(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

FN int my_row() { return threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4; }
FN int my_column() { return threadIdx.x % 4 * 2; }
FN int swizzled(int row, int piece) { return row * 64 + (piece ^ row % 8) * 8; }

// Rows past `count` read as zero.
FN void load_tile(Tile& tile, const bf16* from, int stride, int count) {
  EACH(i, 4) {
    int row = threadIdx.x / 8 + 16 * i, piece = threadIdx.x % 8;
    copy16_async(tile + swizzled(row, piece), from + (row < count ? row * stride + piece * 8 : 0), row < count);
  }
}
FN void load_operand(Operand& a, const bf16* from, int stride, int count) {
  EACH(k, 4) EACH(i, 4) {
    int row = my_row() + i % 2 * 8;
    a[k][i] = row < count ? *(const uint32_t*)(from + row * stride + 16 * k + i / 2 * 8 + my_column()) : 0;
  }
}
// Each thread's upper rows are multiplied by `top`, and its lower rows by `bottom`.
FN void store(bf16* to, int stride, int count, const Sums& c, float top, float bottom) {
  EACH(n, 8) EACH(half, 2) {
    int row = my_row() + half * 8;
    float scale = half ? bottom : top;
    if (row < count) *(uint32_t*)(to + row * stride + 8 * n + my_column()) = pack_bf16(c[n][2 * half] * scale, c[n][2 * half + 1] * scale);
  }
}
FN void to_operand(Operand& a, const Sums& c) {
  EACH(k, 4) EACH(i, 4) a[k][i] = pack_bf16(c[2 * k + i / 2][i % 2 * 2], c[2 * k + i / 2][i % 2 * 2 + 1]);
}

// Scores: c = a * tile^T. Otherwise: c += a * tile. `c` may be read only after finish(c).
#ifdef WGMMA
#define FOUR(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
FN void pin(Sums& c) { EACH(n, 8) asm volatile("" : FOUR(n)::"memory"); }
template <bool Scores> FN void multiply(Sums& c, Operand& a, const Tile& tile) {
  uint64_t descriptor = (address(tile) >> 4 & 0x3fff) | 64ull << 16 | 64ull << 32 | 1ull << 62;
  if (!Scores) pin(c);
  EACH(k, 4) asm volatile("" : "+r"(a[k][0]), "+r"(a[k][1]), "+r"(a[k][2]), "+r"(a[k][3])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  EACH(k, 4)
    asm volatile("{.reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
                 "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, "
                 "{%32,%33,%34,%35}, %36, p, 1, 1, %38;}"
                 : FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)
                 : "r"(a[k][0]), "r"(a[k][1]), "r"(a[k][2]), "r"(a[k][3]), "l"(descriptor + k * (Scores ? 2 : 128)),
                   "r"(int(!Scores || k > 0)), "n"(Scores ? 0 : 1));
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
FN void finish(Sums& c) { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); pin(c); }
#else
template <bool Scores> FN void multiply(Sums& c, Operand& a, const Tile& tile) {
  int lane = threadIdx.x % 32;
  if (Scores) EACH(n, 8) EACH(i, 4) c[n][i] = 0;
  EACH(k, 4) EACH(n, 4) {
    uint32_t b[4];
    ldmatrix_x4<!Scores>(b, tile + (Scores ? swizzled(16 * n + lane / 16 * 8 + lane % 8, 2 * k + lane / 8 % 2) : swizzled(16 * k + lane % 16, 2 * n + lane / 16)));
    mma_16x8x16(c[2 * n], a[k], b[0], b[1]), mma_16x8x16(c[2 * n + 1], a[k], b[2], b[3]);
  }
}
FN void finish(Sums&) {}
#endif
