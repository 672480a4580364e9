#include "bands/gather.h"

#include <array>
#include <cstring>
#include <type_traits>

namespace subband::bands {
namespace {

// `job` is a copy, because the stores could alias a reference.
template <class Sample, class OutputSample>
void gather_typed_samples(const GatherJob job) {
  const uint32_t width = job.box.x.size();
  std::array<uint32_t, kMaxGatherWidth> indices;
  for (uint32_t column = 0; column < width; ++column) indices[column] = job.x.get_index(job.box.x.begin + column);
  const size_t stride = job.destination.pixel_stride;
  const bool is_planar = stride == sizeof(OutputSample);
  const bool is_copy = is_planar && std::is_same_v<Sample, OutputSample> && job.channel_count == 1 &&
                       job.x.scale == 1 && indices[width - 1] - indices[0] == width - 1;
  for (uint32_t y = job.box.y.begin; y < job.box.y.end; ++y) {
    const uint32_t row_index = job.y.get_index(y);
    const bool is_repeated_row = is_planar && y > job.box.y.begin && row_index == job.y.get_index(y - 1);
    for (uint32_t channel = 0; channel < job.channel_count; ++channel) {
      const auto* const row = reinterpret_cast<const Sample*>(job.source + (row_index * job.source_stride)) + channel;
      std::byte* destination = job.destination.get_address(job.box.x.begin, y, channel);
      if (is_copy) {
        std::memcpy(destination, row + indices[0], width * stride);
      } else if (is_repeated_row) {
        std::memcpy(destination, job.destination.get_address(job.box.x.begin, y - 1, channel), width * stride);
      } else {
        for (uint32_t column = 0; column < width; ++column, destination += stride) {
          *reinterpret_cast<OutputSample*>(destination) =
              static_cast<OutputSample>(row[size_t{indices[column]} * job.channel_count]);
        }
      }
    }
  }
}

}  // namespace

void gather_samples(const GatherJob& job) {
  job.visit_sample_types(
      [&]<class Sample, class OutputSample>(Sample, OutputSample) { gather_typed_samples<Sample, OutputSample>(job); });
}

}  // namespace subband::bands
