// The lifting steps of the inverse core transform (ICT, T.832 9.9.7) and the overlap post-filters (9.9.8), for any lane
// type. HD Photo calls them the photo core transform (PCT) and the photo overlap transform (POT). Blocks are in raster
// order.
#if defined(SUBBAND_JXR_LIFTING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_LIFTING_INL_H
#undef SUBBAND_JXR_LIFTING_INL_H
#else
#define SUBBAND_JXR_LIFTING_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

template <class Int>
SUBBAND_INLINE Int multiply_by_3(Int value) {
  return value + value + value;
}

// T2x2h (T.832 9.9.7.2), the 2x2 Hadamard transform.
template <class Int>
SUBBAND_INLINE void apply_hadamard(Int& a, Int& b, Int& c, Int& d, int32_t rounding = 0) {
  a += d;
  b -= c;
  const Int half = (a - b + rounding) >> 1;
  const Int old_c = c;
  c = half - d;
  d = half - old_c;
  a -= d;
  b += c;
}

// InvTodd (T.832 9.9.7.3).
template <class Int>
SUBBAND_INLINE void invert_odd(Int& a, Int& b, Int& c, Int& d) {
  b += d;
  a -= c;
  d -= b >> 1;
  c += (a + 1) >> 1;
  a -= (multiply_by_3(b) + 4) >> 3;
  b += (multiply_by_3(a) + 4) >> 3;
  c -= (multiply_by_3(d) + 4) >> 3;
  d += (multiply_by_3(c) + 4) >> 3;
  c -= (b + 1) >> 1;
  d = ((a + 1) >> 1) - d;
  b += c;
  a -= d;
}

// InvToddodd without its sign changes (T.832 9.9.7.4), or InvToddoddPOST (9.9.8.8). They differ in two rounding
// offsets.
template <class Int>
SUBBAND_INLINE void invert_odd_odd(Int& a, Int& b, Int& c, Int& d, int32_t first_rounding, int32_t second_rounding) {
  d += a;
  c -= b;
  a -= d >> 1;
  b += c >> 1;
  a -= (multiply_by_3(b) + first_rounding) >> 3;
  b += (multiply_by_3(a) + second_rounding) >> 2;
  a -= (multiply_by_3(b) + 4) >> 3;
  b -= c >> 1;
  a += d >> 1;
  c += b;
  d -= a;
}

// Calls `step` for each group of four samples that are symmetric about the center of `block`.
template <class Int, class Step>
SUBBAND_INLINE void for_each_mirrored(Int (&block)[16], const Step& step) {
  step(block[0], block[3], block[12], block[15]);
  step(block[1], block[2], block[13], block[14]);
  step(block[4], block[7], block[8], block[11]);
  step(block[5], block[6], block[9], block[10]);
}

template <class Int>
SUBBAND_INLINE void apply_mirrored_hadamards(Int (&block)[16]) {
  for_each_mirrored(block, [](Int& a, Int& b, Int& c, Int& d) SUBBAND_LAMBDA { apply_hadamard(a, b, c, d); });
}

// ICT4x4 (T.832 9.9.7.1), the inverse PCT.
template <class Int>
SUBBAND_INLINE void invert_core_transform(const Int (&coefficients)[16], Int (&block)[16]) {
  constexpr uint8_t kPermutation[16] = {0, 8, 4, 13, 2, 15, 3, 14, 1, 12, 5, 9, 7, 11, 6, 10};
  SUBBAND_UNROLL
  for (int i = 0; i < 16; ++i) block[kPermutation[i]] = coefficients[i];
  apply_hadamard(block[0], block[1], block[4], block[5], 1);
  invert_odd(block[2], block[3], block[6], block[7]);
  invert_odd(block[8], block[12], block[9], block[13]);
  invert_odd_odd(block[10], block[11], block[14], block[15], 3, 3);
  block[11] = 0 - block[11];
  block[14] = 0 - block[14];
  apply_mirrored_hadamards(block);
}

// InvRotate (T.832 9.9.8.5).
template <class Int>
SUBBAND_INLINE void invert_rotation(Int& a, Int& b) {
  a -= (b + 1) >> 1;
  b += (a + 1) >> 1;
}

// InvScale (T.832 9.9.8.6) and the lifting step that follows it in both callers. HD Photo omits the two smallest terms.
template <class Int>
SUBBAND_INLINE void invert_scaling(Int& a, Int& d, bool is_hd_photo) {
  a += d;
  d = (a >> 1) - d;
  a += multiply_by_3(d) >> 3;
  d += multiply_by_3(a) >> 4;
  if (!is_hd_photo) d += (a >> 7) - (a >> 10);
  a += (multiply_by_3(d) + 4) >> 3;
}

// OverlapPostFilter4x4 (T.832 9.9.8.1), the inverse POT.
template <class Int>
SUBBAND_INLINE void post_filter_4x4(Int (&block)[16], bool is_hd_photo) {
  apply_mirrored_hadamards(block);
  invert_rotation(block[13], block[12]);
  invert_rotation(block[9], block[8]);
  invert_rotation(block[7], block[3]);
  invert_rotation(block[6], block[2]);
  invert_odd_odd(block[10], block[11], block[14], block[15], 6, 2);
  for_each_mirrored(block, [is_hd_photo](Int& a, Int& b, Int& c, Int& d) SUBBAND_LAMBDA {
    invert_scaling(a, d, is_hd_photo);
    b -= c;
    const Int new_d = ((a - b) >> 1) - c;
    c = d - (b >> 1);
    d = new_d;
    a -= d;
    b += c;
  });
}

// The 4x4 filter of HD Photo leaks about 1/220 of a flat area's value into a checkerboard pattern. A leak below `limit`
// was too small for the quantized HP band to cancel. This function removes it, but at most by the amplitude of the
// observed pattern.
template <class Int>
SUBBAND_INLINE void compensate_dc_leakage(Int (&block)[16], Int limit) {
  for_each_mirrored(block, [&limit](Int& a, Int& b, Int& c, Int& d) SUBBAND_LAMBDA {
    const Int leak = ((((a + b + c + d) >> 1) * 595) + 65536) >> 17;
    const Int pattern = (a - b - c + d) >> 1;
    const Int observed_leak = max(min(leak, max(pattern, 0)), min(pattern, 0));
    const Int excess = select(max(leak, 0 - leak) < limit, observed_leak >> 1, 0);
    a -= excess;
    b += excess;
    c += excess;
    d -= excess;
  });
}

// `apply_butterfly` and `invert_butterfly` are the first and last steps of the four-sample filters.
template <class Int>
SUBBAND_INLINE void apply_butterfly(Int& a, Int& d) {
  a += d;
  d -= (a + 1) >> 1;
}

template <class Int>
SUBBAND_INLINE void invert_butterfly(Int& a, Int& d) {
  d += (a + 1) >> 1;
  a -= d;
}

// OverlapPostFilter4 (T.832 9.9.8.2). HD Photo scales after the rotation instead of before it.
SUBBAND_INLINE void post_filter_4(int32_t& a, int32_t& b, int32_t& c, int32_t& d, bool is_hd_photo) {
  const auto apply_first_steps = [is_hd_photo](int32_t& outer, int32_t& mirrored) {
    apply_butterfly(outer, mirrored);
    if (is_hd_photo) return;
    invert_scaling(outer, mirrored, false);
    mirrored = (outer >> 1) - mirrored;
    outer -= mirrored;
  };
  const auto apply_last_steps = [is_hd_photo](int32_t& outer, int32_t& mirrored) {
    invert_butterfly(outer, mirrored);
    if (!is_hd_photo) return;
    outer += (multiply_by_3(mirrored) + 16) >> 5;
    mirrored += (multiply_by_3(outer) + 8) >> 4;
    outer += (multiply_by_3(mirrored) + 16) >> 5;
  };
  apply_first_steps(a, d);
  apply_first_steps(b, c);
  invert_rotation(c, d);
  apply_last_steps(a, d);
  apply_last_steps(b, c);
}

SUBBAND_INLINE void scale_pair(int32_t& a, int32_t& b, bool is_hd_photo) {
  b += (a + 2) >> 2;
  a += ((b + 1) >> 1) + (is_hd_photo ? 0 : (b >> 5) + (b >> 9) + (b >> 13));
  b += (a + 2) >> 2;
}

// OverlapPostFilter2x2 (T.832 9.9.8.3).
SUBBAND_INLINE void post_filter_2x2(int32_t& a, int32_t& b, int32_t& c, int32_t& d, bool is_hd_photo) {
  apply_butterfly(a, d);
  apply_butterfly(b, c);
  scale_pair(a, b, is_hd_photo);
  invert_butterfly(a, d);
  invert_butterfly(b, c);
}

// OverlapPostFilter2 (T.832 9.9.8.4).
SUBBAND_INLINE void post_filter_2(int32_t& a, int32_t& b, bool is_hd_photo) {
  if (!is_hd_photo) return scale_pair(a, b, false);
  b += (a + 4) >> 3;
  a += (b + 2) >> 2;
  b += (a + 4) >> 3;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
