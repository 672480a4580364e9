#include <algorithm>
#include <cstdint>
#include <cstring>

#include "simd/non_temporal_copy.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "simd/non_temporal_copy_cpu.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

void stream_bytes(uint8_t* destination, const uint8_t* source, size_t byte_count) {
  size_t offset = 0;
#if SUBBAND_VECTORS
  constexpr size_t kCacheLineBytes = 64;
  // The hardware prefetcher stops at page boundaries, so the loop prefetches explicitly.
  constexpr size_t kPrefetchDistance = 4096;
  // A large copy alternates between several ranges, whose cache misses then overlap. Their distance is no multiple of
  // the page size, so that they use different cache sets.
  constexpr size_t kMinInterleavedBytes = 32 << 10;
  constexpr size_t kRangeCount = 8;
  constexpr size_t kMaxRangeLines = 225;
  const simd::Tag<uint8_t> tag;
  const auto stream_line = [&](size_t line_offset, size_t prefetch_distance) SUBBAND_LAMBDA {
    __builtin_prefetch(source + line_offset + prefetch_distance, 0, 2);
    for (size_t i = line_offset; i < line_offset + kCacheLineBytes; i += simd::hn::Lanes(tag))
      simd::hn::Stream(simd::hn::LoadU(tag, source + i), tag, destination + i);
  };
  offset = std::min(byte_count, -reinterpret_cast<uintptr_t>(destination) % kCacheLineBytes);
  std::memcpy(destination, source, offset);
  while (byte_count - offset >= kMinInterleavedBytes) {
    const size_t range_bytes =
        std::min((byte_count - offset) / kRangeCount / kCacheLineBytes, kMaxRangeLines) * kCacheLineBytes;
    for (size_t line_offset = offset; line_offset < offset + range_bytes; line_offset += kCacheLineBytes) {
      for (size_t range = 0; range < kRangeCount; ++range)
        stream_line(line_offset + (range * range_bytes), kPrefetchDistance / kRangeCount);
    }
    offset += kRangeCount * range_bytes;
  }
  for (; byte_count - offset >= kCacheLineBytes; offset += kCacheLineBytes) stream_line(offset, kPrefetchDistance);
#endif
  std::memcpy(destination + offset, source + offset, byte_count - offset);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(stream_bytes);

void copy_non_temporal(void* destination, const void* source, size_t byte_count) {
  HWY_DYNAMIC_DISPATCH(stream_bytes)(static_cast<uint8_t*>(destination), static_cast<const uint8_t*>(source),
                                     byte_count);
}

void store_fence() { hwy::FlushStream(); }

}  // namespace subband
#endif
