#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "subband/source.h"

namespace subband {

// A source whose format is being identified. It reads the prefix at most once, and only if a codec requests it.
class ProbedSource {
 public:
  explicit ProbedSource(const Source& source) : original_(source) {}

  // Returns the first 512 bytes or more, or the whole source if it is shorter. Throws Error if reading fails.
  std::span<const uint8_t> get_prefix();

  // Returns the source for Codec::open_image. It is already open and serves the prefix from memory if that was read.
  [[nodiscard]] const Source& get_source() const { return opened_ ? *opened_ : original_; }

 private:
  const Source& original_;
  std::optional<Source> opened_;
  std::span<const uint8_t> prefix_;
};

}  // namespace subband
