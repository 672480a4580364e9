#pragma once

#include <cstdint>

#include "base/portable.h"

namespace subband {

template <class T>
SUBBAND_INLINE constexpr T ceil_div(T value, T divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

template <class T>
SUBBAND_INLINE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

// The half-open interval [begin, end).
struct Range {
  uint32_t begin = 0;
  uint32_t end = 0;

  [[nodiscard]] SUBBAND_INLINE constexpr uint32_t size() const { return end - begin; }
  [[nodiscard]] SUBBAND_INLINE constexpr bool empty() const { return end == begin; }
  [[nodiscard]] SUBBAND_INLINE constexpr bool contains(uint32_t value) const { return value - begin < size(); }
  bool operator==(const Range&) const = default;
};

SUBBAND_INLINE constexpr Range intersect(Range a, Range b) {
  const uint32_t begin = a.begin > b.begin ? a.begin : b.begin;
  const uint32_t end = a.end < b.end ? a.end : b.end;
  return {begin, end > begin ? end : begin};
}

// Returns the smallest range that contains `a` and `b`. An empty argument is ignored.
SUBBAND_INLINE constexpr Range get_bounding_union(Range a, Range b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {a.begin < b.begin ? a.begin : b.begin, a.end > b.end ? a.end : b.end};
}

struct Box {
  Range x;
  Range y;

  [[nodiscard]] SUBBAND_INLINE constexpr bool empty() const { return x.empty() || y.empty(); }
  [[nodiscard]] SUBBAND_INLINE constexpr uint64_t area() const { return uint64_t{x.size()} * y.size(); }
  bool operator==(const Box&) const = default;
};

constexpr Box intersect(Box a, Box b) { return {intersect(a.x, b.x), intersect(a.y, b.y)}; }
constexpr Box get_bounding_union(Box a, Box b) { return {get_bounding_union(a.x, b.x), get_bounding_union(a.y, b.y)}; }

}  // namespace subband
