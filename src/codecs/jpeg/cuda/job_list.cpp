#include "codecs/jpeg/cuda/job_list.h"

#include <algorithm>
#include <utility>

#include "codecs/jpeg/sample_arithmetic.h"

namespace subband::jpeg::gpu {
namespace {

// Bit offsets, and sums of two of them, must fit in 32 bits.
constexpr size_t kMaxScanBytes = (size_t{1} << 28) - (size_t{1} << 16);
// The dynamic shared memory that every GPU grants without an opt-in, after the kernels' static arrays.
constexpr uint32_t kMaxSharedBytes = 45 << 10;
// Longer subsequences need fewer synchronization rounds, but fewer threads then fit in shared memory.
constexpr uint32_t kMinSubsequenceWords = 9;
constexpr uint32_t kMaxSubsequenceWords = 47;
// The tiles of a slide share their tables. Older ones are not searched, since optimized tables never match.
constexpr size_t kRecentTableCount = 2 * size_t{kMaxScanTables};

static_assert(sizeof(ScanJob::units) / sizeof(ScanJob::Unit) == kMaxUnitsPerMcu);

// An upper bound, which includes the marker that ends the scan.
size_t get_scan_size(const ScanLayout& layout, uint32_t scan_index, size_t stream_size) {
  const size_t end = scan_index + 1 < layout.scan_count ? layout.scans[scan_index + 1].data_offset : stream_size;
  return end - layout.scans[scan_index].data_offset;
}

// Takes the fewest groups, and then the shortest subsequences that cover the scan with them.
void divide_into_subsequences(ScanJob& scan) {
  const uint32_t free_words = ((kMaxSharedBytes - scan.get_table_bytes()) / 4) - ScanJob::kWordPadding;
  const uint32_t max_words = std::min(((free_words / kGroupThreads) - 1) | 1, kMaxSubsequenceWords);
  const uint32_t word_count = scan.source_size / 4;
  scan.group_count = ceil_div((word_count / max_words) + scan.interval_count, kGroupThreads);
  const uint32_t cell_count = (scan.group_count * kGroupThreads) - scan.interval_count + 1;
  scan.subsequence_words = std::max(((word_count / cell_count) + 1) | 1, kMinSubsequenceWords);
}

uint32_t get_sample_bytes(const DecodeJob& job) { return job.precision > 8 ? 2 : 1; }

bool has_conversion(const PixelView& output, uint32_t channel_count) {
  return output.conversions != nullptr &&
         std::any_of(output.conversions, output.conversions + channel_count,
                     [](const ChannelConversion& conversion) { return conversion.changes_bits(); });
}

const PixelView& get_output(const DecodeJob& job, const PixelView* outputs, uint32_t component) {
  return outputs[job.has_pixel_output() ? 0 : component];
}

// Whether the IDCT's samples need no further stage.
bool is_written_by_idct(const DecodeJob& job, const PixelView& output) {
  return !job.is_lossless() && (!job.has_pixel_output() || job.component_count == 1) &&
         output.sample_bytes == get_sample_bytes(job) && output.pixel_stride == output.sample_bytes &&
         !has_conversion(output, 1);
}

OutputJob::Layout select_layout(const OutputJob& job) {
  using enum OutputJob::Layout;
  const auto has_subsampling = [&](uint32_t component, uint32_t x, uint32_t y) {
    const Sampling& sampling = job.sources[component].sampling;
    return sampling.subsampling_x == x && sampling.subsampling_y == y && (x == 1 || sampling.is_interpolated);
  };
  if (!has_subsampling(0, 1, 1)) return general;
  if (job.component_count == 1) return single_component;
  if (job.component_count != 3 || job.sources[0].plane.sample_bytes != 1) return general;
  if (has_subsampling(1, 1, 1) && has_subsampling(2, 1, 1)) return h1v1;
  if (has_subsampling(1, 2, 1) && has_subsampling(2, 2, 1)) return h2v1;
  return has_subsampling(1, 2, 2) && has_subsampling(2, 2, 2) ? h2v2 : general;
}

uint32_t get_task_count(const ScanJob& job) { return job.group_count; }
uint32_t get_task_count(const PredictionJob& job) {
  return job.predictor == 1 ? ceil_div(job.plane.box.y.size(), PredictionJob::kRowsPerTask) : 1;
}
uint32_t get_task_count(const IdctJob& job) {
  return ceil_div(static_cast<uint32_t>(job.blocks.area()), IdctJob::kBlocksPerTask);
}
uint32_t get_task_count(const OutputJob& job) {
  return ceil_div(job.get_runs_per_row() * job.box.y.size(), OutputJob::kRunsPerTask);
}

template <class Job>
uint64_t get_task_count(const std::vector<Job>& jobs) {
  uint64_t count = 0;
  for (const Job& job : jobs) count += get_task_count(job);
  return count;
}

void relocate(ScanJob& job, const JobCounts& offsets) {
  for (uint32_t& table : job.tables) table += static_cast<uint32_t>(offsets.tables);
  for (uint64_t* offset : {&job.words.offset, &job.interval_offsets.offset, &job.groups.offset,
                           &job.subsequences.offset, &job.dc_predictions.offset, &job.decoded_units.offset})
    *offset += offsets.scratch_bytes;
}

void relocate(PredictionJob& job, const JobCounts& offsets) {
  job.locator.scan_index += static_cast<uint32_t>(offsets.scans);
  job.plane.samples.offset += offsets.scratch_bytes;
}

void relocate(IdctJob& job, const JobCounts& offsets) {
  job.locator.scan_index += static_cast<uint32_t>(offsets.scans);
  job.coefficients.offset += offsets.scratch_bytes;
  job.plane.samples.offset += offsets.scratch_bytes;
}

void relocate(OutputJob& job, const JobCounts& offsets) {
  for (OutputJob::Source& source : job.sources) source.plane.samples.offset += offsets.scratch_bytes;
}

template <class Job>
void write_jobs(const std::vector<Job>& jobs, const JobCounts& offsets, Job* destination, uint64_t first_index,
                GroupTask* tasks) {
  for (auto job_index = static_cast<uint32_t>(first_index); const Job& job : jobs) {
    relocate(destination[job_index] = job, offsets);
    for (uint32_t i = 0, count = get_task_count(job); i < count; ++i) *tasks++ = {job_index, i};
    ++job_index;
  }
}

}  // namespace

JobCounts& JobCounts::operator+=(const JobCounts& other) {
  for (const auto member : {&JobCounts::scans, &JobCounts::tables, &JobCounts::prediction_jobs, &JobCounts::idct_jobs,
                            &JobCounts::output_jobs, &JobCounts::scan_tasks, &JobCounts::prediction_tasks,
                            &JobCounts::idct_tasks, &JobCounts::output_tasks, &JobCounts::scratch_bytes})
    this->*member += other.*member;
  requirements = {std::max(requirements.max_group_count, other.requirements.max_group_count),
                  std::max(requirements.max_shared_bytes, other.requirements.max_shared_bytes)};
  return *this;
}

std::optional<ScanLayout> read_regular_layout(const DecodeJob& job, size_t stream_size) {
  std::optional<ScanLayout> layout;
  try {
    layout.emplace(job);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the CPU decoder reports the error
  }
  for (uint32_t i = 0; layout && i < layout->scan_count; ++i) {
    const Scan& scan = layout->scans[i];
    const size_t size = get_scan_size(*layout, i, stream_size);
    // A data unit has at least one bit, and a restart marker two bytes. That bounds the scratch memory by `size`.
    if (layout->error || size > kMaxScanBytes || scan.get_mcu_count() * scan.units_per_mcu > 8 * size ||
        scan.get_interval_count() > (size / 2) + 1)
      layout.reset();
  }
  return layout;
}

JobList::JobList(size_t stream_count) {
  scans_.reserve(stream_count);
  idct_jobs_.reserve(3 * stream_count);
  output_jobs_.reserve(stream_count);
}

template <class T>
ScratchArray<T> JobList::allocate(uint64_t count) {
  constexpr uint64_t kSectorBytes = 32;
  return {std::exchange(scratch_bytes_, scratch_bytes_ + round_up(count * sizeof(T), kSectorBytes))};
}

// Returns the table's index in `scan.tables`.
uint8_t JobList::add_table(const HuffmanSpecification& specification, ScanJob& scan) {
  const auto recent_tables = std::span(tables_).last(std::min(tables_.size(), kRecentTableCount));
  const size_t index = std::to_address(std::ranges::find(recent_tables, specification)) - tables_.data();
  if (index == tables_.size()) tables_.push_back(specification);
  const auto scan_index =
      static_cast<uint8_t>(std::find(scan.tables, scan.tables + scan.table_count, index) - scan.tables);
  if (scan_index == scan.table_count) scan.tables[scan.table_count++] = static_cast<uint32_t>(index);
  return scan_index;
}

void JobList::add_scan(const DecodeJob& job, const Scan& scan, std::span<const uint8_t> source) {
  ScanJob& result = scans_.emplace_back();
  result.source = source.data();
  result.source_size = static_cast<uint32_t>(source.size());
  result.mcu_columns = scan.mcu_columns;
  result.unit_count = static_cast<uint32_t>(scan.get_mcu_count() * scan.units_per_mcu);
  result.units_per_interval =
      static_cast<uint32_t>(std::min(scan.restart_interval, scan.get_mcu_count()) * scan.units_per_mcu);
  result.interval_count = static_cast<uint32_t>(scan.get_interval_count());
  result.units_per_mcu = static_cast<uint8_t>(scan.units_per_mcu);
  result.table_period = static_cast<uint8_t>(scan.table_period);
  result.is_lossless = job.is_lossless();
  for (ScanJob::Unit* unit = result.units;
       const ScanComponent& component : std::span(scan.components, scan.component_count)) {
    const uint8_t dc_table = add_table(component.dc_table, result);
    const uint8_t ac_table = job.is_lossless() ? dc_table : add_table(component.ac_table, result);
    unit = std::fill_n(unit, component.units_x * component.units_y,
                       ScanJob::Unit{static_cast<uint8_t>(&component - scan.components), dc_table, ac_table});
  }
  divide_into_subsequences(result);
  const uint64_t subsequence_count = uint64_t{result.group_count} * kGroupThreads;
  result.words = allocate<uint32_t>((result.source_size / 4) + ScanJob::kWordPadding);
  result.interval_offsets = allocate<uint32_t>(result.interval_count + 1);
  result.groups = allocate<GroupSummary>(result.group_count);
  result.subsequences = allocate<Subsequence>(subsequence_count);
  result.dc_predictions = allocate<DcSums>(job.is_lossless() ? 0 : subsequence_count);
  result.decoded_units =
      allocate<std::byte>(result.unit_count * (job.is_lossless() ? sizeof(uint16_t) : sizeof(BlockEntry)));
}

SamplePlane JobList::allocate_plane(Box box, const DecodeJob& job) {
  box.x.begin -= box.x.begin % SamplePlane::kAlignment;
  SamplePlane plane{{}, box, job.is_lossless() ? 2 : get_sample_bytes(job)};
  plane.samples = allocate<std::byte>(plane.get_stride() * box.y.size());
  return plane;
}

IdctJob* JobList::add_idct_job(const DecodeJob& job, uint32_t component, const PixelView* outputs,
                               OutputJob::Source& source) {
  const Box blocks = source.sampling.blocks;
  if (blocks.empty()) return nullptr;
  IdctJob& result = idct_jobs_.emplace_back();
  result.blocks = blocks;
  result.scale = source.sampling.scale;
  if (const PixelView& output = get_output(job, outputs, component); is_written_by_idct(job, output)) {
    const Box box = job.get_component_region(component);
    result.output = output.get_address(box.x.begin, box.y.begin, 0);
    result.output_stride = output.row_stride;
    result.plane = {{}, box, output.sample_bytes};
  } else {
    const uint32_t size = get_block_size(result.scale);
    source.plane = result.plane = allocate_plane(
        {{blocks.x.begin * size, blocks.x.end * size}, {blocks.y.begin * size, blocks.y.end * size}}, job);
  }
  return &result;
}

void JobList::add_prediction_job(const DecodeJob& job, const Scan& scan, UnitLocator locator,
                                 OutputJob::Source& source) {
  Box box = source.sampling.blocks;
  if (box.empty()) return;
  const auto interval_rows = static_cast<uint32_t>(scan.restart_interval / scan.mcu_columns * locator.units_y);
  box.x.begin = 0;
  if (scan.predictor != 1) box.y.begin -= box.y.begin % interval_rows;
  source.plane = allocate_plane(box, job);
  source.point_transform = scan.point_transform;
  prediction_jobs_.push_back({locator, interval_rows,
                              as_unsigned(get_initial_prediction(job.precision, scan.point_transform)), scan.predictor,
                              source.plane});
}

void JobList::add_output_jobs(const DecodeJob& job, std::span<const OutputJob::Source> sources,
                              const PixelView* outputs) {
  const uint32_t channel_count = job.has_pixel_output() ? job.component_count : 1;
  for (uint32_t first = 0; first < job.component_count; first += channel_count) {
    const PixelView& output = get_output(job, outputs, first);
    const Box box = job.has_pixel_output() ? job.region : job.get_component_region(first);
    if (box.empty() || is_written_by_idct(job, output)) continue;
    OutputJob& result = output_jobs_.emplace_back();
    for (uint32_t c = 0; c < channel_count; ++c) {
      result.sources[c] = sources[first + c];
      if (output.conversions != nullptr) result.sources[c].conversion = output.conversions[c];
    }
    result.output = output;
    result.box = box;
    result.component_count = static_cast<uint8_t>(channel_count);
    result.precision = job.precision;
    result.color_transform = job.color_transform;
    result.has_conversion = has_conversion(output, channel_count);
    result.layout = select_layout(result);
  }
}

void JobList::add_stream(const DecodeJob& job, const ScanLayout& layout, std::span<const uint8_t> stream,
                         const PixelView* outputs) {
  OutputJob::Source sources[kMaxComponents] = {};
  for (uint32_t i = 0; i < layout.scan_count; ++i) {
    const Scan& scan = layout.scans[i];
    UnitLocator locator{static_cast<uint32_t>(scans_.size()), 0, 0, 0};
    add_scan(job, scan, stream.subspan(scan.data_offset, get_scan_size(layout, i, stream.size())));
    for (const ScanComponent& component : std::span(scan.components, scan.component_count)) {
      locator.units_x = component.units_x;
      locator.units_y = component.units_y;
      OutputJob::Source& source = sources[component.index];
      source.sampling = job.compute_sampling(component.index);
      if (job.is_lossless()) {
        add_prediction_job(job, scan, locator, source);
      } else if (IdctJob* const idct_job = add_idct_job(job, component.index, outputs, source)) {
        idct_job->locator = locator;
        std::ranges::copy(component.quantization_table, idct_job->quantization_table);
      }
      locator.first_unit = static_cast<uint8_t>(locator.first_unit + (component.units_x * component.units_y));
    }
  }
  add_output_jobs(job, sources, outputs);
}

uint64_t JobList::add_coefficient_stream(const DecodeJob& job, const PixelView* outputs) {
  const uint64_t offset = allocate<int16_t>(job.coefficient_count).offset;
  OutputJob::Source sources[kMaxComponents] = {};
  for (uint32_t c = 0; c < job.component_count; ++c) {
    sources[c].sampling = job.compute_sampling(c);
    if (IdctJob* const idct_job = add_idct_job(job, c, outputs, sources[c])) {
      idct_job->coefficients = {offset + (job.components[c].coefficient_offset * sizeof(int16_t))};
      idct_job->coefficient_columns = job.components[c].block_columns;
    }
  }
  add_output_jobs(job, sources, outputs);
  return offset;
}

JobCounts JobList::get_counts() const {
  JobCounts counts{.scans = scans_.size(),
                   .tables = tables_.size(),
                   .prediction_jobs = prediction_jobs_.size(),
                   .idct_jobs = idct_jobs_.size(),
                   .output_jobs = output_jobs_.size(),
                   .scan_tasks = get_task_count(scans_),
                   .prediction_tasks = get_task_count(prediction_jobs_),
                   .idct_tasks = get_task_count(idct_jobs_),
                   .output_tasks = get_task_count(output_jobs_),
                   .scratch_bytes = scratch_bytes_,
                   .requirements = {}};
  for (const ScanJob& scan : scans_) {
    auto& [group_count, shared_bytes] = counts.requirements;
    group_count = std::max(group_count, scan.group_count);
    shared_bytes = std::max(shared_bytes, scan.get_table_bytes() + (4 * scan.get_group_words()));
  }
  return counts;
}

void JobList::write(const JobArrays& arrays, const JobCounts& offsets) const {
  for (size_t i = 0; i < tables_.size(); ++i) build_huffman_table(tables_[i], arrays.tables[offsets.tables + i]);
  write_jobs(scans_, offsets, arrays.scans, offsets.scans, arrays.scan_tasks + offsets.scan_tasks);
  write_jobs(prediction_jobs_, offsets, arrays.prediction_jobs, offsets.prediction_jobs,
             arrays.prediction_tasks + offsets.prediction_tasks);
  write_jobs(idct_jobs_, offsets, arrays.idct_jobs, offsets.idct_jobs, arrays.idct_tasks + offsets.idct_tasks);
  write_jobs(output_jobs_, offsets, arrays.output_jobs, offsets.output_jobs,
             arrays.output_tasks + offsets.output_tasks);
}

}  // namespace subband::jpeg::gpu
