// The subcommands. Each returns the exit status, or throws UsageError.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "jobs.h"
#include "subband/encoder.h"
#include "subband/request.h"

namespace subband::cli {

class ContainerTranscoder;

struct InfoCommand {
  std::vector<std::filesystem::path> inputs;
  Limits limits;
  bool json = false;
};

struct DecodeCommand : JobOptions {
  Request request;
  bool planes = false;
  bool srgb = false;
  // A pyramid level. For a standalone image it equals `request.reduce`.
  int level = 0;
  std::optional<int> frame;
  bool writes_all_frames = false;
  // Selects a DICOM file's own window, instead of `request.processing.window`.
  bool uses_file_window = false;
  // Each of these replaces the image: the bounding box of a thumbnail, and the name of an associated image.
  std::optional<Size> thumbnail;
  std::optional<std::string> associated_image;

  [[nodiscard]] bool has_window() const { return uses_file_window || request.processing.window; }
};

struct EncodeCommand : JobOptions {
  EncodeOptions coding;
  // These override the inputs' headers.
  std::optional<int> bits;
  std::optional<ColorSpace> color;
  std::optional<Alpha> alpha;
};

struct TranscodeCommand : JobOptions {
  TranscodeOptions coding;
  Request request;
};

// Maps the output suffixes of JPEG 2000, and that of `extra_format`, to their formats.
inline std::map<std::string, Format> make_format_table(Format extra_format) {
  return {{"j2c", Format::j2k},
          {"j2k", Format::j2k},
          {"jhc", Format::j2k},
          {"jpc", Format::j2k},
          {"jp2", Format::jp2},
          {"jph", Format::jph},
          {std::string(to_string(extra_format)), extra_format}};
}

// Throws UsageError if `run_empty_batch` fails. An empty batch can only fail because of its options.
void validate_options(const auto& run_empty_batch) {
  try {
    run_empty_batch(Encoder({.backend = Backend::cpu}));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

int run_info(const InfoCommand& options);
int run_decode(const DecodeCommand& options);
int run_encode(const EncodeCommand& options);
int run_transcode(const TranscodeCommand& options, ContainerTranscoder& container_transcoder);

}  // namespace subband::cli
