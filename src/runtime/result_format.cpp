#include "runtime/result_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "base/assert.h"
#include "base/fail.h"
#include "base/icc.h"
#include "core/request.h"
#include "pixels/resample_filter.h"

namespace subband {
namespace {

bool is_identity_rescale(const Rescale& rescale) {
  return !rescale.table && rescale.slope == 1 && rescale.intercept == 0;
}

// Returns the table that `srgb` needs, or null if it changes nothing.
std::shared_ptr<const pixels::SrgbTable> find_srgb_table(const DecodePlan& plan) {
  const Output& output = plan.outputs.front();
  if (!plan.processing.srgb || plan.info->icc.empty() || output.channels < 3) return nullptr;
  // A profile that names no color space is corrupt, which `get_srgb_table` reports.
  const ColorSpace profile_space = get_profile_color_space(plan.info->icc);
  if (profile_space != ColorSpace::rgb && profile_space != ColorSpace::unknown) return nullptr;
  if (plan.color == ColorSpace::ycbcr)
    fail(ErrorCode::invalid_argument, "srgb converts RGB, but color is stored and the samples are YCbCr");
  if (plan.color != ColorSpace::rgb && plan.color != ColorSpace::unknown) return nullptr;
  const std::vector<ChannelInfo>& channels = plan.info->channel_info;
  if (is_float(output.type) || !can_convert_ycbcr(channels)) {
    fail(ErrorCode::unsupported,
         "srgb needs unsigned integers with one depth of at most 16 bits, but the samples are {} of {}, {} and {} bits",
         to_string(output.type), channels.at(0).bits, channels.at(1).bits, channels.at(2).bits);
  }
  auto table = pixels::get_srgb_table(plan.info, channels[0].bits);
  return table->words.empty() ? nullptr : table;
}

class ResultFormatBuilder {
 public:
  ResultFormatBuilder(const DecodePlan& plan, const BatchOptions& options)
      : plan_(plan), options_(options), decoded_(plan.outputs.front()), window_(plan.processing.window) {}

  ResultFormat build(const Limits& limits) && {
    const Processing& processing = plan_.processing;
    ProcessStage stage;
    stage.resample = processing.resample;
    stage.srgb_table = find_srgb_table(plan_);
    resolve_type();
    resolve_size(limits);
    if (processing.rescale || window_) {
      rescale_ = processing.rescale.value_or(Rescale{});
      stage.job.value_map = pixels::make_value_map(*rescale_, window_, stage.value_tables);
      const bool is_identity = !window_ && is_identity_rescale(*rescale_);
      if (!is_identity && stage.srgb_table)
        fail(ErrorCode::invalid_argument, "srgb converts stored colors, so it cannot follow a rescale or a window");
      if (is_identity && (stage.srgb_table || format_.output.type == SampleType::int32)) rescale_.reset();
    }
    const bool is_fused = !is_resized_ && !stage.srgb_table &&
                          (!rescale_ || (stage.job.value_map.is_linear() && is_float(format_.output.type)));
    if (is_fused) {
      format_.output.box = decoded_.box;
      if (!dtype_) return std::move(format_);
    }
    for (size_t channel = 0; channel < decoded_.channels; ++channel) {
      ChannelConversion conversion = make_conversion(channel);
      conversion.source_type = is_fused ? decoded_.type : SampleType::float32;
      if (is_fused) conversion.linear_map = stage.job.value_map.linear_map;
      format_.conversions.push_back(conversion);
    }
    if (is_fused) return std::move(format_);
    format_.stage = std::make_unique<ProcessStage>(std::move(stage));
    describe_job(*format_.stage);
    return std::move(format_);
  }

 private:
  void resolve_type() {
    dtype_ = options_.dtype;
    if (!dtype_ && (plan_.processing.rescale || window_))
      dtype_ = options_.out ? options_.out->type : SampleType::float32;
    format_.output = {{}, decoded_.channels, dtype_.value_or(decoded_.type)};
    if (!plan_.processing.rescale && !window_) return;
    const SampleType type = format_.output.type;
    if (type == SampleType::int32 ? !window_ : is_float(type) && type != SampleType::float64) return;
    fail(ErrorCode::invalid_argument, "{} needs a result of type {}float16, bfloat16 or float32, not {}",
         window_ ? "window" : "rescale", window_ ? "" : "int32, ", to_string(type));
  }

  void resolve_size(const Limits& limits) {
    constexpr int64_t kMaxSide = 1 << 24;
    const Size decoded_size{decoded_.box.x.size(), decoded_.box.y.size()};
    const Size size = plan_.processing.size.value_or(decoded_size);
    if (plan_.processing.size &&
        (std::min(size.width, size.height) < 1 || std::max(size.width, size.height) > kMaxSide)) {
      fail(ErrorCode::invalid_argument, "size is ({}, {}), but each side must be 1 to {}", size.width, size.height,
           kMaxSide);
    }
    is_resized_ = size != decoded_size;
    format_.output.box = {{0, static_cast<uint32_t>(size.width)}, {0, static_cast<uint32_t>(size.height)}};
    if (const double bytes = compute_output_bytes(format_.output);
        is_resized_ && !options_.out && bytes > static_cast<double>(limits.output_bytes)) {
      fail(ErrorCode::limit_exceeded, "size ({}, {}) would take {:.0f} bytes, and the limit `output_bytes` is {}",
           size.width, size.height, bytes, limits.output_bytes);
    }
    // The kernels' strips and weights grow with the longest row or column, which matters for an extremely thin image.
    constexpr uint64_t kBytesPerPosition = 64;
    constexpr uint64_t kAlwaysAllowedBytes = 1 << 30;
    const int64_t position_count =
        std::max({std::max(size.width, decoded_size.width) * decoded_.channels, size.height, decoded_size.height});
    if (is_resized_ && kBytesPerPosition * position_count > std::max(limits.output_bytes, kAlwaysAllowedBytes)) {
      fail(ErrorCode::limit_exceeded,
           "resizing {} x {} pixels to {} x {} would take {} bytes of scratch memory, and the limit `output_bytes` is "
           "{}",
           decoded_size.width, decoded_size.height, size.width, size.height, kBytesPerPosition * position_count,
           limits.output_bytes);
    }
  }

  [[nodiscard]] std::pair<float, float> get_stored_range(size_t channel) const {
    return get_sample_range(decoded_.type, plan_.info->channel_info.at(channel));
  }

  [[nodiscard]] ChannelConversion make_conversion(size_t channel) const {
    const SampleType type = format_.output.type;
    if (!dtype_) return {.destination_type = is_float(type) ? type : SampleType::int32};
    if (!rescale_) {
      // Only `rescale` has set the type if the options lack it, and then they have no `mean` or `std` either.
      const BatchOptions type_options{.out = {}, .stream = {}, .dtype = dtype_};
      return make_channel_conversion(options_.dtype ? options_ : type_options, decoded_.type,
                                     plan_.info->channel_info.at(channel), channel, decoded_.channels);
    }
    const auto range =
        window_ ? std::pair(0.0F, 1.0F) : pixels::get_rescaled_range(*rescale_, get_stored_range(channel));
    if (is_float(type))
      return add_normalization({.destination_type = type}, options_, range, channel, decoded_.channels);
    // The arithmetic is in float, which has all integers up to this magnitude.
    constexpr float kMaxExactInteger = 1 << 24;
    const auto is_exact = [](double value) { return value == std::rint(value) && std::abs(value) <= kMaxExactInteger; };
    const auto [min_sample, max_sample] = get_stored_range(channel);
    if (!rescale_->table &&
        (is_float(decoded_.type) ||
         !std::ranges::all_of(std::initializer_list<double>{rescale_->slope, rescale_->intercept, min_sample,
                                                            max_sample, range.first, range.second},
                              is_exact))) {
      fail(ErrorCode::invalid_argument,
           "`dtype` int32 needs integer results of at most 24 bits, but the {} samples have the rescale slope {} and "
           "intercept {}: use float32",
           to_string(decoded_.type), rescale_->slope, rescale_->intercept);
    }
    return {};
  }

  // Returns the range to which filtered values are clamped.
  [[nodiscard]] std::pair<float, float> get_bounds(size_t channel, const ProcessStage& stage) const {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    if (stage.job.arithmetic == pixels::Arithmetic::fixed_point) return {0, 255};
    if (window_) return {0, 1};
    if (rescale_ || is_float(decoded_.type)) return {-kInfinity, kInfinity};
    // A tiled image's background may exceed the bit depth, so it is kept unless the filter can overshoot.
    const bool can_overshoot = is_resized_ && stage.resample >= Resample::bicubic;
    if (size_of(decoded_.type) == 2 && !can_overshoot && !stage.srgb_table)
      return get_sample_range(decoded_.type, {16, decoded_.type == SampleType::int16});
    auto [lower, upper] = get_stored_range(channel);
    // Above 24 bits, the largest sample has been rounded up to a power of two, which its type may not hold.
    if (upper > 1 << 24 && !is_float(format_.output.type)) upper = std::nextafter(upper, 0.0F);
    return {lower, upper};
  }

  void describe_job(ProcessStage& stage) const {
    pixels::ProcessJob& job = stage.job;
    job.source_width = decoded_.box.x.size();
    job.source_height = decoded_.box.y.size();
    job.channel_count = decoded_.channels;
    job.source_sample_bytes = static_cast<uint32_t>(size_of(decoded_.type));
    job.source_type = decoded_.type;
    job.width = format_.output.box.x.size();
    job.height = format_.output.box.y.size();
    job.result_type = format_.output.type;
    job.is_nearest = !is_resized_ || stage.resample == Resample::nearest;
    if (stage.srgb_table) job.srgb = stage.srgb_table->get_transform();
    const bool keeps_bits = !rescale_ && !stage.srgb_table &&
                            (!dtype_ || (dtype_ == SampleType::int32 && job.source_sample_bytes >= sizeof(int32_t)));
    if (decoded_.type == SampleType::uint8 && !rescale_) {
      job.arithmetic = pixels::Arithmetic::fixed_point;
      job.premultiplies_alpha = !job.is_nearest && (job.channel_count == 2 || job.channel_count == 4) &&
                                plan_.info->channel_info.at(job.channel_count - 1).alpha == Alpha::straight;
    } else {
      job.arithmetic = job.is_nearest && keeps_bits ? pixels::Arithmetic::copy : pixels::Arithmetic::floating_point;
    }
    // The CPU's vertical pass needs no transposition, so it reduces the image first where the order is free.
    job.is_vertical_first =
        job.arithmetic == pixels::Arithmetic::fixed_point
            ? pixels::is_vertical_pass_first({job.source_width, job.source_height}, {job.width, job.height})
            : job.height < job.source_height;
    job.rounds_values = !rescale_ && !is_float(decoded_.type);
    for (size_t channel = 0; channel < job.channel_count; ++channel) {
      const auto [lower, upper] = get_bounds(channel, stage);
      stage.bounds.insert(stage.bounds.end(), {std::bit_cast<int32_t>(lower), std::bit_cast<int32_t>(upper)});
    }
    job.bounds = pixels::WordTable(stage.bounds);
  }

  const DecodePlan& plan_;
  const BatchOptions& options_;
  const Output& decoded_;
  const std::optional<Window>& window_;
  // It is set if samples are mapped to values, also by a window alone.
  std::optional<Rescale> rescale_;
  // The result's type, unless that is the stored one.
  std::optional<SampleType> dtype_;
  bool is_resized_ = false;
  ResultFormat format_;
};

}  // namespace

ResultFormat make_result_format(const DecodePlan& plan, const BatchOptions& options, const Limits& limits,
                                OutputKind kind, size_t output_index) {
  ResultFormat format{plan.outputs[output_index], {}, nullptr};
  if (!options.dtype && plan.processing.empty()) return format;
  if (kind == OutputKind::image) {
    SUBBAND_ASSERT(plan.outputs.size() == 1);
    return ResultFormatBuilder(plan, options).build(limits);
  }
  const ComponentInfo& component = plan.info->components.at(output_index);
  format.conversions = {make_channel_conversion(options, format.output.type, {component.bits, component.is_signed},
                                                output_index, plan.outputs.size())};
  format.output.type = format.conversions.front().destination_type;
  return format;
}

CostEstimate estimate_result_cost(const ResultFormat& format) {
  CostEstimate cost;
  cost.sample_bytes = format.output.get_byte_count();
  if (!format.stage) return cost;
  // These are nanoseconds for each sample of the source and the result, measured with AVX2.
  const pixels::ProcessJob& job = format.stage->job;
  const double filter_time = (job.arithmetic == pixels::Arithmetic::fixed_point ? 0.1 : 0.3) *
                             pixels::get_filter_radius(job.is_nearest ? Resample::nearest : format.stage->resample);
  const double result_pixels = static_cast<double>(job.width) * job.height;
  cost.cpu_time =
      filter_time * ((static_cast<double>(job.source_width) * job.source_height) + result_pixels) * job.channel_count;
  if (job.srgb.is_enabled()) cost.cpu_time += 2 * result_pixels;
  return cost;
}

}  // namespace subband
