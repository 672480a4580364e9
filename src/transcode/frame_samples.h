// The sign and bit depth of the samples of a DICOM frame or TIFF tile, where container and stream may disagree.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "subband/encoder.h"
#include "transcode/stream_header.h"

namespace subband {

struct IntegerType {
  int byte_count = 1;
  bool is_signed = false;
};

// Samples on the host.
struct OwnedSamples {
  Samples samples;
  // Null if the caller owns the memory.
  std::shared_ptr<const void> owner;
};

// Returns the lowest `precision` bits of each sample as packed integers of `type`, sign-extended if that is signed.
OwnedSamples reinterpret_samples(const Samples& samples, int precision, IntegerType type);

// Returns the number of bits that hold every sample, including the sign bit of a signed type.
int compute_bit_depth(const Samples& samples);

bool contains_value(const Samples& samples, int64_t value);

// These require equal shapes, and accept different types.
bool have_equal_values(const Samples& first, const Samples& second);
bool have_value_at_same_positions(const Samples& first, const Samples& second, int64_t value);

// Extracts samples from the words of one DICOM image's frames. Only the samples are coded, so the bits above Bits
// Stored must be redundant: zero in all frames, or the sign in all frames.
class SampleExtractor {
 public:
  explicit SampleExtractor(int bits_stored) : bits_stored_(bits_stored) {}

  // `words` has the container's type. `header` is that of the stream they were decoded from, if any. Returns nothing if
  // `words` already equal the samples. Throws `unsupported` if the high bits hold data.
  std::optional<OwnedSamples> extract_samples(const Samples& words, const StreamHeader* header);

 private:
  int bits_stored_;
  // Empty until a frame has a negative sample.
  std::optional<bool> is_sign_extended_;
};

}  // namespace subband
