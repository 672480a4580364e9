#include "codecs/jxr/reader.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fail.h"
#include "base/fork.h"
#include "base/input.h"
#include "base/text.h"
#include "codecs/jxr/codestream.h"
#include "codecs/jxr/container.h"
#include "codecs/jxr/output_format.h"
#include "codecs/jxr/plan.h"
#include "core/request.h"

namespace subband::jxr {
namespace {

// Returns the primary codestream, followed by the alpha codestream if the file has a separate one.
std::vector<Codestream> read_codestreams(RangeReader& range_reader, const Container& container, const Limits& limits) {
  std::vector<Codestream> streams;
  streams.emplace_back(range_reader, container.image, limits);
  if (!container.alpha || streams.front().coding.plane_count > 1) return streams;
  const Codestream& alpha = streams.emplace_back(range_reader, *container.alpha, limits);
  const Codestream& image = streams.front();
  if (alpha.width != image.width || alpha.height != image.height || alpha.depth != image.depth ||
      alpha.get_color_channel_count() != 1) {
    fail(ErrorCode::invalid_data,
         "the JPEG XR alpha codestream at byte {} has {}x{} pixels, OUTPUT_BITDEPTH {} and {} channels; expected "
         "{}x{}, {} and 1",
         alpha.range.begin, alpha.width, alpha.height, std::to_underlying(alpha.depth), alpha.get_color_channel_count(),
         image.width, image.height, std::to_underlying(image.depth));
  }
  return streams;
}

class Planner {
 public:
  Planner(const Input& input, const Request& request, JxrDecodePlan& plan)
      : range_reader_(input), request_(request), plan_(plan) {}

  // Handles missing data that the request may need: throws `error`, or warns if `partial` is set.
  void handle_data_error(const Error& error) {
    if (!request_.partial) throw error;
    if (plan_.warnings.empty()) plan_.warnings.push_back(format_text("the result is partial: {}", error.what()));
  }

  void add_job(const Codestream& stream, std::span<const ByteInterval> index_table,
               std::vector<OutputFormatJob> formats, Box pixels) {
    DecodeJob& job = *jobs_.emplace_back(std::make_shared<DecodeJob>());
    job.coding = stream.coding;
    job.coding.reduce = static_cast<uint8_t>(request_.reduce);
    const bool skips_bands = job.coding.is_frequency_mode && job.coding.is_lowpass_only();
    for (PlaneCoding& plane : job.coding.planes)
      plane.band_count = std::min<uint8_t>(plane.band_count, skips_bands ? kHighpass : kBandCount);
    job.has_hard_tiles = stream.has_hard_tiles;
    job.x.tile_boundaries = stream.tile_boundaries_x;
    job.y.tile_boundaries = stream.tile_boundaries_y;
    job.formats = std::move(formats);
    job.select_region(pixels);
    add_tiles(job, stream, index_table);
  }

  // Reads the tile packets of all jobs with coalesced reads, and adds the jobs to the plan.
  void fetch_packets() {
    range_reader_.load(packet_ranges_);
    const ByteInterval* next = packet_ranges_.data();
    for (const std::shared_ptr<DecodeJob>& job : jobs_) {
      for (Tile& tile : job->tiles) {
        for (Packet& packet : tile.packets) {
          static constexpr uint8_t kEmptyPacket = 0;
          const ByteInterval range = *next++;
          if (range.begin != 0)
            packet = {range.size() == 0 ? &kEmptyPacket : range_reader_.retain(range), range.size()};
        }
      }
      plan_.jobs.push_back(job.get());
      plan_.cost += estimate_cost(*job);
      plan_.owners.push_back(job);
    }
    range_reader_.release_buffers(plan_.owners);
  }

 private:
  void add_tiles(DecodeJob& job, const Codestream& stream, std::span<const ByteInterval> index_table) {
    const uint32_t band_count = job.coding.is_frequency_mode ? job.coding.planes[0].band_count : 1;
    // The check covers all tiles, so that its result does not depend on the region.
    for (size_t i = 0; i < index_table.size(); ++i) {
      if (i % stream.get_packets_per_tile() < band_count && index_table[i].begin != 0 && index_table[i].size() == 0) {
        handle_data_error(Error(ErrorCode::truncated,
                                format_text("the JPEG XR codestream ends at byte {}, before the tile at byte {}",
                                            stream.range.end, index_table[i].begin)));
        break;
      }
    }
    job.tiles.reserve(size_t{job.x.tiles.size()} * job.y.tiles.size());
    for (size_t y = job.y.tiles.begin; y < job.y.tiles.end; ++y) {
      for (size_t x = job.x.tiles.begin; x < job.x.tiles.end; ++x) {
        const ByteInterval* const packets =
            &index_table[((y * (job.x.tile_boundaries.size() - 1)) + x) * stream.get_packets_per_tile()];
        const Box macroblocks{{job.x.tile_boundaries[x], job.x.tile_boundaries[x + 1]},
                              {job.y.tile_boundaries[y], job.y.tile_boundaries[y + 1]}};
        job.tiles.push_back({macroblocks, {}, packets->begin});
        add_packets(job, macroblocks, {packets, band_count});
      }
    }
  }

  // Bounds the work by the data size. A macroblock takes at least one bit, so a huge tile with few bytes is rejected
  // without decoding. A coefficient takes fewer than 16 bytes, so each packet is clipped to that size, which bounds the
  // data of tiles that share a packet.
  void add_packets(const DecodeJob& job, Box macroblocks, std::span<const ByteInterval> packets) {
    constexpr uint64_t kMaxHeaderBytes = 2048;
    // Even a partial result allocates prediction state for a full macroblock row of the tile.
    constexpr uint64_t kMaxBlankRowMacroblocks = 1 << 16;
    if (macroblocks.area() / 8 > packets.front().size()) {
      const Error error(
          ErrorCode::truncated,
          format_text("the JPEG XR tile at byte {} has {} bytes; its {} macroblocks need at least {}",
                      packets.front().begin, packets.front().size(), macroblocks.area(), macroblocks.area() / 8));
      if (macroblocks.x.size() > kMaxBlankRowMacroblocks + (8 * packets.front().size())) throw error;
      handle_data_error(error);
    }
    const uint64_t max_bytes = kMaxHeaderBytes + (16 * std::min(job.count_samples_in(macroblocks), uint64_t{1} << 56));
    for (const ByteInterval packet : packets)
      packet_ranges_.push_back({packet.begin, packet.begin + std::min(packet.size(), max_bytes)});
    packet_ranges_.resize(packet_ranges_.size() + kBandCount - packets.size());
  }

  RangeReader range_reader_;
  const Request& request_;
  JxrDecodePlan& plan_;
  std::vector<std::shared_ptr<DecodeJob>> jobs_;
  // This vector has kBandCount entries for each tile.
  std::vector<ByteInterval> packet_ranges_;
};

void add_outputs(JxrDecodePlan& plan, Box pixels, OutputKind kind, const Limits& limits) {
  const Info& info = *plan.info;
  if (kind == OutputKind::image) plan.outputs = {{pixels, static_cast<uint32_t>(info.channels), info.type}};
  for (size_t c = 0; kind == OutputKind::components && c < info.components.size(); ++c) {
    const ComponentInfo& component = info.components[c];
    plan.outputs.push_back({subsample_box(pixels, component.subsampling_x, component.subsampling_y), 1, info.type});
  }
  double bytes = 0;
  for (const Output& output : plan.outputs) bytes += compute_output_bytes(output);
  check_output_bytes(bytes, limits);
}

class JxrReader final : public ImageReader {
 public:
  JxrReader(const Input& input, const Limits& limits) : JxrReader(input, RangeReader(input), limits) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return info_; }
  [[nodiscard]] bool decodes_tiles_from_top() const override { return true; }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    const Info& info = *info_;
    const Box pixels = compute_requested_box(info, request);
    // Alpha does not count toward the three channels that a color conversion needs.
    const Color requested_color = streams_.front().get_color_channel_count() < 3 ? Color::stored : request.color;
    const bool converts_fixed = kind == OutputKind::image && info.color == ColorSpace::ycbcr &&
                                info.type == SampleType::int16 &&
                                (requested_color == Color::automatic || requested_color == Color::ycbcr);
    const OutputColor color = kind == OutputKind::image
                                  ? resolve_output_color(info, converts_fixed ? Color::rgb : requested_color)
                                  : OutputColor{};
    auto plan = reuse_plan<JxrDecodePlan>(std::move(recycled));
    plan->info = info_;
    plan->rect = {pixels.x.begin, pixels.y.begin, pixels.x.size(), pixels.y.size()};
    plan->color = color.space;
    plan->allows_corrupt_data = request.partial;
    add_outputs(*plan, pixels, kind, limits_);

    Planner planner(input_, request, *plan);
    for (size_t stream_index = 0; stream_index < streams_.size(); ++stream_index) {
      const Codestream& stream = streams_[stream_index];
      const bool needs_all_bands = !stream.coding.is_frequency_mode || request.reduce < 2;
      if (const auto& error = container_.truncation_error; error && needs_all_bands) planner.handle_data_error(*error);
      std::vector<OutputFormatJob> formats;
      add_output_format_jobs(stream, 0, stream_index == 0 ? 0 : info.channels - 1, kind, formats);
      if (stream_index == 0) {
        formats.front().output_job.ycbcr_bits = color.ycbcr_bits;
        formats.front().converts_fixed_ycbcr = converts_fixed;
      }
      if (stream_index == 0 && stream.coding.plane_count > 1)
        add_output_format_jobs(stream, 1, info.channels - 1, kind, formats);
      planner.add_job(stream, get_index_table(stream_index), std::move(formats), pixels);
    }
    planner.fetch_packets();
    return plan;
  }

 private:
  JxrReader(Input input, RangeReader range_reader, const Limits& limits)
      : input_(std::move(input)),
        limits_(limits),
        container_(range_reader, input_.size, limits),
        streams_(read_codestreams(range_reader, container_, limits)),
        info_(std::make_shared<Info>(make_file_info())) {}

  [[nodiscard]] Info make_file_info() {
    // This table maps SPATIAL_XFRM_SUBORDINATE (T.832 Table 21) to the EXIF orientation.
    constexpr int kOrientations[8] = {1, 4, 2, 3, 6, 7, 5, 8};
    const Codestream& image = streams_.front();
    Info result = make_info(image);
    if (streams_.size() > 1 || image.coding.plane_count > 1) {
      add_alpha_channel(result, image.depth, container_.is_premultiplied || image.is_premultiplied);
      result.reversible &= make_info(streams_.back()).reversible;
    }
    result.orientation =
        kOrientations[container_.orientation.value_or(8) < 8 ? container_.orientation.value_or(0) : image.orientation];
    result.display_resolution = container_.resolution;
    result.icc = std::move(container_.icc);
    return result;
  }

  const std::vector<ByteInterval>& get_index_table(size_t stream) const {
    auto& [mutex, index_tables] = index_cache_.get();
    const std::lock_guard lock(mutex);
    RangeReader range_reader(input_);
    if (index_tables[stream].empty()) index_tables[stream] = streams_[stream].read_index_table(range_reader);
    return index_tables[stream];
  }

  const Input input_;
  const Limits limits_;
  Container container_;
  const std::vector<Codestream> streams_;
  const std::shared_ptr<const Info> info_;
  struct IndexCache {
    std::mutex mutex;
    std::vector<ByteInterval> index_tables[2];
  };
  mutable ProcessLocal<IndexCache> index_cache_;
};

}  // namespace

bool has_signature(std::span<const uint8_t> prefix) {
  const std::string_view text(reinterpret_cast<const char*>(prefix.data()), prefix.size());
  return text.starts_with(kFileSignature) || text.starts_with(kCodestreamSignature);
}

std::unique_ptr<ImageReader> open_reader(const Source& source, const Limits& limits) {
  return std::make_unique<JxrReader>(Input(source), limits);
}

std::vector<uint8_t> wrap_in_file(const Source& source, const Limits& limits) {
  const Input input(source);
  RangeReader range_reader(input);
  range_reader.load({{0, input.size}});
  const std::span<const uint8_t> bytes = range_reader.peek(0, input.size);
  if (!has_signature(bytes))
    fail(ErrorCode::unsupported, "format jxr requires a JPEG XR source, but the source has no JPEG XR signature");
  const Container container(range_reader, input.size, limits);
  if (container.truncation_error) throw Error(*container.truncation_error);
  const std::vector<Codestream> streams = read_codestreams(range_reader, container, limits);
  std::vector<uint8_t> file = container.is_raw_codestream ? make_file_header(streams.front()) : std::vector<uint8_t>();
  file.insert(file.end(), bytes.begin(), bytes.end());
  return file;
}

}  // namespace subband::jxr
