#include "codecs/jpeg/headers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "base/text.h"
#include "codecs/jpeg/segments.h"
#include "core/request.h"

namespace subband::jpeg {
namespace {

int read_exif_orientation(std::span<const uint8_t> tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  const auto read_uint = [&](uint64_t offset, size_t count) {
    uint64_t value = 0;
    for (size_t i = 0; i < count && offset + count <= tiff.size(); ++i)
      value = value << 8 | tiff[offset + (tiff[0] == 'M' ? i : count - 1 - i)];
    return value;
  };
  const uint64_t ifd_offset = read_uint(4, 4);
  const uint64_t ifd_end = std::min<uint64_t>(ifd_offset + 2 + (12 * read_uint(ifd_offset, 2)), tiff.size());
  for (uint64_t entry = ifd_offset + 2; entry < ifd_end; entry += 12) {
    const uint64_t value = read_uint(entry + 8, 2);
    if (read_uint(entry, 2) == kOrientationTag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

// Returns the name of the unsupported coding process that the marker `code` starts (T.81 Table B.1), or "".
std::string_view get_unsupported_process_name(uint8_t code) {
  if (code == 0xCB) return "lossless JPEG with arithmetic coding";
  if (code == 0xDE || (code >= 0xC5 && code <= 0xC7) || (code >= 0xCD && code <= 0xCF)) return "hierarchical JPEG";
  return code == marker::kSofJpegLs ? "JPEG-LS" : "";
}

class HeaderReader {
 public:
  HeaderReader(const Input& input, const Limits& limits, Info& info, DecodeJob& job)
      : range_reader_(input), size_(input.size), limits_(limits), info_(info), job_(job) {}

  // Returns a lower bound on the stream's size: under Huffman coding, each data unit takes at least one bit.
  uint64_t read_headers() {
    for (uint8_t code = read_next_marker(); code != marker::kSos; code = read_next_marker()) {
      if (code == marker::kEoi)
        fail(ErrorCode::invalid_data, "the JPEG stream ends at byte {} without a scan", offset_);
      if (code != marker::kTem && code != marker::kSoi && !marker::is_restart(code)) read_segment(code);
    }
    if (job_.component_count == 0)
      fail(ErrorCode::invalid_data, "the JPEG scan at byte {} has no frame header", offset_ - 2);
    fill_info();
    uint64_t samples = 0;
    double samples_per_pixel = 0;
    for (const ComponentInfo& component : info_.components) {
      samples += component.width * component.height;
      samples_per_pixel += 1.0 / (component.subsampling_x * component.subsampling_y);
    }
    check_image_size(job_.width, job_.height, samples_per_pixel, 1, limits_);
    return offset_ +
           (job_.process == Process::arithmetic ? 0 : samples / (job_.is_lossless() ? 1 : kBlockCoefficients) / 8);
  }

  [[nodiscard]] bool is_ycck() const { return job_.component_count == 4 && adobe_transform_.value_or(0) != 0; }

 private:
  std::span<const uint8_t> read_bytes(size_t count) {
    if (count > size_ - offset_)
      fail(ErrorCode::truncated, "the JPEG stream is truncated at byte {}, in a header", size_);
    return range_reader_.peek(std::exchange(offset_, offset_ + count), count).first(count);
  }

  // Like libjpeg, this skips stray bytes before the marker.
  uint8_t read_next_marker() {
    for (uint8_t previous_byte = 0;;) {
      const uint8_t byte = read_bytes(1).front();
      if (std::exchange(previous_byte, byte) == 0xFF && byte != 0xFF && byte != 0) return byte;
    }
  }

  void read_segment(uint8_t code) {
    const uint64_t start = offset_ - 2;
    const auto body = read_bytes(std::max<size_t>(load_big_endian<uint16_t>(read_bytes(2).data()), 2) - 2);
    const ByteReader reader(body, "JPEG frame header", start);
    if (const auto process = get_unsupported_process_name(code); !process.empty()) reader.fail_unsupported(process);
    if (code >= marker::kApp0) return read_application(identify_application(code, body));
    if (!marker::is_frame_header(code)) return;
    if (job_.component_count != 0) reader.fail_invalid("follows another frame header");
    if (code == marker::kSof2) job_.process = Process::progressive;
    if (code == marker::kSof3) job_.process = Process::lossless;
    if (code > marker::kSof3) job_.process = Process::arithmetic;
    read_frame_header(reader);
  }

  void read_frame_header(ByteReader reader) {
    constexpr uint32_t kMaxDimension = 65500;
    const uint8_t bits = job_.precision = reader.read_u8();
    if (job_.is_lossless() ? bits < 2 || bits > 16 : bits != 8 && bits != 12)
      reader.fail_unsupported(format_text("{}-bit JPEG", bits));
    if (job_.needs_libjpeg() && bits != 8)
      reader.fail_unsupported(format_text("{}-bit JPEG with progressive or arithmetic coding", bits));
    job_.height = reader.read_u16();
    job_.width = reader.read_u16();
    const uint32_t component_count = reader.read_u8();
    if (job_.width == 0 || component_count == 0)
      reader.fail_invalid("has width {} and {} components, but neither may be 0", job_.width, component_count);
    if (job_.height == 0) reader.fail_unsupported("height 0, to be defined by a DNL marker");
    if (std::max(job_.width, job_.height) > kMaxDimension)
      reader.fail_unsupported(
          format_text("{} by {} pixels (over {} on a side)", job_.width, job_.height, kMaxDimension));
    if (component_count > kMaxComponents) reader.fail_unsupported(format_text("{} components", component_count));
    uint32_t factors_x[kMaxComponents] = {};
    uint32_t factors_y[kMaxComponents] = {};
    for (uint32_t c = 0; c < component_count; ++c) {
      job_.components[c].identifier = reader.read_u8();
      const uint8_t factors = reader.read_u8();
      job_.components[c].quantization_destination = reader.read_u8();
      factors_x[c] = factors >> 4;
      factors_y[c] = factors & 15;
      if (factors_x[c] - 1 > 3 || factors_y[c] - 1 > 3)
        reader.fail_invalid("has sampling factors {}x{} for component {}, but each must be 1 to 4", factors_x[c],
                            factors_y[c], c);
    }
    const uint32_t max_factor_x = std::ranges::max(factors_x);
    const uint32_t max_factor_y = std::ranges::max(factors_y);
    for (uint32_t c = 0; c < component_count; ++c) {
      if (max_factor_x % factors_x[c] != 0 || max_factor_y % factors_y[c] != 0) {
        reader.fail_unsupported(format_text("fractional subsampling (factors {}x{} of {}x{} in component {})",
                                            factors_x[c], factors_y[c], max_factor_x, max_factor_y, c));
      }
      Component& component = job_.components[c];
      component.factor_x = static_cast<uint8_t>(factors_x[c]);
      component.factor_y = static_cast<uint8_t>(factors_y[c]);
      component.subsampling_x = static_cast<uint8_t>(max_factor_x / factors_x[c]);
      component.subsampling_y = static_cast<uint8_t>(max_factor_y / factors_y[c]);
      const uint32_t block_size = job_.is_lossless() ? 1 : 8;
      component.block_columns = ceil_div(job_.width, block_size * max_factor_x) * factors_x[c];
      component.block_rows = ceil_div(job_.height, block_size * max_factor_y) * factors_y[c];
      component.coefficient_offset = job_.coefficient_count;
      job_.coefficient_count += (1 + (size_t{component.block_columns} * component.block_rows)) * kBlockCoefficients;
    }
    job_.coefficient_count += kMaxVectorLanes * kBlockCoefficients;
    job_.component_count = component_count;
  }

  void read_application(const ApplicationData& data) {
    const auto body = data.payload;
    if (data.type == ApplicationType::jfif) {
      has_jfif_ = true;
      const double units_per_meter = body[2] == 1 ? 1 / 0.0254 : 100;
      const PixelDensity density{units_per_meter * load_big_endian<uint16_t>(&body[3]),
                                 units_per_meter * load_big_endian<uint16_t>(&body[5])};
      if ((body[2] == 1 || body[2] == 2) && density.x * density.y != 0) info_.display_resolution = density;
    } else if (data.type == ApplicationType::exif) {
      if (info_.orientation == 1) info_.orientation = read_exif_orientation(body);
      info_.uuids.push_back({kExifId, copy_metadata(body)});
    } else if (data.type == ApplicationType::xmp) {
      info_.uuids.push_back({kXmpId, copy_metadata(body)});
    } else if (data.type == ApplicationType::icc) {
      icc_chunks_[body[0]] = copy_metadata(body.subspan(2));
      icc_chunk_count_ = body[1];
    } else if (data.type == ApplicationType::adobe) {
      adobe_transform_ = body[6];
    }
  }

  std::vector<uint8_t> copy_metadata(std::span<const uint8_t> bytes) {
    if ((metadata_bytes_ += bytes.size()) > limits_.metadata_bytes) {
      fail(ErrorCode::limit_exceeded, "the metadata up to byte {} has {} bytes, but the limit `metadata_bytes` is {}",
           offset_, metadata_bytes_, limits_.metadata_bytes);
    }
    return {bytes.begin(), bytes.end()};
  }

  void fill_info() {
    info_.format = Format::jpeg;
    info_.coder = Coder::jpeg;
    info_.width = info_.tile_width = job_.width;
    info_.height = info_.tile_height = job_.height;
    info_.channels = static_cast<int>(job_.component_count);
    info_.channel_info.assign(job_.component_count, {.bits = job_.precision});
    info_.components.reserve(job_.component_count);
    for (const Component& component : std::span(job_.components, job_.component_count)) {
      info_.components.push_back({ceil_div<int64_t>(info_.width, component.subsampling_x),
                                  ceil_div<int64_t>(info_.height, component.subsampling_y), job_.precision, false,
                                  component.subsampling_x, component.subsampling_y});
    }
    info_.type = job_.precision > 8 ? SampleType::uint16 : SampleType::uint8;
    info_.tiles = info_.layers = 1;
    info_.levels = job_.is_lossless() ? 0 : 3;
    // The rule for RGB is that of libjpeg-turbo.
    const bool has_rgb_identifiers =
        std::ranges::equal(std::span(job_.components, 3), std::string_view("RGB"), {}, &Component::identifier);
    const bool is_rgb =
        !has_jfif_ && (adobe_transform_ ? adobe_transform_ == 0 : has_rgb_identifiers || job_.is_lossless());
    info_.color = is_rgb ? ColorSpace::rgb : ColorSpace::ycbcr;
    if (job_.component_count != 3) info_.color = job_.component_count == 1 ? ColorSpace::gray : ColorSpace::unknown;
    if (job_.component_count == 4 && adobe_transform_) info_.color = ColorSpace::cmyk;
    if (icc_chunks_.size() < icc_chunk_count_) icc_chunks_.clear();
    for (const auto& [chunk_index, chunk] : icc_chunks_) info_.icc.insert(info_.icc.end(), chunk.begin(), chunk.end());
  }

  RangeReader range_reader_;
  uint64_t size_;
  const Limits& limits_;
  Info& info_;
  DecodeJob& job_;
  uint64_t offset_ = 2;
  uint64_t metadata_bytes_ = 0;
  bool has_jfif_ = false;
  std::optional<uint8_t> adobe_transform_;
  std::map<uint8_t, std::vector<uint8_t>> icc_chunks_;
  size_t icc_chunk_count_ = 0;
};

}  // namespace

Headers::Headers(const Input& input, const Limits& limits) : info(std::make_shared<Info>()) {
  HeaderReader reader(input, limits, *info, job);
  min_stream_size = reader.read_headers();
  is_ycck = reader.is_ycck();
}

}  // namespace subband::jpeg
