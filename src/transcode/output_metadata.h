// The color space and metadata of a transcoded image, and the JP2 boxes that store them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codecs/j2k/container/file_headers.h"
#include "codecs/jpeg/decode_job.h"
#include "subband/encoder.h"
#include "transcode/source_bytes.h"

namespace subband {

class OutputMetadata {
 public:
  // `color` may override the source's color space. All member functions append a note to `notes` for what they omit.
  OutputMetadata(const Info& info, Color color, const TranscodeOptions& options, std::vector<std::string>& notes);

  // Adds the bytes of a JPEG source that are not coding data to the boxes. Call it before the boxes are made.
  void add_jpeg_segments(const jpeg::DecodeJob& job);

  // Adds the stray bytes within the scans of a JPEG source to `output`, which must start with this object's boxes. It
  // takes a Huffman pass, so call it only if entropy decoding reported a warning.
  void add_stray_bytes(const jpeg::DecodeJob& job, Bytes& output);

  // Returns no boxes for a raw codestream, and throws if readers would then assume the wrong color space.
  [[nodiscard]] std::vector<uint8_t> make_boxes(const j2k::ReferenceGrid& grid, bool uses_mct = false);

  // Returns the boxes of a JPEG 2000 source if both it and the copy have boxes, and otherwise new ones. `main` is the
  // copy's main header.
  [[nodiscard]] std::vector<uint8_t> make_boxes_from_source(const Bytes& source, const j2k::FileHeaders& headers,
                                                            const j2k::MainHeader& main_header);

  // The planes have no `data` or strides.
  Picture picture;

 private:
  [[nodiscard]] std::vector<uint8_t> write_source_bytes_box(std::span<const SourceRange> ranges) const;
  void record_omissions(std::span<const std::string_view> kinds);

  const TranscodeOptions& options_;
  std::vector<std::string>& notes_;
  // The ICC profile of a YCbCr picture, which applies after its conversion to RGB.
  std::vector<uint8_t> rgb_profile_;
  // This box, if there is one, is the last.
  std::vector<uint8_t> source_bytes_box_;
  size_t source_bytes_offset_ = 0;
};

// Returns whether `note` reports metadata that a raw codestream omits because it has no boxes.
[[nodiscard]] bool is_omitted_metadata_note(std::string_view note);

// Returns whether the copy of a JPEG or JPEG XR image must store its decoded pixels (chroma upsampled, YCbCr converted
// to RGB) because GDAL or Pillow would misread its components. `color` is the request's.
[[nodiscard]] bool requires_decoded_pixels(const Info& info, Color color, const TranscodeOptions& options);

}  // namespace subband
