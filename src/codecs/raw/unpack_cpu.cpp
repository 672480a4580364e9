// The CPU kernels of unpack.h. Each lane decodes one sample of a row.
#include <cstring>
#include <span>

#include "base/arena.h"
#include "codecs/raw/unpack.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/raw/unpack_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/raw/unpack-inl.h"
#include "pixels/channel_conversion-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using raw::SampleCoding;
using raw::UnpackJob;

// Each lane of `words` holds a `Stored` as a little-endian load gives it.
template <class Stored, class Word>
HWY_INLINE Word decode_words(Word words, SampleCoding coding) {
  if constexpr (sizeof(Stored) == 2) {
    // In a wider lane, this leaves bits above bit 15, which `extract_value` masks.
    if (coding.is_msb_first) words = static_cast<Word>((words << 8) | (words >> 8));
  } else if constexpr (sizeof(Stored) == 4) {
    if (coding.is_msb_first) words = reverse_bytes(words);
  }
  return extract_value(words, coding);
}

// Decodes consecutive samples into an array of `Lane`, which is at least as wide as `Stored`.
template <class Stored, class Lane>
HWY_NOINLINE void decode_samples(const uint8_t* source, size_t count, SampleCoding coding, Lane* destination) {
  using Word = Lanes<Lane>;
  constexpr size_t kCount = kLaneCount<Word>;
  if (count < kCount) {
    for (size_t i = 0; i < count; ++i)
      destination[i] = static_cast<Lane>(unpack_sample(source, 8 * sizeof(Stored) * i, coding));
    return;
  }
  for (size_t next = 0; next < count; next += kCount) {
    // The last vector overlaps the previous one, so that it ends with the row.
    const size_t index = min(next, count - kCount);
    const Word words = load<Word>(reinterpret_cast<const Stored*>(source + (index * sizeof(Stored))));
    store(decode_words<Stored>(words, coding), destination + index);
  }
}

// Splits pixels of kCount samples into `rows`. It reads and writes whole vectors of pixels.
template <uint32_t kCount>
HWY_NOINLINE void deinterleave_pixels(const uint32_t* pixels, size_t width, std::byte* const* rows) {
  using Word = Lanes<uint32_t>;
  constexpr uint32_t kLanes = kLaneCount<Word>;
  for (size_t x = 0; x < width; x += kLanes, pixels += size_t{kCount} * kLanes) {
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < kCount; ++c) {
      const Word indices = (make_lane_indices<Word>() * kCount) + c;
      Word samples = permute(load<Word>(pixels), indices & (kLanes - 1));
      SUBBAND_UNROLL
      for (uint32_t first = kLanes; first < kCount * kLanes; first += kLanes) {
        const Word candidates = permute(load<Word>(pixels + first), indices & (kLanes - 1));
        samples = select(as_signed(indices) < static_cast<int32_t>(first), samples, candidates);
      }
      store(samples, reinterpret_cast<uint32_t*>(rows[c]) + x);
    }
  }
}

HWY_INLINE uint64_t get_row_position(const raw::ChannelSource& source, uint32_t row) {
  return source.offset_bits + (row * source.row_stride_bits);
}

HWY_INLINE void widen_samples(const UnpackJob& job, uint32_t channel, uint32_t row, size_t count, void* destination) {
  const uint8_t* const source = job.sources[channel].data + (get_row_position(job.sources[channel], row) / 8);
  auto* const words = static_cast<uint32_t*>(destination);
  if (job.coding.bits_allocated == 8) return decode_samples<uint8_t>(source, count, job.coding, words);
  if (job.coding.bits_allocated == 16) return decode_samples<uint16_t>(source, count, job.coding, words);
  decode_samples<uint32_t>(source, count, job.coding, words);
}

template <class Lane>
HWY_NOINLINE void unpack_channel(const UnpackJob& job, uint32_t channel, uint32_t row, std::byte* destination) {
  const SampleCoding coding = job.coding;
  const uint8_t* const data = job.sources[channel].data;
  const uint32_t pixel_bits = job.pixel_bits;
  uint64_t position = get_row_position(job.sources[channel], row);
  for (Lane& sample : std::span(reinterpret_cast<Lane*>(destination), job.output.job.box.x.size())) {
    sample = static_cast<Lane>(unpack_sample(data, position, coding));
    position += pixel_bits;
  }
}

// Fills `rows` with one row of each channel, as `pixels::store_row` takes them. `pixels` is scratch memory.
HWY_INLINE void unpack_row(const UnpackJob& job, uint32_t row, uint32_t* pixels, std::byte* const* rows) {
  const uint32_t channel_count = job.output.job.channel_count;
  const size_t width = job.output.job.box.x.size();
  const bool is_int64 = job.output.coefficient_types[0] == CoefficientType::int64;
  const bool is_vectorized = job.coding.has_vector_kernel() && !is_int64;
  if (is_vectorized && channel_count > 1 && job.pixel_bits == channel_count * job.coding.bits_allocated) {
    widen_samples(job, 0, row, width * channel_count, pixels);
    if (channel_count == 2) return deinterleave_pixels<2>(pixels, width, rows);
    if (channel_count == 3) return deinterleave_pixels<3>(pixels, width, rows);
    return deinterleave_pixels<4>(pixels, width, rows);
  }
  for (uint32_t c = 0; c < channel_count; ++c) {
    if (is_vectorized && job.pixel_bits == job.coding.bits_allocated) {
      widen_samples(job, c, row, width, rows[c]);
    } else if (is_int64) {
      unpack_channel<uint64_t>(job, c, row, rows[c]);
    } else {
      unpack_channel<uint32_t>(job, c, row, rows[c]);
    }
  }
}

// Whether each channel is contiguous in both the source and the output, and is converted to another type.
HWY_INLINE bool can_fuse_conversion(const UnpackJob& job) {
  const pixels::OutputDescriptor& output = job.output;
  const pixels::ChannelView& view = output.channel_views[0];
  return job.coding.has_vector_kernel() && job.pixel_bits == job.coding.bits_allocated && output.has_conversion &&
         output.is_passthrough && !output.needs_int64 && view.pixel_stride == view.sample_bytes &&
         output.job.box.x.size() >= kLaneCount<Lanes<uint32_t>>;
}

// Decodes and converts one channel in a single pass. Requires `can_fuse_conversion(job)`.
template <class Stored>
HWY_NOINLINE void convert_channel(const UnpackJob& job, uint32_t channel) {
  using Word = Lanes<uint32_t>;
  constexpr size_t kCount = kLaneCount<Word>;
  // Local copies stay in registers, because the stores below cannot alias them.
  const SampleCoding coding = job.coding;
  const pixels::ChannelView view = job.output.channel_views[channel];
  const size_t width = job.output.job.box.x.size();
  for (uint32_t row = 0; row < job.output.job.box.y.size(); ++row) {
    const uint8_t* const source = job.sources[channel].data + (get_row_position(job.sources[channel], row) / 8);
    std::byte* const destination = add_offset(view.origin, row * view.row_stride);
    for (size_t next = 0; next < width; next += kCount) {
      const size_t x = min(next, width - kCount);
      const Word stored = load<Word>(reinterpret_cast<const Stored*>(source + (x * sizeof(Stored))));
      Word words = as_unsigned(convert_sample(as_signed(decode_words<Stored>(stored, coding)), view.conversion));
      if (view.sample_bytes == 4) {
        store_partial(words, destination + (4 * x), 4 * kCount);
        continue;
      }
#if SUBBAND_VECTORS
      words = simd::compact_bytes<2, 4>(words);
#endif
      store_partial(words, destination + (2 * x), 2 * kCount);
    }
  }
}

HWY_INLINE void convert_channels(const UnpackJob& job) {
  for (uint32_t c = 0; c < job.output.job.channel_count; ++c) {
    if (job.coding.bits_allocated == 8) {
      convert_channel<uint8_t>(job, c);
    } else if (job.coding.bits_allocated == 16) {
      convert_channel<uint16_t>(job, c);
    } else {
      convert_channel<uint32_t>(job, c);
    }
  }
}

}  // namespace

void run_unpack_job_for_target(const UnpackJob& job) {
  if (can_fuse_conversion(job)) return convert_channels(job);
  const Box box = job.output.job.box;
  const uint32_t channel_count = job.output.job.channel_count;
  const size_t row_bytes = (size_t{box.x.size()} * size_of(job.output.coefficient_types[0])) + kRowMargin;
  ArenaScope arena;
  auto* const pixels =
      reinterpret_cast<uint32_t*>(arena.allocate_zeroed(channel_count > 1 ? channel_count * row_bytes : 0));
  std::byte* rows[kMaxJobChannels] = {};
  for (uint32_t c = 0; c < channel_count; ++c) rows[c] = arena.allocate_zeroed(row_bytes);
  for (uint32_t row = 0; row < box.y.size(); ++row) {
    unpack_row(job, row, pixels, rows);
    pixels::store_row(job.output, rows, box.y.begin + row);
  }
}

void copy_samples_for_target(const uint8_t* source, size_t count, SampleCoding coding, std::byte* destination) {
  if (coding.bits_allocated == 8) {
    decode_samples<uint8_t>(source, count, coding, reinterpret_cast<uint8_t*>(destination));
  } else if (coding.bits_allocated == 16) {
    decode_samples<uint16_t>(source, count, coding, reinterpret_cast<uint16_t*>(destination));
  } else {
    decode_samples<uint32_t>(source, count, coding, reinterpret_cast<uint32_t*>(destination));
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(run_unpack_job_for_target);
HWY_EXPORT(copy_samples_for_target);

void raw::run_unpack_job(const UnpackJob& job) { HWY_DYNAMIC_DISPATCH(run_unpack_job_for_target)(job); }

void raw::copy_samples(const uint8_t* source, size_t sample_count, SampleCoding coding, std::byte* destination) {
  if (!coding.is_idempotent() || coding.bits_stored != coding.bits_allocated) {
    HWY_DYNAMIC_DISPATCH(copy_samples_for_target)(source, sample_count, coding, destination);
  } else if (static_cast<const void*>(source) != destination) {
    std::memcpy(destination, source, sample_count * (coding.bits_allocated / 8));
  }
}

}  // namespace subband
#endif
