// Reads containers and URLs for `info` and `decode` through `python -m subband._command`, which documents the protocol.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "commands.h"
#include "python_process.h"
#include "subband/info.h"

namespace subband::cli {

struct ContainerDescription {
  // Absent for a file of an input directory that is not an image, such as a DICOMDIR.
  std::optional<Info> info;
  // A JSON object with the fields that `info` lacks, and the same as (name, text) lines.
  std::string details_json;
  std::vector<std::pair<std::string, std::string>> detail_lines;
  std::vector<std::string> warnings;
};

struct ContainerEstimate {
  // The total size of the results.
  double bytes = 0;
  // The total size of the files that it reads.
  uint64_t input_bytes = 0;
  size_t frame_count = 1;
};

// The reply for one file is a sequence of parts: for each result a header and strips of rows, and then the last part.
struct ReplyPart {
  // The size and type are those of the result.
  std::optional<Info> header;
  // The georeferencing of the result, as the content of a GeoJP2 box.
  std::vector<uint8_t> geojp2;
  std::vector<uint8_t> rows;
  bool is_last = false;
  std::vector<std::string> warnings;
  std::optional<std::string> error;
};

// Starts Python on first use, and again after it has exited. Each method throws if Python fails. It is not thread-safe.
class ContainerReader {
 public:
  explicit ContainerReader(const DecodeCommand& options, bool needs_georeference = false)
      : options_(options), needs_georeference_(needs_georeference) {}

  // Returns the input arguments, with the credentials of each URL removed. The other methods take these names, so no
  // message can contain a credential.
  std::vector<std::filesystem::path> get_input_names();

  // These also throw the error of `file`.
  ContainerDescription describe_file(const std::filesystem::path& file);
  ContainerEstimate estimate_results(const std::filesystem::path& file);

  // Until the last part of the last file has been received, only `receive_part` and `cancel_decoding` may be called.
  void start_decoding(std::span<const Job* const> jobs);
  ReplyPart receive_part();
  void cancel_decoding() { process_.reset(); }

 private:
  void start_python();
  void send_request(std::string_view verb, std::span<const std::filesystem::path> files);
  std::vector<uint8_t> receive_message();

  const DecodeCommand& options_;
  bool needs_georeference_;
  std::vector<std::filesystem::path> input_names_;
  std::optional<PythonProcess> process_;
  // Set if Python cannot start, so that each file fails without another attempt.
  std::optional<Error> start_error_;
};

}  // namespace subband::cli
