// Builds the device jobs of consecutive streams from their headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "codecs/jpeg/cuda/jobs.h"
#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/huffman_tables.h"
#include "codecs/jpeg/scan_layout.h"

namespace subband::jpeg::gpu {

// The lengths of a JobList's arrays. Summed over the preceding lists of a sub-batch, they are the list's offsets.
struct JobCounts {
  uint64_t scans = 0;
  uint64_t tables = 0;
  uint64_t prediction_jobs = 0;
  uint64_t idct_jobs = 0;
  uint64_t output_jobs = 0;
  uint64_t scan_tasks = 0;
  uint64_t prediction_tasks = 0;
  uint64_t idct_tasks = 0;
  uint64_t output_tasks = 0;
  uint64_t scratch_bytes = 0;
  // These combine by their maximum.
  ScanRequirements requirements;

  JobCounts& operator+=(const JobCounts& other);
};

// The job and task arrays of a sub-batch, in host or device memory.
struct JobArrays {
  ScanJob* scans;
  HuffmanTable* tables;
  PredictionJob* prediction_jobs;
  IdctJob* idct_jobs;
  OutputJob* output_jobs;
  GroupTask* scan_tasks;
  GroupTask* prediction_tasks;
  GroupTask* idct_tasks;
  GroupTask* output_tasks;
};

// Returns nothing if the headers are corrupt, or a scan is too short for its MCUs or too long for 32-bit bit offsets.
std::optional<ScanLayout> read_regular_layout(const DecodeJob& job, size_t stream_size);

class JobList {
 public:
  explicit JobList(size_t stream_count);

  // Appends one ScanJob for each scan of `layout`, whose `source` points into `stream`, and the later stages.
  // `outputs` is in device memory. `job.bytes` and `job.tables` must outlive this list.
  void add_stream(const DecodeJob& job, const ScanLayout& layout, std::span<const uint8_t> stream,
                  const PixelView* outputs);
  // For a stream that libjpeg-turbo decodes. Returns the offset in scratch memory of the buffer for its coefficients.
  uint64_t add_coefficient_stream(const DecodeJob& job, const PixelView* outputs);

  [[nodiscard]] JobCounts get_counts() const;

  // Copies the jobs to `arrays` at `offsets`, with their indices and scratch offsets adjusted, and writes their tasks.
  void write(const JobArrays& arrays, const JobCounts& offsets) const;

 private:
  template <class T>
  ScratchArray<T> allocate(uint64_t count);
  uint8_t add_table(const HuffmanSpecification& specification, ScanJob& scan);
  void add_scan(const DecodeJob& job, const Scan& scan, std::span<const uint8_t> source);
  SamplePlane allocate_plane(Box box, const DecodeJob& job);
  // Returns null if the request needs no block of the component.
  IdctJob* add_idct_job(const DecodeJob& job, uint32_t component, const PixelView* outputs, OutputJob::Source& source);
  void add_prediction_job(const DecodeJob& job, const Scan& scan, UnitLocator locator, OutputJob::Source& source);
  void add_output_jobs(const DecodeJob& job, std::span<const OutputJob::Source> sources, const PixelView* outputs);

  std::vector<ScanJob> scans_;
  std::vector<HuffmanSpecification> tables_;
  std::vector<PredictionJob> prediction_jobs_;
  std::vector<IdctJob> idct_jobs_;
  std::vector<OutputJob> output_jobs_;
  uint64_t scratch_bytes_ = 0;
};

}  // namespace subband::jpeg::gpu
