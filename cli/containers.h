// Containers are DICOM, TIFF and CZI files. Python libraries parse them, so only the Python package reads them.
#pragma once

#include <filesystem>
#include <span>

#include "commands.h"
#include "transcode_summary.h"

namespace subband::cli {

// `python -m subband._transcode` adds this to the command's exit status, to distinguish it from the interpreter's own.
constexpr int kPythonExitStatusOffset = 64;

// The part of `run_transcode` that differs between the executable and the Python package.
class ContainerTranscoder {
 public:
  ContainerTranscoder() = default;
  ContainerTranscoder(const ContainerTranscoder&) = delete;
  ContainerTranscoder& operator=(const ContainerTranscoder&) = delete;
  virtual ~ContainerTranscoder() = default;

  // Called for each container during the search for inputs, before anything is printed or written.
  virtual void notify_container_found() {}
  // Reports each job to `console` or `summary`.
  virtual void transcode_containers(std::span<const Job> jobs, const TranscodeCommand& options, Console& console,
                                    TranscodeSummary& summary) = 0;
};

// Returns kCompressedImages extended by DICOM and tiled TIFF files. Finding one notifies `transcoder`.
InputKind make_transcode_input_kind(ContainerTranscoder& transcoder);

// Whether the file has the signature of DICOM or TIFF.
bool is_container(const std::filesystem::path& file);

// kCompressedImages and all containers, for `info` and `decode`.
extern const InputKind kDecoderInputs;
// Whether the input is a container, a URL, or the index file or the directory of a multi-file slide.
bool needs_container_reader(const std::filesystem::path& file);
bool contains_dicom_file(const std::filesystem::path& directory);

}  // namespace subband::cli
