// The lifting steps of the reversible 5/3 and irreversible 9/7 DWT (T.800 F.3.8 and F.4.8), for any lane type and
// either axis.
#if defined(SUBBAND_J2K_WAVELET_LIFTING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_WAVELET_LIFTING_INL_H
#undef SUBBAND_J2K_WAVELET_LIFTING_INL_H
#else
#define SUBBAND_J2K_WAVELET_LIFTING_INL_H
#endif

#include <type_traits>

#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"
#include "codecs/j2k/wavelet/geometry.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// The unit delay for vertical lifting: each lane is a separate signal that advances one sample per call.
struct RegisterDelay {
  template <class V>
  SUBBAND_INLINE static V delay(V& state, V current) {
    const V previous = state;
    state = current;
    return previous;
  }
};

// The unit delay for horizontal lifting: one signal lies across the lanes and advances one vector per call.
struct LaneDelay {
  template <class V>
  SUBBAND_INLINE static V delay(V& state, V current) {
    const V previous = slide_lanes_up(state, current);
    state = current;
    return previous;
  }
};

// A streaming filter: each call consumes pair n and produces pair n - kFilterRadius.
template <class V>
struct Lifting {
  static constexpr bool kIrreversible = std::is_same_v<LaneType<V>, float>;
  static constexpr CoefficientType kWorkingType = kIrreversible ? CoefficientType::float32 : CoefficientType::int32;
  static constexpr int kFilterRadius = get_filter_radius(kWorkingType);

  // The lifting parameters of T.800 Table F.4.
  static constexpr float kAlpha = -1.586134342059924F;
  static constexpr float kBeta = -0.052980118572961F;
  static constexpr float kGamma = 0.882911075530934F;
  static constexpr float kDelta = 0.443506852043971F;

  SUBBAND_INLINE void clear() {
    SUBBAND_UNROLL
    for (V& value : state) value = LaneType<V>{0};
  }

  // Returns `sample` after step kStep of the inverse transform. Even steps update the low-pass samples.
  template <int kStep>
  SUBBAND_INLINE static V apply_synthesis_step(V sample, V neighbor_sum) {
    if constexpr (kIrreversible) {
      return multiply_add(neighbor_sum, -(kStep == 0 ? kDelta : (kStep == 1 ? kGamma : (kStep == 2 ? kBeta : kAlpha))),
                          sample);
    } else if constexpr (kStep == 0) {
      return sample - ((neighbor_sum + 2) >> 2);
    } else {
      return sample + (neighbor_sum >> 1);
    }
  }

  // A signal of length 1 needs no special case: with zeros for its missing subband, lifting yields the sample, or half
  // of it at an odd position (F.3.6). This adjustment of the high-pass sample only makes that half round toward zero.
  SUBBAND_INLINE static V adjust_single_sample(V high) {
    if constexpr (kIrreversible) {
      return high;
    } else {
      return high - (high >> ((8 * sizeof(LaneType<V>)) - 1));
    }
  }

  // Inverse transform: replaces a low-pass and a high-pass sample by an even and an odd output sample.
  template <class Delay>
  SUBBAND_INLINE void synthesize(V& low, V& high, bool is_single_sample) {
    if (is_single_sample) high = adjust_single_sample(high);
    apply_synthesis_steps<Delay, 0>(low, high);
    if constexpr (kIrreversible) apply_synthesis_steps<Delay, 2>(low, high);
  }

  // Equals `synthesize` if this and the previous high-pass sample are zero. It only writes `high`.
  template <class Delay>
  SUBBAND_INLINE void synthesize_lowpass(V& low, V& high) {
    const V even = low;
    low = Delay::delay(state[1], even);
    high = apply_synthesis_step<1>(LaneType<V>{0}, low + even);
    if constexpr (kIrreversible) apply_synthesis_steps<Delay, 2>(low, high);
  }

  template <class Delay, int kStep>
  SUBBAND_INLINE void apply_synthesis_steps(V& low, V& high) {
    const V previous_high = Delay::delay(state[kStep], high);
    const V even = apply_synthesis_step<kStep>(low, previous_high + high);
    low = Delay::delay(state[kStep + 1], even);
    high = apply_synthesis_step<kStep + 1>(previous_high, low + even);
  }

  // Forward transform: replaces an odd sample and the following even sample by a high-pass and a low-pass sample. A
  // single sample at an odd position must be doubled (F.4.6), which lifting does if its extension is negated.
  template <class Delay>
  SUBBAND_INLINE void analyze(V& odd, V& even, bool is_single_odd) {
    if (is_single_odd) even = LaneType<V>{0} - even;
    if constexpr (kIrreversible) {
      apply_analysis_steps<Delay>(odd, even, state[0], state[1], kAlpha, kBeta);
      apply_analysis_steps<Delay>(odd, even, state[2], state[3], kGamma, kDelta);
    } else {
      const V previous_even = Delay::delay(state[0], even);
      const V high = odd - ((previous_even + even) >> 1);
      odd = Delay::delay(state[1], high);
      even = previous_even + ((odd + high + 2) >> 2);
    }
  }

  template <class Delay>
  SUBBAND_INLINE static void apply_analysis_steps(V& odd, V& even, V& even_state, V& odd_state, float predict,
                                                  float update) {
    const V previous_even = Delay::delay(even_state, even);
    const V high = multiply_add(previous_even + even, predict, odd);
    odd = Delay::delay(odd_state, high);
    even = multiply_add(odd + high, update, previous_even);
  }

  V state[2 * kFilterRadius];
};

// Converts a subband coefficient to the working type V. For the 9/7 filter, `scale` includes the step size.
template <class V, class Stored>
SUBBAND_INLINE V dequantize(Stored stored, float scale) {
  if constexpr (!Lifting<V>::kIrreversible) {
    return stored;
  } else if constexpr (std::is_same_v<Stored, V>) {
    return stored * scale;
  } else {
    return to_float(stored) * scale;
  }
}

// Converts a subband sample to the type of its plane: an integer if kNarrow, and otherwise the working type.
template <bool kNarrow, class V>
SUBBAND_INLINE auto quantize(V sample, float scale) {
  if constexpr (!Lifting<V>::kIrreversible) {
    return sample;
  } else if constexpr (kNarrow) {
    return truncate_to_int(sample * scale);
  } else {
    return sample * scale;
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
