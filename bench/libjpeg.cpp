// libjpeg-turbo 3 through its TurboJPEG API, whose symbols do not collide with those of the libjpeg that subband links.
#include <turbojpeg.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "baselines.h"

namespace subband::bench {
namespace {

class TurboJpeg {
 public:
  explicit TurboJpeg(TJINIT type) : handle_(tj3Init(type), tj3Destroy) {}

  [[nodiscard]] tjhandle get() const { return handle_.get(); }
  void check(int status) const {
    if (status != 0) throw std::runtime_error(tj3GetErrorStr(get()));
  }
  void set(TJPARAM parameter, int value) const { check(tj3Set(get(), parameter, value)); }

 private:
  std::unique_ptr<void, decltype(&tj3Destroy)> handle_;
};

class Libjpeg final : public BaselineDecoder {
 public:
  void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout, uint8_t* out) override {
    codec_.check(tj3DecompressHeader(codec_.get(), stream.data(), stream.size()));
    if (layout.sample_bytes == 2) {
      return codec_.check(
          tj3Decompress16(codec_.get(), stream.data(), stream.size(), reinterpret_cast<uint16_t*>(out), 0, TJPF_GRAY));
    }
    codec_.check(tj3SetScalingFactor(codec_.get(), {1, 1 << request.reduce}));
    if (request.region) return decode_region(stream, *request.region, layout, out);
    codec_.check(tj3Decompress8(codec_.get(), stream.data(), stream.size(), out, 0, TJPF_RGB));
  }

 private:
  void decode_region(std::span<const uint8_t> stream, Rect region, const HostImage& layout, uint8_t* out) {
    // A crop starts at an MCU. With a margin, chroma upsampling at the region's edges matches that of the full image.
    constexpr int64_t kMcuWidth = 16;
    const int64_t left = std::max<int64_t>(region.x - 2, 0) / kMcuWidth * kMcuWidth;
    const int64_t width =
        std::min<int64_t>(region.x + region.width + 2, tj3Get(codec_.get(), TJPARAM_JPEGWIDTH)) - left;
    codec_.check(tj3SetCroppingRegion(codec_.get(), {static_cast<int>(left), static_cast<int>(region.y),
                                                     static_cast<int>(width), static_cast<int>(region.height)}));
    buffer_.resize(width * layout.height * layout.channels);
    codec_.check(tj3Decompress8(codec_.get(), stream.data(), stream.size(), buffer_.data(), 0, TJPF_RGB));
    for (size_t y = 0; y < layout.height; ++y) {
      std::memcpy(out + (y * layout.get_row_bytes()), &buffer_[((y * width) + region.x - left) * layout.channels],
                  layout.get_row_bytes());
    }
  }

  TurboJpeg codec_{TJINIT_DECOMPRESS};
  std::vector<uint8_t> buffer_;
};

}  // namespace

std::string get_libjpeg_version() {
  return std::to_string(TURBOJPEG_VERSION_NUMBER / 1'000'000) + "." +
         std::to_string(TURBOJPEG_VERSION_NUMBER / 1000 % 1000);
}

std::unique_ptr<BaselineDecoder> make_libjpeg() { return std::make_unique<Libjpeg>(); }

void decode_planes_with_libjpeg(std::span<const uint8_t> stream, JpegPlanes& planes) {
  thread_local const TurboJpeg codec(TJINIT_DECOMPRESS);
  codec.check(tj3DecompressHeader(codec.get(), stream.data(), stream.size()));
  const size_t pixel_count =
      size_t{1} * tj3Get(codec.get(), TJPARAM_JPEGWIDTH) * tj3Get(codec.get(), TJPARAM_JPEGHEIGHT);
  uint8_t* destinations[3];
  for (size_t c = 0; c < planes.size(); ++c) {
    planes[c].resize(c == 0 ? pixel_count : pixel_count / 4);
    destinations[c] = planes[c].data();
  }
  codec.check(tj3DecompressToYUVPlanes8(codec.get(), stream.data(), stream.size(), destinations, nullptr));
}

Codestream encode_with_libjpeg(const HostImage& image, const CodingParameters& coding) {
  const TurboJpeg codec(TJINIT_COMPRESS);
  const auto width = static_cast<int>(image.width);
  const auto height = static_cast<int>(image.height);
  unsigned char* bytes = nullptr;
  size_t size = 0;
  if (coding.lossless) {
    codec.set(TJPARAM_LOSSLESS, 1);
    codec.check(tj3Compress16(codec.get(), reinterpret_cast<const uint16_t*>(image.bytes.data()), width, 0, height,
                              TJPF_GRAY, &bytes, &size));
  } else {
    const bool is_aperio = coding.jpeg_layout == JpegLayout::aperio;
    codec.set(TJPARAM_QUALITY, is_aperio ? 70 : 85);
    codec.set(TJPARAM_COLORSPACE, is_aperio ? TJCS_RGB : TJCS_YCbCr);
    codec.set(TJPARAM_SUBSAMP,
              is_aperio ? TJSAMP_444 : (coding.jpeg_layout == JpegLayout::ycbcr422 ? TJSAMP_422 : TJSAMP_420));
    codec.check(tj3Compress8(codec.get(), image.bytes.data(), width, 0, height, TJPF_RGB, &bytes, &size));
  }
  const std::unique_ptr<void, decltype(&tj3Free)> owner(bytes, tj3Free);
  return {bytes, bytes + size};
}

}  // namespace subband::bench
