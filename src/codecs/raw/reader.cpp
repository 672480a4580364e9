// Plans a request, and reads the rows that it needs.
#include "codecs/raw/reader.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/fail.h"
#include "base/input.h"
#include "base/interrupt.h"
#include "base/text.h"
#include "codecs/raw/input_filters.h"
#include "codecs/raw/plan.h"
#include "core/request.h"

namespace subband::raw {
namespace {

// A gap of this size between two rows costs less to read than another request.
constexpr uint64_t kMaxReadGapBytes = 16 << 10;

// Loads the rows of one request into its plan.
class PlaneLoader {
 public:
  PlaneLoader(const ResolvedLayout& layout, const Input& input, const Limits& limits, RawDecodePlan& plan)
      : layout_(layout), input_(input), limits_(limits), plan_(plan) {}

  void load_planes(bool allows_truncation, std::span<uint8_t> buffer) const {
    RowLayout rows = layout_.rows.crop(plan_.get_box(), layout_.get_pixel_bits());
    RowLayout last_rows = rows;
    last_rows.offset += (layout_.plane_count - 1) * layout_.plane_stride_bits;
    try {
      check_source_size(input_.size, last_rows.get_end_byte());
    } catch (const Error& error) {
      if (!allows_truncation) throw;
      plan_.warnings.push_back(format_text("{}; the missing samples are 0", error.what()));
    }
    plan_.owners.push_back(input_.bytes.owner);
    for (uint32_t plane = 0; plane < layout_.plane_count; ++plane, rows.offset += layout_.plane_stride_bits) {
      const bool is_in_place = !input_.reader && rows.get_end_byte() <= input_.size;
      plan_.planes.push_back(is_in_place ? SourcePlane{input_.bytes.data.data(), rows} : copy_plane(rows, buffer));
      if (layout_.coding.bits_stored == 64 && !layout_.info->channel_info.front().is_signed)
        check_int64_range(plan_.planes.back());
    }
  }

 private:
  // Takes the memory from the start of `buffer` if that is large enough.
  SourcePlane copy_plane(const RowLayout& rows, std::span<uint8_t>& buffer) const {
    const RowLayout copy = input_.reader ? get_read_layout(layout_, rows, limits_) : rows.compact(0);
    uint8_t* data = buffer.data();
    if (const uint64_t size = copy.get_end_byte(); size <= buffer.size()) {
      buffer = buffer.subspan(size);
    } else {
      const auto memory = std::make_shared_for_overwrite<uint8_t[]>(size);
      plan_.owners.push_back(memory);
      data = memory.get();
    }
    uint8_t* cursor = data;
    for_each_run(rows, copy, [&](uint64_t offset, uint64_t byte_count) {
      Interrupt::check();
      read_or_zero(offset, {std::exchange(cursor, cursor + byte_count), byte_count});
    });
    if (rows.get_end_byte() > input_.size) clear_incomplete_sample(rows, copy, data);
    return {data, copy};
  }

  // Unsigned 64-bit samples are decoded as int64.
  void check_int64_range(const SourcePlane& plane) const {
    for (uint32_t row = 0; row < plane.rows.row_count; ++row) {
      const uint8_t* const samples = plane.data + (plane.rows.get_row_offset(row) / 8);
      for (uint64_t index = layout_.coding.is_msb_first ? 0 : 7; index < plane.rows.row_size / 8; index += 8) {
        if (samples[index] >= 0x80)
          fail(ErrorCode::unsupported, "an unsigned 64-bit sample exceeds 2^63 - 1, the maximum of int64");
      }
    }
  }

  void read_or_zero(uint64_t offset, std::span<uint8_t> destination) const {
    const uint64_t count = offset < input_.size ? std::min<uint64_t>(destination.size(), input_.size - offset) : 0;
    std::ranges::fill(destination.subspan(count), 0);
    if (count == 0) return;
    if (input_.reader) return input_.reader->read(offset, destination.first(count));
    std::ranges::copy(input_.bytes.data.subspan(offset, count), destination.begin());
  }

  // If the source ends within a sample, the bits before the end would give that sample a wrong value.
  void clear_incomplete_sample(const RowLayout& rows, const RowLayout& copy, uint8_t* buffer) const {
    if (8 * input_.size <= rows.offset) return;
    const uint64_t available_bits = (8 * input_.size) - rows.offset;
    const uint64_t bits_in_row = available_bits % rows.stride;
    if (bits_in_row >= rows.row_size) return;
    const uint64_t end = copy.get_row_offset(static_cast<uint32_t>(available_bits / rows.stride)) + bits_in_row;
    for (uint64_t bit = end - (bits_in_row % layout_.coding.bits_allocated); bit < end; ++bit)
      buffer[bit / 8] &= ~(layout_.coding.is_msb_first ? 0x80U >> (bit % 8) : 1U << (bit % 8));
  }

  const ResolvedLayout& layout_;
  const Input& input_;
  const Limits& limits_;
  RawDecodePlan& plan_;
};

class RawReader final : public ImageReader {
 public:
  RawReader(const Source& bytes, const RawLayout& layout, const Limits& limits)
      : layout_(resolve_layout(layout, limits)), input_(bytes), limits_(limits) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return layout_.info; }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    return make_raw_plan(layout_, input_, request, kind, limits_, {}, std::move(recycled));
  }

 private:
  ResolvedLayout layout_;
  Input input_;
  Limits limits_;
};

}  // namespace

void check_source_size(uint64_t size, uint64_t required_size) {
  if (size >= required_size) return;
  fail(ErrorCode::truncated, "the uncompressed data is truncated at byte {}: the request needs {} bytes", size,
       required_size);
}

RowLayout get_read_layout(const ResolvedLayout& layout, const RowLayout& rows, const Limits& limits) {
  const RowLayout copy = rows.compact(kMaxReadGapBytes);
  // With its gaps, a narrow region could need thousands of times the memory of its output.
  return copy.get_end_byte() > limits.output_bytes / layout.plane_count ? rows.compact(0) : copy;
}

DecodePlanPtr make_raw_plan(const ResolvedLayout& layout, const Input& input, const Request& request, OutputKind kind,
                            const Limits& limits, std::span<uint8_t> buffer, DecodePlanPtr recycled) {
  const Info& info = *layout.info;
  const Box box = compute_requested_box(info, request);
  const Output image{box, static_cast<uint32_t>(info.channels), info.type};
  check_output_bytes(compute_output_bytes(image), limits);

  auto plan = reuse_plan<RawDecodePlan>(std::move(recycled));
  plan->info = layout.info;
  plan->rect = {box.x.begin, box.y.begin, box.x.size(), box.y.size()};
  plan->allows_corrupt_data = request.partial;
  plan->coding = layout.coding;
  plan->channels_per_plane = layout.channels_per_plane;
  plan->is_bgr = layout.is_bgr;
  if (kind == OutputKind::image) {
    const OutputColor color = resolve_output_color(info, request.color);
    plan->color = color.space;
    plan->ycbcr_bits = color.ycbcr_bits;
    plan->outputs.push_back(image);
  } else {
    plan->outputs.assign(image.channels, {box, 1, image.type});
  }
  const Input normalized = normalize_input(input, layout);
  PlaneLoader(layout, normalized, limits, *plan).load_planes(request.partial, buffer);

  const uint64_t sample_count = box.area() * image.channels;
  plan->cost.coded_bytes = sample_count * layout.coding.bits_allocated / 8;
  // These nanoseconds are measured on one AMD EPYC core: whole words and single bits are bound by memory, and other
  // widths are scalar.
  plan->cost.cpu_time = layout.coding.has_vector_kernel() || layout.coding.bits_allocated == 1
                            ? 0.15 * static_cast<double>(image.get_byte_count())
                            : 3.0 * static_cast<double>(sample_count);
  return plan;
}

std::unique_ptr<ImageReader> make_image_reader(const Source& bytes, const RawLayout& layout, const Limits& limits) {
  return std::make_unique<RawReader>(bytes, layout, limits);
}

}  // namespace subband::raw
