// Converts the frames of a DICOM file or the tiles of a TIFF file to raw JPEG 2000 codestreams, and verifies them.
// The Python package parses and writes the containers.
#pragma once

#include <cstdint>
#include <expected>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "subband/decoder.h"
#include "subband/encoder.h"
#include "transcode/frame_samples.h"

namespace subband {

// A stream in memory that subband decodes, or samples on the host.
using FrameSource = std::variant<Item, Samples>;

struct FrameSettings {
  // As in `TranscodeOptions`, where `range_bits` is `bits`.
  std::optional<double> quality;
  Coder coder = Coder::ht;
  std::optional<int> range_bits;
  // Whether the container can describe the stream's own components. Otherwise the stream's decoded pixels are encoded.
  bool keeps_components = false;
  // Whether encoded samples go through the RCT or ICT.
  bool is_rgb = false;
  // The precision that the container declares. A frame whose samples exceed it gets the precision that they need.
  int bits = 0;
  // If set, its sign overrides the stream's.
  std::optional<IntegerType> container_type;
  // Values that `quality` and the PSNR do not refer to.
  std::optional<ValueRange> padding_range;
  // A value that a lossy copy must have in exactly the samples in which its source has it.
  std::optional<int64_t> no_data_value;
};

struct CodedFrame {
  Bytes codestream;
  std::vector<std::string> notes;
};

// Returns one result for each source. The error `unsupported` means that a valid frame cannot be converted without
// loss. Metadata segments and trailing data are left to the caller (see `StreamHeader::comments`).
std::vector<std::expected<CodedFrame, Error>> transcode_frames(const Encoder& encoder, const Decoder& decoder,
                                                               std::span<const FrameSource> sources,
                                                               const FrameSettings& settings);

struct FrameComparison {
  // Whether the copy decodes to the source's samples, or with `quality` is within its error bound.
  bool is_match = false;
  // In dB. Set for a matching lossy copy.
  std::optional<double> psnr;
};

// Decodes each source and its copy. A result is an error if the source cannot be decoded.
std::vector<std::expected<FrameComparison, Error>> verify_frames(const Decoder& decoder,
                                                                 std::span<const FrameSource> sources,
                                                                 std::span<const Bytes> copies,
                                                                 const FrameSettings& settings);

}  // namespace subband
