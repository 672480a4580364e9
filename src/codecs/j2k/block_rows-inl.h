// Reads and writes the rows of a code-block in its coefficient plane, for the CPU block coders.
#if defined(SUBBAND_J2K_BLOCK_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_BLOCK_ROWS_INL_H
#undef SUBBAND_J2K_BLOCK_ROWS_INL_H
#else
#define SUBBAND_J2K_BLOCK_ROWS_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/arena.h"
#include "codecs/j2k/plan/block_views.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

inline constexpr size_t kMaxBlockWidth = 1024;

// Iterates over the rows of a code-block. The plane may be a ring buffer of rows.
class BlockRowCursor {
 public:
  HWY_INLINE BlockRowCursor(const PlaneView& plane, const BlockJob& job)
      : row_(plane.get_ring_address(job.x, job.y)),
        first_(plane.get_address(job.x, plane.box.y.begin)),
        last_(first_ + ((plane.row_count - 1) * plane.stride)),
        stride_(plane.stride) {}

  HWY_INLINE std::byte* next_row() {
    std::byte* const row = row_;
    row_ = row == last_ ? first_ : row + stride_;
    return row;
  }

 private:
  std::byte* row_;
  std::byte* first_;
  std::byte* last_;
  size_t stride_;
};

// A BlockRowCursor with software prefetch: the stride of a large plane is too long for the hardware
// prefetcher.
class PrefetchingRowCursor {
 public:
  HWY_INLINE PrefetchingRowCursor(const PlaneView& plane, const BlockJob& job)
      : rows_(plane, job),
        prefetch_rows_(rows_),
        row_bytes_(size_t{job.width} * size_of(plane.coefficient_type)),
        rows_to_prefetch_(plane.stride > kMaxHardwarePrefetchStride ? job.height : 0) {
    for (int row = 0; row < kPrefetchRows; ++row) prefetch_row();
  }

  HWY_INLINE std::byte* next_row() {
    prefetch_row();
    return rows_.next_row();
  }

 private:
  static constexpr size_t kMaxHardwarePrefetchStride = 1024;
  static constexpr int kPrefetchRows = 8;

  HWY_INLINE void prefetch_row() {
    if (rows_to_prefetch_ == 0) return;
    --rows_to_prefetch_;
    const std::byte* const row = prefetch_rows_.next_row();
    for (size_t offset = 0; offset < row_bytes_; offset += ArenaScope::kAlignment) __builtin_prefetch(row + offset);
  }

  BlockRowCursor rows_;
  BlockRowCursor prefetch_rows_;
  size_t row_bytes_;
  uint32_t rows_to_prefetch_;
};

inline void clear_block(const PlaneView& plane, const BlockJob& job) {
  PrefetchingRowCursor rows(plane, job);
  const size_t row_bytes = size_t{job.width} * size_of(plane.coefficient_type);
  const Lanes<uint32_t> zeros = 0U;
  for (uint32_t remaining_rows = job.height; remaining_rows > 0; --remaining_rows) {
    std::byte* const row = rows.next_row();
    // For a short row, one or two vector stores are cheaper than a call to `memset`.
    if (row_bytes > 2 * sizeof zeros) {
      std::memset(row, 0, row_bytes);
    } else {
      store_partial(zeros, row, row_bytes);
      if (row_bytes > sizeof zeros) store_partial(zeros, row + sizeof zeros, row_bytes - sizeof zeros);
    }
  }
}

template <class V>
HWY_INLINE void store_interleaved(V even, V odd, std::byte* destination, size_t byte_count) {
  interleave(even, odd);
  store_partial(even, destination, byte_count);
  if (byte_count > sizeof even) store_partial(odd, destination + sizeof even, byte_count - sizeof even);
}

// Writes two's-complement coefficients to a row, up to column `width`. `even` has columns x, x + 2, ..., and `odd` has
// columns x + 1, x + 3, ...
template <class Word>
HWY_INLINE void store_columns(Word even, Word odd, CoefficientType coefficient_type, std::byte* row, size_t x,
                              size_t width) {
  const size_t column_count = width - x;
  if (coefficient_type == CoefficientType::int16) {
    store_partial((even & 0xFFFFU) | (odd << 16), row + (2 * x), min(2 * column_count, 4 * kLaneCount<Word>));
  } else if (coefficient_type == CoefficientType::float32) {
    store_interleaved(to_float(as_signed(even)), to_float(as_signed(odd)), row + (4 * x), 4 * column_count);
  } else if constexpr (sizeof(LaneType<Word>) == 4) {
    store_interleaved(even, odd, row + (4 * x), 4 * column_count);
  } else if (coefficient_type == CoefficientType::int32) {
    store_interleaved(static_cast<uint32_t>(even), static_cast<uint32_t>(odd), row + (4 * x), 4 * column_count);
  } else {
    store_interleaved(even, odd, row + (8 * x), 8 * column_count);
  }
}

// Loads columns x, x + 1, ... of a row, one per lane, and returns the result of `splitter` (a
// SignMagnitudeSplitter<Word>). Lanes beyond the code-block have unspecified values. An int64 plane requires a scalar
// Word.
template <class Word, class SplitterType>
HWY_INLINE auto load_columns(const SplitterType& splitter, CoefficientType coefficient_type, const std::byte* row,
                             size_t x) {
  using Integers = std::conditional_t<Scalar<Word>, int32_t, Lanes<int32_t>>;
  using Floats = std::conditional_t<Scalar<Word>, float, Lanes<float>>;
  if (coefficient_type == CoefficientType::int16)
    return splitter(load<Integers>(reinterpret_cast<const int16_t*>(row) + x));
  if (coefficient_type == CoefficientType::float32)
    return splitter(load<Floats>(reinterpret_cast<const float*>(row) + x));
  if constexpr (Scalar<Word>) {
    if (coefficient_type == CoefficientType::int64)
      return splitter(load<int64_t>(reinterpret_cast<const int64_t*>(row) + x));
  }
  return splitter(load<Integers>(reinterpret_cast<const int32_t*>(row) + x));
}

// This overload loads columns x, x + 2, ... into `even`, and columns x + 1, x + 3, ... into `odd`.
template <class Word, class SplitterType, class Result>
HWY_INLINE void load_columns(const SplitterType& splitter, CoefficientType coefficient_type, const std::byte* row,
                             size_t x, Result& even, Result& odd) {
  if constexpr (Scalar<Word>) {
    even = load_columns<Word>(splitter, coefficient_type, row, x);
    odd = load_columns<Word>(splitter, coefficient_type, row, x + 1);
  } else if (coefficient_type == CoefficientType::int16) {
    const auto pairs = load<Lanes<int32_t>>(reinterpret_cast<const int32_t*>(row + (2 * x)));
    even = splitter((pairs << 16) >> 16);
    odd = splitter(pairs >> 16);
  } else {
    const auto* const source = reinterpret_cast<const LaneType<Word>*>(row) + x;
    Word first = load<Word>(source);
    Word second = load<Word>(source + kLaneCount<Word>);
    deinterleave(first, second);
    even = coefficient_type == CoefficientType::float32 ? splitter(bit_cast<float>(first)) : splitter(as_signed(first));
    odd =
        coefficient_type == CoefficientType::float32 ? splitter(bit_cast<float>(second)) : splitter(as_signed(second));
  }
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
