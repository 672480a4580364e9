// Rate control for `bpp`. PCRD-opt truncates Part 1 blocks after coding. An HT block has almost no truncation points,
// so the image is encoded several times in a search for the quantizer step.
#include "encoder/rate_control.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/thread_pool.h"
#include "encoder/output_assembly.h"

namespace subband {
namespace {

// Strips must keep the step of their shared main header, and a larger step would degrade a region of interest too.
bool has_fixed_step(const EncodeItem& item) { return item.is_strip || item.plan->parameters.region; }

// Makes HT blocks drop `planes` least significant bit planes on average, with the fraction dithered across blocks.
// Blocks in the region of interest drop planes only after all others have none left.
void drop_bit_planes(CodestreamPlan& plan, double planes) {
  std::vector<BlockJob>& blocks = std::get<j2k::EncodePlan>(plan.block_plan).blocks;
  double max_bit_planes = 0;
  for (const BlockJob& job : blocks) max_bit_planes = std::max<double>(max_bit_planes, job.bit_planes);
  for (size_t index = 0; BlockJob& job : blocks) {
    const bool is_in_region = plan.parameters.region && plan.block_weights[index].background_shift == 0;
    const double dither = std::fmod(0.6180339887498949 * static_cast<double>(index++), 1.0);
    const auto dropped_planes = static_cast<int>(std::max(planes - (is_in_region ? max_bit_planes : 0), 0.0) + dither);
    job.zero_bit_planes -= std::min<int>(dropped_planes, job.zero_bit_planes);
  }
}

enum class Round : uint8_t {
  // Encodes as single-layer HT, only to measure the size at a step.
  probe,
  // Keeps all coding passes.
  complete,
  // Truncates coding passes to the byte budget (PCRD-opt).
  truncated,
};

// Searches for the step at which an item's tiles just fit its budget. `log2_step_` is relative to the step of the
// item's initial plan. With a fixed step, it is the number of bit planes to drop.
class StepSearch {
 public:
  explicit StepSearch(EncodeItem& item)
      : item_(&item),
        initial_plan_(item.plan),
        budget_(item.byte_budgets.back()),
        empty_bytes_(initial_plan_->compute_empty_bytes()),
        target_log_rate_(compute_log_rate(budget_ - std::min(budget_, item.tolerance_bytes / 2))),
        min_log2_step_(item.is_strip ? 0 : -6) {
    // The `compute_log_rate` of a typical photograph when the step equals the full sample range.
    constexpr double kTypicalLogRate = -5.5;
    // Twice the number of bit planes that a subband can have.
    constexpr double kAllPlanes = 56;
    const double bits = -std::log2(initial_plan_->parameters.base_step);
    max_log2_step_ = has_fixed_step(item)
                         ? kAllPlanes
                         : bits + initial_plan_->parameters.codestream.main_header.defaults.style->level_count + 2;
    log2_step_ = has_fixed_step(item) && !initial_plan_->is_ht()
                     ? 0
                     : std::clamp(kTypicalLogRate + bits - target_log_rate_, min_log2_step_, max_log2_step_);
  }

  [[nodiscard]] EncodeItem& get_item() const { return *item_; }

  void prepare(Round round) const {
    j2k::EncodeParameters parameters = initial_plan_->parameters;
    if (round == Round::probe) {
      parameters.codestream.main_header.defaults.style->block_style = j2k::kHtBlocks;
      parameters.codestream.main_header.tile_style->layer_count = 1;
    }
    const double planes = has_fixed_step(*item_) ? std::max(log2_step_, 0.0) : 0;
    j2k::assign_quantization(parameters.codestream, parameters.base_step * std::exp2(log2_step_ - planes),
                             parameters.weighting, parameters.region.has_value());
    auto plan = std::make_shared<CodestreamPlan>(std::move(parameters), initial_plan_->channel_counts,
                                                 initial_plan_->tiles, round == Round::truncated);
    if (planes > 0) drop_bit_planes(*plan, planes);
    item_->plan = std::move(plan);
    item_->byte_budgets.back() = round == Round::truncated ? budget_ : j2k::kUnlimited;
  }

  // Records the item's encoded size and selects the next step. Returns whether another `round` of this kind is needed.
  bool advance(Round round) {
    const uint64_t bytes = item_->tile_bytes;
    if (round != Round::probe && bytes <= budget_ && bytes > best_bytes_) {
      best_output_ = item_->output;
      best_bytes_ = bytes;
    }
    if (round == Round::truncated) {
      const bool continues = !is_within_tolerance() && !item_->was_truncated && log2_step_ > min_log2_step_;
      decrease_step();
      return continues;
    }
    const double excess = compute_log_rate(bytes) - target_log_rate_;
    const bool can_continue = narrow_interval(bytes <= budget_, excess);
    return can_continue && (round == Round::probe ? std::abs(excess) > 0.4 * get_margin() : !is_within_tolerance());
  }

  // Selects a step whose output is slightly too large. Returns whether truncating that output could improve the result.
  bool switch_to_truncation(Round last) {
    if (last == Round::complete) {
      if (is_within_tolerance() || !oversized_log2_step_) return false;
      log2_step_ = *oversized_log2_step_;
    }
    decrease_step();
    return true;
  }

  void finish() {
    if (best_bytes_ == 0) {
      fail(ErrorCode::invalid_argument,
           "bpp is too low for this picture: no quantizer step fits its tiles into {} bytes", budget_);
    }
    item_->output = std::move(best_output_);
    item_->tile_bytes = best_bytes_;
  }

 private:
  [[nodiscard]] bool is_within_tolerance() const {
    return best_bytes_ != 0 && best_bytes_ + item_->tolerance_bytes >= budget_;
  }
  // The number of bit planes to code beyond those that fit, so that PCRD-opt has enough passes to select from.
  [[nodiscard]] double get_margin() const { return initial_plan_->is_ht() ? 0.5 : 1.25; }
  void decrease_step() { log2_step_ = std::max(log2_step_ - get_margin(), min_log2_step_); }

  // Maps a size to a scale that falls by about 1 when the step doubles. The linear term models high rates, at which
  // that saves one bit per sample, and the logarithm models low rates, at which it scales the size.
  [[nodiscard]] double compute_log_rate(uint64_t bytes) const {
    const double bits = 8 * std::max(static_cast<double>(bytes) - static_cast<double>(empty_bytes_), 0.5) /
                        static_cast<double>(initial_plan_->cost.coefficient_count + 1);
    return bits + (1.1 * std::log(bits));
  }

  // Takes one step of the secant method, or of bisection after kSecantRounds. Returns whether the search can continue.
  bool narrow_interval(bool fits, double excess) {
    constexpr int kSecantRounds = 6;
    constexpr int kMaxRounds = 14;
    (fits ? fitting_log2_step_ : oversized_log2_step_) = log2_step_;
    const double low = oversized_log2_step_.value_or(min_log2_step_);
    const double high = fitting_log2_step_.value_or(max_log2_step_);
    const double slope =
        round_count_ == 0 || excess == last_excess_ ? 1 : (log2_step_ - last_log2_step_) / (last_excess_ - excess);
    last_log2_step_ = log2_step_;
    last_excess_ = excess;
    log2_step_ = std::clamp(log2_step_ + (excess * std::clamp(slope, 0.25, 4.0)), min_log2_step_, max_log2_step_);
    if (++round_count_ > kSecantRounds || (oversized_log2_step_ && log2_step_ <= low) ||
        (fitting_log2_step_ && log2_step_ >= high))
      log2_step_ = (low + high) / 2;
    return round_count_ < kMaxRounds && low < high;
  }

  EncodeItem* item_;
  std::shared_ptr<const CodestreamPlan> initial_plan_;
  uint64_t budget_;
  uint64_t empty_bytes_;
  double target_log_rate_;
  double min_log2_step_;
  double max_log2_step_;
  double log2_step_;
  std::optional<double> oversized_log2_step_;
  std::optional<double> fitting_log2_step_;
  double last_log2_step_ = 0;
  double last_excess_ = 0;
  int round_count_ = 0;
  Bytes best_output_;
  uint64_t best_bytes_ = 0;
};

// Each round encodes all `active` searches as one batch, until none remains.
void run_rounds(std::vector<StepSearch*> active, Round round, const EncodeContext& context) {
  for (std::vector<EncodeItem*> items; !active.empty(); items.clear()) {
    parallel_for(active.size(), context.thread_count, [&](size_t index) {
      active[index]->get_item().run_and_capture([&] { active[index]->prepare(round); });
    });
    for (const StepSearch* search : active) {
      if (!search->get_item().exception) items.push_back(&search->get_item());
    }
    run_codestream_plans(items, context);
    std::erase_if(active, [&](StepSearch* search) { return search->get_item().exception || !search->advance(round); });
  }
}

}  // namespace

void run_rate_control(std::span<EncodeItem* const> items, const EncodeContext& context) {
  std::vector<StepSearch> searches;
  std::vector<StepSearch*> active;
  searches.reserve(items.size());
  for (EncodeItem* item : items) active.push_back(&searches.emplace_back(*item));
  const EncodeItem& first = *items.front();
  if (first.plan->is_ht() || !has_fixed_step(first)) {
    const Round round = first.plan->truncates_passes && !has_fixed_step(first) ? Round::probe : Round::complete;
    run_rounds(active, round, context);
    std::erase_if(active, [&](StepSearch* search) { return !search->switch_to_truncation(round); });
  }
  run_rounds(active, Round::truncated, context);
  for (StepSearch& search : searches) search.get_item().run_and_capture([&] { search.finish(); });
}

}  // namespace subband
