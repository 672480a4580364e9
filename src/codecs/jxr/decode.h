// The JPEG XR kernels for the CPU and CUDA. A row is a macroblock row, relative to the job's first. A stage may process
// a row only after the previous stage has finished that row and both adjacent rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/jxr/job_view.h"
#include "codecs/jxr/state.h"

namespace subband::jxr {

// The stages after entropy decoding and the first-level transform: first-level overlap filtering (T.832 9.9.3), the
// second-level inverse transform (9.9.5) and second-level overlap filtering (9.9.6).
enum class Stage : uint8_t { first_overlap, transform, second_overlap };
inline constexpr Stage kStages[] = {Stage::first_overlap, Stage::transform, Stage::second_overlap};

// Returns the grid of corners that `stage` filters, or of blocks that it transforms. It is empty if the job skips the
// stage.
SUBBAND_INLINE Box get_stage_grid(const JobView& job, const ComponentView& component, Stage stage) {
  const Coding& coding = job.coding;
  const uint32_t macroblock_columns = job.macroblocks.x.size();
  const uint32_t macroblock_rows = job.macroblocks.y.size();
  if (stage == Stage::first_overlap) {
    return coding.overlap_mode < 2
               ? Box{}
               : Box{{0, macroblock_columns + 1}, {0, (macroblock_rows << component.get_first_level_row_shift()) + 1}};
  }
  const uint32_t extra = stage == Stage::second_overlap ? 1 : 0;
  if (coding.is_lowpass_only() || coding.overlap_mode < extra) return {};
  return {{0, (macroblock_columns * component.get_block_columns()) + extra},
          {0, (macroblock_rows * component.get_block_rows()) + extra}};
}

// CPU kernels.

// Entropy-decodes `tile` up to `end_row`, an exclusive macroblock row of the image. It resumes from `state` unless
// `is_first_call` is set.
void decode_tile(const JobView& job, const Tile& tile, TileState& state, std::byte* scratch, bool is_first_call,
                 uint32_t end_row);

// Runs `stage` on one row. The overlap filters process the corners on the row's top edge and in its interior, and for
// the last row also those on its bottom edge.
void reconstruct_row(const JobView& job, Stage stage, uint32_t row);

// Formats and writes `rows`, which are pixel rows within the box of `format`.
void store_rows(const JobView& job, const OutputFormatJob& format, const pixels::OutputDescriptor& store, Range rows);

// CUDA kernels.

struct DeviceTile {
  // Each packet must start at a 4-byte aligned address.
  Tile tile;
  const JobView* job;
  std::byte* scratch;
};

struct DeviceComponent {
  const JobView* job;
  const ComponentView* view;
};

struct DeviceFormat {
  const JobView* job;
  OutputFormatJob format;
  pixels::OutputDescriptor store;
};

// The jobs of one kernel launch. `first_blocks` is the exclusive prefix sum of their thread block counts.
template <class Job>
struct DeviceJobList {
  const Job* jobs;
  const uint32_t* first_blocks;
  uint32_t job_count;
  uint32_t block_count;
};

// The work of one thread block.
inline constexpr uint32_t kCornersPerBlock = 256;
inline constexpr uint32_t kPixelsPerBlock = 2048;

// Writes the decode status of each tile to `statuses`.
void launch_tile_decoding(std::span<const DeviceTile> tiles, TileError* statuses, const cuda::LaunchContext& context);
void launch_reconstruction(Stage stage, const DeviceJobList<DeviceComponent>& components,
                           const cuda::LaunchContext& context);
void launch_output_formatting(const DeviceJobList<DeviceFormat>& formats, bool any_reduced,
                              const cuda::LaunchContext& context);
void preload_kernels();

}  // namespace subband::jxr
