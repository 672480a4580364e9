#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "images.h"
#include "subband/request.h"

namespace subband::bench {

using Codestream = std::vector<uint8_t>;

constexpr int kLevels = 5;
constexpr size_t kMaxChannels = 16;

/// YCbCr at quality 85, or RGB without a color transform at quality 70, as Aperio scanners write it.
enum class JpegLayout : uint8_t { ycbcr420, ycbcr422, aperio };

struct CodingParameters {
  bool ht = true;
  bool lossless = true;
  int block = 64;
  int layers = 1;
  /// The precinct and tile sizes in pixels, or 0 for no partitioning.
  int precinct = 0;
  int tile = 0;
  /// The target bits per pixel of lossy coding.
  double bpp = 2;
  /// YCbCr 4:2:2, as slide scanners write it.
  bool ycbcr422 = false;
  /// JPEG XR, to which only `lossless` applies.
  bool jxr = false;
  /// JPEG, to which only `jpeg_layout` applies. If `lossless`, it has predictor 1 and one component of 16 bits.
  bool jpeg = false;
  JpegLayout jpeg_layout = JpegLayout::ycbcr420;
  /// Third-party files of any kind. The baselines skip the conversion from their planes to interleaved pixels.
  bool is_external = false;
};

/// A third-party CPU decoder for use by one thread. It reuses its buffers between images where its API allows.
class BaselineDecoder {
 public:
  virtual ~BaselineDecoder() = default;
  /// Writes clamped samples to `out` in the format of `layout`. `request` may have a region or a reduction, but not
  /// both.
  virtual void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout,
                      uint8_t* out) = 0;
};

std::string get_openjph_version();
/// For a region, OpenJPH decodes every row down to the region's last. OpenJPEG 2.5.4 is no alternative: it returns
/// blank regions for HT codestreams.
std::unique_ptr<BaselineDecoder> make_openjph(const CodingParameters& coding);
/// OpenJPH has no rate control. `step` is its quantization step size, as a fraction of the sample range.
Codestream encode_with_openjph(const HostImage& image, const CodingParameters& coding, float step);
void limit_openjph_to_avx2();

/// The Y, Cb and Cr planes of a 4:2:0 image whose width and height are multiples of 16.
using JpegPlanes = std::array<std::vector<uint8_t>, 3>;
/// A `step` of 0 is lossless.
Codestream encode_with_openjph(const JpegPlanes& planes, size_t width, size_t height, float step);

std::string get_libjpeg_version();
std::unique_ptr<BaselineDecoder> make_libjpeg();
Codestream encode_with_libjpeg(const HostImage& image, const CodingParameters& coding);
void decode_planes_with_libjpeg(std::span<const uint8_t> stream, JpegPlanes& planes);

std::string get_openjpeg_version();
std::unique_ptr<BaselineDecoder> make_openjpeg(const CodingParameters& coding, int threads);
Codestream encode_with_openjpeg(const HostImage& source_image, const CodingParameters& coding, int threads);

#ifdef SUBBAND_BENCH_OPENHTJ2K
inline constexpr bool kHasOpenHtj2k = true;
#else
inline constexpr bool kHasOpenHtj2k = false;
#endif
std::string get_openhtj2k_version();
/// Decodes both HT and classic codestreams. Its instruction set is fixed when it is built.
std::unique_ptr<BaselineDecoder> make_openhtj2k(const CodingParameters& coding);

#ifdef SUBBAND_BENCH_JXRLIB
inline constexpr bool kHasJxrlib = true;
#else
inline constexpr bool kHasJxrlib = false;
#endif
std::unique_ptr<BaselineDecoder> make_jxrlib();
Codestream encode_with_jxrlib(const HostImage& image, const CodingParameters& coding);

/// Only OpenJPEG can use several threads on an image.
inline std::unique_ptr<BaselineDecoder> make_baseline_decoder(const CodingParameters& coding, int threads = 1) {
  if constexpr (kHasJxrlib) {
    if (coding.jxr) return make_jxrlib();
  }
  if (coding.jpeg) return make_libjpeg();
  return coding.ht ? make_openjph(coding) : make_openjpeg(coding, threads);
}

inline Codestream encode_with_baseline(const HostImage& image, const CodingParameters& coding, float step,
                                       int threads = 1) {
  if constexpr (kHasJxrlib) {
    if (coding.jxr) return encode_with_jxrlib(image, coding);
  }
  if (coding.jpeg) return encode_with_libjpeg(image, coding);
  return coding.ht ? encode_with_openjph(image, coding, step) : encode_with_openjpeg(image, coding, threads);
}

inline std::string get_baseline_name(const CodingParameters& coding) {
  if (coding.jxr) return "jxrlib";
  if (coding.jpeg) return "libjpeg-turbo";
  return coding.ht ? "OpenJPH" : "OpenJPEG";
}

inline std::string get_coder_name(const CodingParameters& coding) {
  if (coding.jxr) return "jxr";
  if (coding.jpeg) return "jpeg";
  return coding.ht ? "ht" : "classic";
}

/// Reads one row of one component, after the color conversion and subsampling that `coding` specifies.
void read_coded_row(const HostImage& image, const CodingParameters& coding, size_t y, size_t channel, int32_t* row);

/// Converts 4:2:2 planes of even width to interleaved RGB.
void convert_ycbcr422(std::span<const int32_t* const> planes, size_t pixels, uint8_t* out);

/// Clamps and interleaves `planes` to the format of `layout`.
void interleave(std::span<const int32_t* const> planes, size_t pixels, const HostImage& layout, uint8_t* out);

}  // namespace subband::bench
