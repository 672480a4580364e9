#include "codecs/j2k/planner/plan_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <vector>

#include "base/cache_prefetch.h"
#include "codecs/j2k/codestream/outline.h"
#include "codecs/j2k/plan/compact_plan.h"
#include "codecs/j2k/planner/jobs.h"
#include "codecs/j2k/planner/single_layer.h"
#include "codecs/j2k/planner/tile_planner.h"

namespace subband::j2k {
namespace {

// The fields of a request that affect a plan's jobs.
struct PlanCacheRequest {
  std::optional<Rect> region;
  int reduce;
  std::optional<int> layers;
  Color color;
  OutputKind kind;
  bool operator==(const PlanCacheRequest&) const = default;
};

// What all files with the same CodestreamOutline::header_bytes have in common.
class PlanTemplate {
 public:
  PlanTemplate(RangeReader& range_reader, uint64_t file_size, std::span<const uint8_t> header_bytes,
               const Limits& limits)
      : header_bytes_(header_bytes.begin(), header_bytes.end()),
        limits_(limits),
        headers_(range_reader, file_size, limits) {
    // A larger codestream has a larger work budget, so a budget for no bytes is valid for all files.
    headers_.container.codestream = {};
    is_supported_ = list_packets(range_reader);
  }

  [[nodiscard]] bool matches(std::span<const uint8_t> header_bytes, const Limits& limits) const {
    static_assert(std::has_unique_object_representations_v<Limits>);
    return std::ranges::equal(header_bytes, header_bytes_) && std::memcmp(&limits, &limits_, sizeof limits) == 0;
  }

  [[nodiscard]] const FileHeaders& get_headers() const { return headers_; }

  bool fill_plan(const Bytes& file, const CodestreamOutline& outline, const Request& request, OutputKind kind,
                 J2kDecodePlan& plan) {
    if (!select_request(outline, request, kind)) return false;
    plan = geometry_;
    plan.blocks.reserve(requested_block_count_);
    plan.block_offsets.reserve(requested_block_count_);
    if (!add_single_layer_blocks(file.data, outline.tile_part_bodies, get_packets(), plan)) return false;
    if (!plan.planes.empty()) finish_tile_plan(plan);
    plan.allows_corrupt_data = request.partial;
    if (file.owner) plan.owners.push_back(file.owner);
    return true;
  }

  DecodePlanPtr make_compact_plan(const Bytes& file, const CodestreamOutline& outline, const Request& request,
                                  DecodePlanPtr& recycled) {
    // This bounds the memory of `shared_jobs_` to 0.8 MB.
    constexpr uint64_t kMaxCompactBlocks = 16384;
    constexpr uint64_t kPacketHeaderBytes = 512;
    if (block_count_ > kMaxCompactBlocks || !select_request(outline, request, OutputKind::image) ||
        geometry_.planes.empty())
      return nullptr;
    if (!shared_jobs_) shared_jobs_ = make_shared_jobs(request);
    auto plan = reuse_plan<CompactPlan>(std::move(recycled));
    plan->copy_metadata(geometry_);
    plan->shared = shared_jobs_;
    plan->records.resize(shared_jobs_->jobs.blocks.size());
    plan->codewords_offset = outline.tile_part_bodies.front().begin;
    plan->codewords = file.data.subspan(plan->codewords_offset);
    if (!read_single_layer_records(file.data, outline.tile_part_bodies, get_packets(),
                                   std::span(plan->records).subspan(geometry_.blocks.size())))
      return nullptr;
    plan->summarize_records();
    // In some progression orders, the packets that `reduce` excludes lie between the others.
    if (!needs_all_packets_ &&
        plan->codewords.size() > plan->codeword_bytes + (plan->codeword_bytes / 4) + kPacketHeaderBytes)
      return nullptr;
    plan->allows_corrupt_data = request.partial;
    if (file.owner) plan->owners.push_back(file.owner);
    return plan;
  }

 private:
  // Returns false if the general parser must plan `request`.
  bool select_request(const CodestreamOutline& outline, const Request& request, OutputKind kind) {
    // The general parser skips unneeded packets through PLT, and excluded code-blocks through the tag trees.
    constexpr uint64_t kMaxPartialRequestBlocks = 4096;
    if (!is_supported_) return false;
    if (const PlanCacheRequest key{request.region, request.reduce, request.layers, request.color, kind};
        request_ != key) {
      request_.reset();
      shared_jobs_.reset();
      if (!plan_geometry(request, kind)) return false;
      request_ = key;
    }
    return needs_all_packets_ || (!outline.has_plt && block_count_ <= kMaxPartialRequestBlocks);
  }

  [[nodiscard]] SingleLayerPackets get_packets() const {
    return {tile_->get_resolutions(), bands_, packets_, needed_packet_count_, tile_->get_style().uses_eph};
  }

  [[nodiscard]] std::shared_ptr<const SharedJobs> make_shared_jobs(const Request& request) const {
    auto shared = std::make_shared<SharedJobs>(geometry_, std::string(header_bytes_.begin(), header_bytes_.end()));
    shared->key.append({static_cast<char>(request.reduce), static_cast<char>(request.color)});
    DecodeJobs& jobs = shared->jobs;
    jobs.blocks.reserve(jobs.blocks.size() + requested_block_count_);
    add_empty_blocks(get_packets(), jobs);
    jobs.block_offsets.resize(jobs.blocks.size());
    finish_tile_plan(jobs);
    return shared;
  }

  bool list_packets(RangeReader& range_reader) {
    // These bound the memory of a template to about 1 MiB.
    constexpr uint64_t kMaxComponentCount = 16;
    constexpr uint64_t kMaxPacketCount = 4096;
    const ReferenceGrid& grid = headers_.main_header.grid;
    if (grid.get_tile_count() != 1 || grid.components.size() > kMaxComponentCount) return false;
    WorkBudget budget(limits_, 0);
    const Tile& tile = tile_.emplace(headers_.main_header, TilePartIndex{}, 0, false, range_reader, pool_, budget);
    for (const Resolution& resolution : tile.get_resolutions()) {
      if (!supports_single_layer(resolution.block_style) || resolution.precincts.area() > kMaxPacketCount) return false;
      for (const Box& blocks : resolution.blocks) block_count_ += blocks.area();
    }
    const ProgressionVolume volume{{0, kMaxLevels + 1}, {0, kMaxComponents}, 1, tile.get_style().order};
    ProgressionIterator progression(grid.get_tile_bounds(0), grid.components, tile.get_resolutions(), {&volume, 1}, 1,
                                    pool_);
    packets_.reserve(tile.get_resolutions().size());
    for (PacketId id{}; packets_.size() <= kMaxPacketCount && progression.get_next_packet(id);) packets_.push_back(id);
    bands_.resize(tile.get_resolutions().size());
    return packets_.size() <= kMaxPacketCount;
  }

  bool plan_geometry(const Request& request, OutputKind kind) {
    const DecodeWindow window(headers_, request, kind, limits_);
    geometry_.clear();
    scratch_.reset();
    window.fill_plan_metadata(geometry_);
    OutputJobBuilder output_builder(window, geometry_);
    if (output_builder.has_cross_tile_chroma()) return false;
    WorkBudget budget(limits_, 0);
    TilePlanner planner(window, *tile_, scratch_, budget);
    planner.add_reconstruction_jobs(geometry_, output_builder);
    for (uint32_t index = 0; index < bands_.size(); ++index) planner.get_requested_bands(index, bands_[index]);
    requested_block_count_ = planner.get_block_count();
    needs_all_packets_ = window.needs_all_packets(headers_.main_header.grid.get_tile_bounds(0));
    const auto is_needed = [&](const PacketId& id) {
      const Box& precincts = planner.get_requests()[id.resolution].precincts;
      return needs_all_packets_ || (precincts.x.contains(id.x) && precincts.y.contains(id.y));
    };
    needed_packet_count_ = packets_.size();
    while (needed_packet_count_ != 0 && !is_needed(packets_[needed_packet_count_ - 1])) --needed_packet_count_;
    return true;
  }

  std::vector<uint8_t> header_bytes_;
  Limits limits_;
  FileHeaders headers_;
  bool is_supported_ = false;
  ObjectPool pool_;
  // It provides the layout, and has no packets.
  std::optional<Tile> tile_;
  std::vector<PacketId> packets_;
  uint64_t block_count_ = 0;

  // The remaining members describe this request.
  std::optional<PlanCacheRequest> request_;
  ObjectPool scratch_;
  // The plan without the jobs of the packets' code-blocks.
  J2kDecodePlan geometry_;
  std::vector<RequestedBands> bands_;
  uint64_t requested_block_count_ = 0;
  size_t needed_packet_count_ = 0;
  bool needs_all_packets_ = false;
  // It is null until a compact plan needs it.
  std::shared_ptr<const SharedJobs> shared_jobs_;
};

class PlanCache {
 public:
  // Returns null if `file` has no outline. Throws Error.
  PlanTemplate* find_template(const Bytes& file, const Limits& limits) {
    // The position of each packet header depends on the one before it, so their cache misses would not overlap.
    constexpr size_t kSmallFileBytes = 24 << 10;
    prefetch_memory(file.data, file.data.size() <= kSmallFileBytes ? kSmallFileBytes : 4096);
    const Input input(Bytes{file.data, nullptr});
    RangeReader range_reader(input);
    Info info;
    const Container container = read_container(range_reader, input.size, limits, info);
    if (container.truncation_error || !container.corrected_boxes.empty() || container.codestream.end != input.size ||
        !read_outline(file.data, container.codestream.begin, outline_)) {
      return nullptr;
    }
    return &get_template(range_reader, input.size, limits);
  }

  // Returns the outline of the last file for which `find_template` found one.
  [[nodiscard]] const CodestreamOutline& get_outline() const { return outline_; }

 private:
  PlanTemplate& get_template(RangeReader& range_reader, uint64_t file_size, const Limits& limits) {
    auto found = std::ranges::find_if(
        templates_, [&](const auto& entry) { return entry && entry->matches(outline_.header_bytes, limits); });
    if (found == templates_.end())
      *--found = std::make_unique<PlanTemplate>(range_reader, file_size, outline_.header_bytes, limits);
    std::rotate(templates_.begin(), found, found + 1);
    return *templates_.front();
  }

  CodestreamOutline outline_;
  // The most recently used one is first.
  std::array<std::unique_ptr<PlanTemplate>, 8> templates_;
};

PlanCache& get_plan_cache() {
  // Parsing a source in memory calls no user code, so no use of the cache can be nested in another.
  thread_local PlanCache cache;
  return cache;
}

}  // namespace

bool try_plan_from_cache(const Bytes& file, const Request& request, OutputKind kind, const Limits& limits,
                         J2kDecodePlan& plan) {
  try {
    PlanCache& cache = get_plan_cache();
    PlanTemplate* const found = cache.find_template(file, limits);
    if (found != nullptr && found->fill_plan(file, cache.get_outline(), request, kind, plan)) return true;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the general planner reports it, with this file's offsets
  }
  plan.clear();
  return false;
}

DecodePlanPtr try_make_compact_plan(const Bytes& file, const Request& request, const Limits& limits,
                                    DecodePlanPtr& recycled) try {
  if (request.region || file.data.size() > UINT32_MAX) return nullptr;
  PlanCache& cache = get_plan_cache();
  PlanTemplate* const found = cache.find_template(file, limits);
  return found != nullptr ? found->make_compact_plan(file, cache.get_outline(), request, recycled) : nullptr;
} catch (const Error&) {
  // The general planner reports it, with this file's offsets.
  return nullptr;
}

const FileHeaders* find_cached_headers(std::span<const uint8_t> file) try {
  const PlanTemplate* const found = get_plan_cache().find_template({file, nullptr}, Limits{});
  return found != nullptr ? &found->get_headers() : nullptr;
} catch (const Error&) {
  return nullptr;
}

}  // namespace subband::j2k
