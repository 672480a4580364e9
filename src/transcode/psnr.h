// Measures the error of a lossy copy, over the range that `quality` refers to.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "encoder/sample_range.h"
#include "subband/encoder.h"

namespace subband {

// Replaces `row` with row `y` of one channel.
void load_row(const Samples& plane, int64_t y, int64_t channel, std::vector<int64_t>& row);

// Accumulates the squared error over any number of strips.
class ErrorMeter {
 public:
  explicit ErrorMeter(const EncodeOptions& options) : options_(options), range_meter_(options.no_data) {}

  // Both pictures are on the host. Throws unless their planes agree in shape.
  void add_pictures(const Picture& source, const Picture& copy);

  [[nodiscard]] int get_range_bits() const;
  // The unit is one level of the deepest plane.
  [[nodiscard]] double get_rms_error() const;
  // Returns the largest RMS error that a correct copy at `quality` can have.
  [[nodiscard]] double get_max_rms_error(double quality) const;
  [[nodiscard]] double get_psnr() const;

 private:
  EncodeOptions options_;
  RangeMeter range_meter_;
  std::optional<int> declared_range_bits_;
  int precision_ = 0;
  double squared_error_ = 0;
  uint64_t sample_count_ = 0;
};

}  // namespace subband
