#include <decoder.hpp>

#include <algorithm>
#include <array>

#include "baselines.h"

namespace subband::bench {
namespace {

class OpenHtj2k final : public BaselineDecoder {
 public:
  explicit OpenHtj2k(const CodingParameters& coding) : coding_(coding) { decoder_.enable_single_tile_reuse(true); }

  void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout, uint8_t* out) override {
    // `init_borrow` requires a mutable buffer with padding. `init` would also copy, and allocate as well.
    constexpr size_t kPaddingBytes = 16;
    padded_stream_.resize(std::max(padded_stream_.size(), stream.size() + kPaddingBytes));
    std::ranges::copy(stream, padded_stream_.begin());
    decoder_.init_borrow(padded_stream_.data(), stream.size(), static_cast<uint8_t>(request.reduce), 1);
    decoder_.parse();
    widths_.clear();
    heights_.clear();
    bit_depths_.clear();
    signedness_.clear();
    if (layout.channels == 1 && !request.region && !coding_.is_external) {
      decode_plane(layout, out);
    } else {
      decode_rows(request.region, layout, out);
    }
  }

 private:
  /// The direct path converts to the output type without an intermediate `int32_t` row, but cannot interleave.
  void decode_plane(const HostImage& layout, uint8_t* out) {
    open_htj2k::PlanarOutputDesc plane{};
    plane.base = out;
    plane.stride = plane.width = static_cast<uint32_t>(layout.width);
    plane.height = static_cast<uint32_t>(layout.height);
    plane.dc = 1 << (layout.get_bit_depth() - 1);
    plane.maxval = (2 * plane.dc) - 1;
    plane.is_16bit = layout.sample_bytes == 2;
    decoder_.invoke_line_based_direct(&plane, 1, widths_, heights_, bit_depths_, signedness_);
  }

  void decode_rows(const std::optional<Rect>& region, const HostImage& layout, uint8_t* out) {
    const auto left = static_cast<uint32_t>(region ? region->x : 0);
    const auto top = static_cast<uint32_t>(region ? region->y : 0);
    if (region) {
      decoder_.set_col_range(left, left + static_cast<uint32_t>(layout.width));
      decoder_.set_row_range(top, top + static_cast<uint32_t>(layout.height));
    }
    const auto store_row = [&](uint32_t y, int32_t* const* components, uint16_t) {
      if (coding_.is_external) return;
      std::array<const int32_t*, kMaxChannels> storage{};
      const auto rows = std::span(storage).first(layout.channels);
      for (size_t channel = 0; channel < rows.size(); ++channel) rows[channel] = components[channel] + left;
      uint8_t* row = out + ((y - top) * layout.get_row_bytes());
      coding_.ycbcr422 ? convert_ycbcr422(rows, layout.width, row) : interleave(rows, layout.width, layout, row);
    };
    decoder_.invoke_line_based_stream_reuse(std::cref(store_row), widths_, heights_, bit_depths_, signedness_);
  }

  CodingParameters coding_;
  open_htj2k::openhtj2k_decoder decoder_;
  std::vector<uint8_t> padded_stream_;
  std::vector<uint32_t> widths_;
  std::vector<uint32_t> heights_;
  std::vector<uint8_t> bit_depths_;
  std::vector<bool> signedness_;
};

}  // namespace

std::string get_openhtj2k_version() { return SUBBAND_BENCH_OPENHTJ2K; }

std::unique_ptr<BaselineDecoder> make_openhtj2k(const CodingParameters& coding) {
  return std::make_unique<OpenHtj2k>(coding);
}

}  // namespace subband::bench
