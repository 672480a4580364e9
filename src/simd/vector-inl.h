// Wraps Highway vectors and masks in the operators and functions of scalar.h, so that one template serves both.
// `Lanes<T>` is a vector of T, or T itself on the portable target.
#if defined(SUBBAND_SIMD_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_SIMD_VECTOR_INL_H
#undef SUBBAND_SIMD_VECTOR_INL_H
#else
#define SUBBAND_SIMD_VECTOR_INL_H
#endif

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "simd/highway-inl.h"
#include "simd/native-inl.h"
#include "simd/scalar.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

#if SUBBAND_VECTORS
// A separate namespace keeps these overloads from hiding those of scalar.h. Argument-dependent lookup finds them.
namespace simd {

template <class T>
struct Vector {
  using Lane = T;
  static constexpr int kCount = sizeof(Raw<T>) / sizeof(T);

#if HWY_ARCH_ARM
  // Highway 1.0.3's NEON vectors have an empty constructor, with which `Vector{}` would not be zero. This constructor
  // is not forced inline, because implicit constructors call it and they lack the target's attributes.
  Vector() : raw(hn::Zero(Tag<T>())) {}
#else
  Vector() = default;
#endif
  HWY_INLINE explicit Vector(Raw<T> lanes) : raw(lanes) {}
  HWY_INLINE Vector(T value) : raw(hn::Set(Tag<T>(), value)) {}  // NOLINT(google-explicit-constructor)

  Raw<T> raw;
};

template <class T>
struct Mask {
#if HWY_ARCH_ARM
  hn::Mask<Tag<T>> raw = hn::FirstN(Tag<T>(), 0);
#else
  hn::Mask<Tag<T>> raw;
#endif
};

// A non-deduced parameter type, which accepts a vector or a scalar.
template <class T>
using Operand = std::type_identity_t<Vector<T>>;

template <class To, class From>
HWY_INLINE Vector<To> bit_cast(Vector<From> source) {
  return Vector<To>(hn::BitCast(Tag<To>(), source.raw));
}

#define SUBBAND_OPERATOR(symbol, Operation)                                      \
  template <class T>                                                             \
  HWY_INLINE Vector<T> operator symbol(Vector<T> a, Operand<T> b) {              \
    return Vector<T>(hn::Operation(a.raw, b.raw));                               \
  }                                                                              \
  template <class T>                                                             \
  HWY_INLINE Vector<T> operator symbol(std::type_identity_t<T> a, Vector<T> b) { \
    return Vector<T>(a) symbol b;                                                \
  }
#define SUBBAND_COMPARISON(symbol, Operation)                     \
  template <class T>                                              \
  HWY_INLINE Mask<T> operator symbol(Vector<T> a, Operand<T> b) { \
    return {hn::Operation(a.raw, b.raw)};                         \
  }
#define SUBBAND_ASSIGNMENT(assign, symbol)                   \
  template <class T, class B>                                \
  HWY_INLINE Vector<T>& operator assign(Vector<T>& a, B b) { \
    return a = a symbol b;                                   \
  }

template <class T>
HWY_INLINE Mask<T> operator!(Mask<T> mask) {
  return {hn::Not(mask.raw)};
}
template <class T, class U>
HWY_INLINE Mask<T> operator&&(Mask<T> a, Mask<U> b) {
  return {hn::And(a.raw, hn::RebindMask(Tag<T>(), b.raw))};
}
template <class T, class U>
HWY_INLINE Mask<T> operator||(Mask<T> a, Mask<U> b) {
  return {hn::Or(a.raw, hn::RebindMask(Tag<T>(), b.raw))};
}

SUBBAND_OPERATOR(+, Add)
SUBBAND_OPERATOR(-, Sub)
SUBBAND_OPERATOR(*, Mul)
SUBBAND_OPERATOR(/, Div)
SUBBAND_OPERATOR(&, And)
SUBBAND_OPERATOR(|, Or)
SUBBAND_OPERATOR(^, Xor)
SUBBAND_OPERATOR(<<, Shl)
SUBBAND_OPERATOR(>>, Shr)
SUBBAND_COMPARISON(==, Eq)
SUBBAND_COMPARISON(!=, Ne)
SUBBAND_COMPARISON(<, Lt)
SUBBAND_COMPARISON(>, Gt)

// A uniform shift count is cheaper than one per lane, and a constant count becomes an immediate operand.
template <class T, std::integral Count>
HWY_INLINE Vector<T> operator<<(Vector<T> a, Count count) {
  return Vector<T>(hn::ShiftLeftSame(a.raw, static_cast<int>(count)));
}
template <class T, std::integral Count>
HWY_INLINE Vector<T> operator>>(Vector<T> a, Count count) {
  return Vector<T>(hn::ShiftRightSame(a.raw, static_cast<int>(count)));
}
template <class T>
HWY_INLINE Vector<T> operator~(Vector<T> a) {
  return Vector<T>(hn::Not(a.raw));
}

SUBBAND_ASSIGNMENT(+=, +)
SUBBAND_ASSIGNMENT(-=, -)
SUBBAND_ASSIGNMENT(&=, &)
SUBBAND_ASSIGNMENT(|=, |)
SUBBAND_ASSIGNMENT(^=, ^)
SUBBAND_ASSIGNMENT(<<=, <<)
SUBBAND_ASSIGNMENT(>>=, >>)

#undef SUBBAND_OPERATOR
#undef SUBBAND_COMPARISON
#undef SUBBAND_ASSIGNMENT

template <class T>
HWY_INLINE bool any(Mask<T> mask) {
  return !hn::AllFalse(Tag<T>(), mask.raw);
}
template <class T, class U>
HWY_INLINE Vector<T> select(Mask<U> mask, Vector<T> if_true, Operand<T> if_false) {
#if HWY_TARGET == HWY_AVX2
  // Highway blends integers bytewise, for which GCC emits an extra comparison of the mask; a float blend avoids that.
  if constexpr (sizeof(T) == 4) {
    const auto float_mask = hn::RebindMask(Tag<float>(), mask.raw);
    return bit_cast<T>(
        Vector<float>(hn::IfThenElse(float_mask, bit_cast<float>(if_true).raw, bit_cast<float>(if_false).raw)));
  }
#endif
  return Vector<T>(hn::IfThenElse(hn::RebindMask(Tag<T>(), mask.raw), if_true.raw, if_false.raw));
}
template <class T>
HWY_INLINE Vector<T> min(Vector<T> a, Operand<T> b) {
  return Vector<T>(hn::Min(a.raw, b.raw));
}
template <class T>
HWY_INLINE Vector<T> max(Vector<T> a, Operand<T> b) {
  return Vector<T>(hn::Max(a.raw, b.raw));
}
template <class T>
HWY_INLINE Mask<T> has_any(Vector<T> words, Operand<T> bits) {
#if SUBBAND_AVX512
  return {hn::TestBit(words.raw, bits.raw)};  // This is one VPTESTM, which is also correct for several bits.
#else
  return (words & bits) != T{0};
#endif
}
// Before AVX-512, inequality takes two instructions. A test of one constant bit can use equality instead.
template <class T, std::integral Bits>
HWY_INLINE Mask<T> has_any(Vector<T> words, Bits bits) {
  const auto lane = static_cast<T>(bits);
  if (!SUBBAND_AVX512 && __builtin_constant_p(lane) && lane != 0 && (lane & (lane - 1)) == 0)
    return (words & lane) == lane;
  return has_any(words, Vector<T>(lane));
}
template <class T>
HWY_INLINE auto as_signed(Vector<T> words) {
  return bit_cast<std::make_signed_t<T>>(words);
}
template <class T>
HWY_INLINE auto as_unsigned(Vector<T> words) {
  return bit_cast<std::make_unsigned_t<T>>(words);
}

using Words = Vector<uint32_t>;

HWY_INLINE Vector<float> to_float(Vector<int32_t> values) {
  return Vector<float>(hn::ConvertTo(Tag<float>(), values.raw));
}
HWY_INLINE Vector<int32_t> float_to_bits(Vector<float> values) { return bit_cast<int32_t>(values); }
HWY_INLINE Vector<float> bits_to_float(Vector<int32_t> bits) { return bit_cast<float>(bits); }
HWY_INLINE Vector<int32_t> round_to_int(Vector<float> values) {
  return Vector<int32_t>(native_to_int<true>(values.raw));
}
HWY_INLINE Vector<int32_t> truncate_to_int(Vector<float> values) {
  return Vector<int32_t>(native_to_int<false>(values.raw));
}
HWY_INLINE Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> c) {
  static_assert(HWY_NATIVE_FMA, "an unfused target would give other samples");
  return Vector<float>(hn::MulAdd(a.raw, b.raw, c.raw));
}
HWY_INLINE Words bit_width(Words words) { return Words(native_bit_width(words.raw)); }
template <class T>
HWY_INLINE Vector<T> count_ones(Vector<T> words) {
  return Vector<T>(hn::PopulationCount(words.raw));
}
HWY_INLINE Words funnel_shift_right(Words low, Words high, Words count) {
  return Words(native_funnel_shift_right(low.raw, high.raw, count.raw));
}
HWY_INLINE Words reverse_bytes(Words words) {
  alignas(16) static constexpr uint8_t kOrder[16] = {3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12};
  return Words(as_words(hn::TableLookupBytes(words.raw, hn::LoadDup128(Tag<uint8_t>(), kOrder))));
}
template <class T, class Index>
HWY_INLINE Vector<T> lookup(const T* table, Vector<Index> indices) {
  return Vector<T>(hn::GatherIndex(Tag<T>(), table, as_signed(indices).raw));
}

// Cross-lane operations, for 32-bit lanes. scalar.h specifies them.

template <class T>
HWY_INLINE Vector<T> slide_lanes_up(Vector<T> previous, Vector<T> values) {
  return bit_cast<T>(Words(native_slide<Words::kCount - 1>(as_words(previous.raw), as_words(values.raw))));
}
template <class T>
HWY_INLINE Vector<T> slide_lanes_down(Vector<T> values, Vector<T> next) {
  return bit_cast<T>(Words(native_slide<1>(as_words(values.raw), as_words(next.raw))));
}
template <class T>
HWY_INLINE Vector<T> permute(Vector<T> values, Words indices) {
  return bit_cast<T>(Words(native_permute(as_words(values.raw), indices.raw)));
}
HWY_INLINE Words permute(Words first, Words second, Words indices) {
  return Words(native_permute(first.raw, second.raw, indices.raw));
}
template <class T>
HWY_INLINE void interleave(Vector<T>& a, Vector<T>& b) {
  auto first = as_words(a.raw);
  auto second = as_words(b.raw);
  native_interleave(first, second);
  a = bit_cast<T>(Words(first));
  b = bit_cast<T>(Words(second));
}
template <class T>
HWY_INLINE void deinterleave(Vector<T>& a, Vector<T>& b) {
  const Vector<T> even(hn::ConcatEven(Tag<T>(), b.raw, a.raw));
  b = Vector<T>(hn::ConcatOdd(Tag<T>(), b.raw, a.raw));
  a = even;
}
template <int kDistance = 1>
HWY_INLINE Words inclusive_scan(Words values) {
#if HWY_TARGET == HWY_AVX2
  // Moves between the 128-bit halves of a vector are slow, so this sequence needs only one.
  values += Words(hn::ShiftLeftLanes<1>(Tag<uint32_t>(), values.raw));
  values += Words(hn::ShiftLeftLanes<2>(Tag<uint32_t>(), values.raw));
  return values + Words(native_slide<4>(Words(0U).raw, hn::Broadcast<3>(values.raw)));
#else
  if constexpr (kDistance < Words::kCount) {
    return inclusive_scan<2 * kDistance>(values +
                                         Words(native_slide<Words::kCount - kDistance>(Words(0U).raw, values.raw)));
  } else {
    return values;
  }
#endif
}
HWY_INLINE uint32_t extract_last_lane(Words values) { return hn::GetLane(slide_lanes_up(values, values).raw); }

// Keeps the first kPayloadBytes of each kStrideBytes bytes, and packs them at the start of the vector.
template <size_t kPayloadBytes, size_t kStrideBytes>
HWY_INLINE Words compact_bytes(Words words) {
  constexpr size_t kPayloadWords = 4 * kPayloadBytes / kStrideBytes;
  alignas(16) static constexpr auto kByteIndices = [] {
    std::array<uint8_t, 16> order{};
    for (size_t i = 0; i < 4 * kPayloadWords; ++i)
      order[i] = static_cast<uint8_t>((i / kPayloadBytes * kStrideBytes) + (i % kPayloadBytes));
    return order;
  }();
  alignas(64) static constexpr auto kWordIndices = [] {
    std::array<uint32_t, Words::kCount> order{};
    for (uint32_t i = 0; i < order.size() / 4 * kPayloadWords; ++i)
      order[i] = (i / kPayloadWords * 4) + (i % kPayloadWords);
    return order;
  }();
  if constexpr (kPayloadBytes == kStrideBytes) return words;
  const auto blocks = as_words(hn::TableLookupBytes(words.raw, hn::LoadDup128(Tag<uint8_t>(), kByteIndices.data())));
  return Words(native_permute(blocks, hn::Load(Tag<uint32_t>(), kWordIndices.data())));
}

// The inverse of `compact_bytes`. The bytes in the gaps are unspecified.
template <size_t kPayloadBytes, size_t kStrideBytes>
HWY_INLINE Words expand_bytes(Words words) {
  alignas(64) static constexpr auto kWordIndices = [] {
    std::array<uint32_t, Words::kCount> order{};
    for (uint32_t i = 0; i < order.size(); ++i) order[i] = (i / 4 * (4 * kPayloadBytes / kStrideBytes)) + (i % 4);
    return order;
  }();
  alignas(16) static constexpr auto kByteIndices = [] {
    std::array<uint8_t, 16> order{};
    for (size_t i = 0; i < order.size(); ++i)
      order[i] = static_cast<uint8_t>((i / kStrideBytes * kPayloadBytes) + (i % kStrideBytes));
    return order;
  }();
  if constexpr (kPayloadBytes == kStrideBytes) return words;
  const auto blocks = native_permute(words.raw, hn::Load(Tag<uint32_t>(), kWordIndices.data()));
  return Words(as_words(hn::TableLookupBytes(blocks, hn::LoadDup128(Tag<uint8_t>(), kByteIndices.data()))));
}

}  // namespace simd

template <class T>
using Lanes = simd::Vector<T>;
#else
template <class T>
using Lanes = T;
#endif  // SUBBAND_VECTORS

// Loads one T for each lane of V. T is the lane type or, for integers, a narrower type that is widened.
template <class V, class T>
HWY_INLINE V load(const T* source) {
  if constexpr (Scalar<V>) {
    T value;
    // `source` may be unaligned. The cast keeps Clang from inferring alignment from the pointer's type.
    std::memcpy(&value, static_cast<const void*>(source), sizeof value);
    return value;
  }
#if SUBBAND_VECTORS
  else if constexpr (std::is_same_v<T, LaneType<V>>) {
    return V(simd::hn::LoadU(simd::Tag<T>(), source));
  } else {
    const simd::Tag<LaneType<V>> tag;
    return V(simd::hn::PromoteTo(tag, simd::hn::LoadU(simd::hn::Rebind<T, decltype(tag)>(), source)));
  }
#endif
}

template <class V>
HWY_INLINE void store(V values, LaneType<V>* destination) {
  if constexpr (Scalar<V>) {
    *destination = values;
  }
#if SUBBAND_VECTORS
  else {
    simd::hn::StoreU(values.raw, simd::Tag<LaneType<V>>(), destination);
  }
#endif
}

// Every value must fit in int16.
template <class V>
HWY_INLINE void store_narrow(V values, int16_t* destination) {
  if constexpr (Scalar<V>) {
    *destination = static_cast<int16_t>(values);
  }
#if SUBBAND_VECTORS
  else {
    const simd::hn::Rebind<int16_t, simd::Tag<int32_t>> tag;
    simd::hn::StoreU(simd::hn::DemoteTo(tag, values.raw), tag, destination);
  }
#endif
}

// Loads the first min(byte_count, sizeof(V)) bytes and sets the others to zero.
template <class V>
HWY_INLINE V load_partial(const std::byte* source, size_t byte_count) {
  if (byte_count >= sizeof(V)) return load<V>(reinterpret_cast<const LaneType<V>*>(source));
#if SUBBAND_AVX512
  if constexpr (!Scalar<V>)
    return V(simd::Raw<LaneType<V>>{_mm512_maskz_loadu_epi8(_bzhi_u64(~uint64_t{0}, byte_count), source)});
#endif
  LaneType<V> lanes[kLaneCount<V>] = {};
  std::memcpy(lanes, source, byte_count);
  return load<V>(lanes);
}

// Stores the first min(byte_count, sizeof(V)) bytes.
template <class V>
HWY_INLINE void store_partial(V values, std::byte* destination, size_t byte_count) {
  if constexpr (Scalar<V>) {
    if (byte_count >= sizeof values) {
      std::memcpy(destination, &values, sizeof values);
    } else {
      std::memcpy(destination, &values, byte_count);
    }
  }
#if SUBBAND_VECTORS
  else {
    simd::native_store_partial(simd::as_words(values.raw), destination, byte_count);
  }
#endif
}

// Returns the vector 0, 1, 2, ...
template <class V>
HWY_INLINE V make_lane_indices() {
  static constexpr LaneType<V> kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<V>(kIndices);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
