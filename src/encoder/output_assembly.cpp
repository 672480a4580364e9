#include "encoder/output_assembly.h"

#include <algorithm>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/writer/boxes.h"

namespace subband {
namespace {

void bind_task(const EncodeItem& item, j2k::EncodeTask& task) {
  const CodestreamPlan& plan = *item.plan;
  const j2k::ReferenceGrid& grid = plan.parameters.codestream.main_header.grid;
  task.plan = &std::get<j2k::EncodePlan>(plan.block_plan);
  task.sample_source = item.sample_source;
  task.inputs.reserve(item.planes.size());
  for (size_t component = 0; const Samples& plane : item.planes) {
    const Box first_tile = j2k::subsample(grid.get_tile_bounds(plan.tiles.begin), grid.components[component]);
    task.inputs.push_back({static_cast<const std::byte*>(plane.data), static_cast<size_t>(plane.row_stride),
                           static_cast<size_t>(plane.pixel_stride), static_cast<size_t>(plane.channel_stride),
                           first_tile.x.begin, first_tile.y.begin, static_cast<uint32_t>(plane.sample_bytes)});
    component += plane.channels;
  }
}

void bind_task(const EncodeItem& item, j2k::RecodeTask& task) {
  task.plan = &std::get<j2k::RecodePlan>(item.plan->block_plan);
}

// Binds an item's inputs to its task and, after the task has run, assembles the item's output bytes.
template <class Task>
class CodestreamAssembler {
 public:
  CodestreamAssembler(EncodeItem& item, Task& task, const EncodeContext& context)
      : item_(item), plan_(*item.plan), task_(task), host_pool_(*context.host_pool) {
    bind_task(item, task);
    if (!item.is_strip) prefix_ = item.make_file_prefix();
    task.packet_sequence = context.device != nullptr && !plan_.packetizes_on_host() ? &plan_.packet_sequence : nullptr;
    task.headroom = prefix_.get_bytes().size();
    task.tailroom = item.is_strip ? 0 : j2k::kEndOfCodestream.size();
  }

  void finish(size_t thread_count) {
    if (task_.exception) std::rethrow_exception(task_.exception);
    if (task_.stream_error) throw j2k::get_codec().format_error(*task_.stream_error);
    if (!task_.warning.empty()) item_.warnings.push_back(task_.warning);
    if constexpr (std::is_same_v<Task, j2k::EncodeTask>) {
      if (task_.has_out_of_range_sample) fail_sample_range();
    }
    if (task_.has_coefficient_overflow ||
        std::ranges::any_of(task_.blocks, [](const CodedBlock& block) { return block.error != BlockError::none; })) {
      fail(ErrorCode::limit_exceeded, "a DWT coefficient does not fit the bit planes of its subband");
    }
    task_.packet_sequence != nullptr ? join_packetized_spans() : packetize(thread_count);
    if (item_.is_strip) return;
    std::vector<j2k::TlmEntry> tile_parts;
    if (plan_.parameters.codestream.writes_tlm) j2k::append_tile_part_lengths({tiles_, item_.tile_bytes}, tile_parts);
    prefix_.patch_lengths(item_.tile_bytes, tile_parts);
    std::ranges::copy(prefix_.get_bytes(), tiles_ - task_.headroom);
    std::ranges::copy(j2k::kEndOfCodestream, tiles_ + item_.tile_bytes);
  }

 private:
  [[noreturn]] void fail_sample_range() const {
    const std::vector<j2k::Component>& components = plan_.parameters.codestream.main_header.grid.components;
    const j2k::Component& first = components.front();
    const auto get_depth = j2k::make_depth_field;
    if (std::ranges::any_of(components, [&](j2k::Component other) { return get_depth(other) != get_depth(first); })) {
      fail(ErrorCode::invalid_argument, "a sample does not fit the range that `bits` and `is_signed` give its plane");
    }
    const int64_t min_value = first.is_signed ? -(int64_t{1} << (first.bits - 1)) : 0;
    fail(ErrorCode::invalid_argument, "a sample does not fit {} bits: it lies outside {} to {}", first.bits, min_value,
         min_value + (int64_t{1} << first.bits) - 1);
  }

  uint8_t* adopt_output(uint8_t* tiles, uint64_t bytes, std::shared_ptr<const void> owner) {
    item_.tile_bytes = bytes;
    item_.output = {{tiles - task_.headroom, task_.headroom + bytes + task_.tailroom}, std::move(owner)};
    return tiles_ = tiles;
  }

  uint8_t* allocate_output(uint64_t bytes) {
    const std::shared_ptr<void> memory = host_pool_.allocate(task_.headroom + bytes + task_.tailroom);
    return adopt_output(static_cast<uint8_t*>(memory.get()) + task_.headroom, bytes, memory);
  }

  void join_packetized_spans() {
    const std::vector<std::span<uint8_t>>& spans = task_.packetized_spans;
    if (spans.size() == 1)
      return static_cast<void>(adopt_output(spans[0].data(), spans[0].size(), std::move(task_.owners[0])));
    uint64_t bytes = 0;
    for (const std::span<uint8_t> span : spans) bytes += span.size();
    for (uint8_t* next = allocate_output(bytes); const std::span<uint8_t> span : spans)
      next = std::ranges::copy(span, next).out;
  }

  void packetize(size_t thread_count) {
    for (size_t block = 0; block < plan_.block_weights.size(); ++block)
      task_.blocks[block].zero_bit_planes += plan_.block_weights[block].background_shift;
    std::vector<uint8_t> passes;
    if (plan_.truncates_passes) {
      std::vector<uint64_t> byte_budgets = item_.byte_budgets;
      byte_budgets.resize(plan_.get_layer_count(), j2k::kUnlimited);
      passes = j2k::assign_layers(plan_.packet_sequence, task_.plan->tiles, task_.blocks, plan_.block_weights,
                                  byte_budgets, item_.distortion_limits);
      item_.was_truncated = false;
      for (size_t block = 0; block < task_.blocks.size(); ++block)
        item_.was_truncated |= passes[((block + 1) * byte_budgets.size()) - 1] < task_.blocks[block].pass_count;
    } else if (plan_.recodes_to_classic()) {
      passes = j2k::count_source_passes(std::get<j2k::RecodePlan>(plan_.block_plan), task_.blocks);
    }
    j2k::packetize_tiles(
        plan_.packet_sequence, task_.plan->tiles,
        {task_.blocks.data(), passes.empty() ? nullptr : passes.data(), plan_.get_layer_count()},
        [&](uint64_t bytes) { return allocate_output(bytes); }, thread_count);
    task_.owners.clear();
  }

  EncodeItem& item_;
  const CodestreamPlan& plan_;
  Task& task_;
  HostPool& host_pool_;

  j2k::FilePrefix prefix_;
  uint8_t* tiles_ = nullptr;
};

template <class Task>
void run_tasks(std::span<EncodeItem* const> items, const EncodeContext& context) {
  std::vector<Task> tasks(items.size());
  std::vector<CodestreamAssembler<Task>> assemblers;
  assemblers.reserve(items.size());
  for (size_t index = 0; index < items.size(); ++index) assemblers.emplace_back(*items[index], tasks[index], context);
  j2k::execute_tasks(std::span(tasks), context);
  const TraceRange range("subband assemble codestreams");
  // Tiles that the device has packetized need only their headers, which takes less time than waking a thread.
  const bool is_packetized = tasks.front().packet_sequence != nullptr;
  parallel_for(items.size(), is_packetized ? 1 : context.thread_count, [&](size_t index) {
    items[index]->run_and_capture(
        [&] { assemblers[index].finish(std::max<size_t>(context.thread_count / items.size(), 1)); });
  });
}

}  // namespace

void run_codestream_plans(std::span<EncodeItem* const> items, const EncodeContext& context) {
  if (items.empty()) return;
  items.front()->plan->is_recoding() ? run_tasks<j2k::RecodeTask>(items, context)
                                     : run_tasks<j2k::EncodeTask>(items, context);
}

std::vector<uint8_t> make_boxes(const Picture& picture, const j2k::ReferenceGrid& grid, const EncodeOptions& options) {
  std::vector<uint8_t> boxes;
  ByteWriter out(boxes);
  if (options.format != Format::j2k) j2k::write_boxes(picture, grid, options.format.value(), out);
  return boxes;
}

}  // namespace subband
