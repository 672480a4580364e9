#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "subband/decoder.h"
#include "subband/export.h"

namespace subband {

/// A large image whose headers are parsed once, for many region reads. Each read fetches and decodes only the data that
/// it needs. All methods are thread-safe, and copies share the open source.
class SUBBAND_API ImageFile {
 public:
  static constexpr size_t kStripBytes = size_t{64} << 20;

  /// Opens `source` and parses its headers under the limits of `decoder`, which runs all reads. Throws if that fails.
  /// `Bytes` without an `owner` must outlive every copy of this object.
  explicit ImageFile(const Source& source, Decoder decoder = Decoder());

  [[nodiscard]] std::shared_ptr<const Info> info() const;

  /// As `Decoder::decode`, and `Decoder::decode_batch` with one item per request.
  [[nodiscard]] Image read(const Request& request, const BatchOptions& options = {}) const;
  [[nodiscard]] Batch read_regions(std::span<const Request> requests, const BatchOptions& options = {}) const;
  /// As `Decoder::decode_planes`.
  [[nodiscard]] Image read_planes(const Request& request, const BatchOptions& options = {}) const;

  /// Splits `request` into strips of full-width rows, from top to bottom, each with about `bytes` of output. Reading
  /// them in order yields the rows of `request` in bounded memory. An invalid request is returned unsplit.
  [[nodiscard]] std::vector<Request> strips(const Request& request, size_t bytes = kStripBytes) const;
  /// Reads those strips in order and calls `consume` with each, on the calling thread. Its exceptions propagate.
  void read_strips(const Request& request, const std::function<void(Image)>& consume, size_t bytes = kStripBytes) const;

  /// Returns the offsets of all tile-parts of a JPEG 2000 file as bytes that can be saved, or nothing for other
  /// formats. Without TLM marker segments, finding them takes one sequential request for each tile-part.
  [[nodiscard]] std::vector<uint8_t> build_index() const;
  /// Uses a result of `build_index` instead of those requests. Reads validate each entry that they use against the
  /// file, and discard a stale index. Throws `invalid_argument` if `index` is not such a result.
  void use_index(std::span<const uint8_t> index) const;

  /// Returns a copy that shares the open source and reads it with `decoder`.
  [[nodiscard]] ImageFile with(Decoder decoder) const;

  /// Returns a source for the items of any batch, which shares the parsed headers and retains the open file.
  [[nodiscard]] Source make_source() const;

 private:
  struct SUBBAND_PRIVATE Impl;
  std::shared_ptr<const Impl> impl_;
  Decoder decoder_;
};

}  // namespace subband
