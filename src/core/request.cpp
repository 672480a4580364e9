#include "core/request.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"

namespace subband {

Box compute_requested_box(const Info& info, const Request& request) {
  if (request.reduce < 0 || request.reduce > info.levels) {
    fail(ErrorCode::invalid_argument, "reduce is {}, but the image allows 0 to {}", request.reduce, info.levels);
  }
  if (request.layers && *request.layers < 1) {
    fail(ErrorCode::invalid_argument, "layers is {}, but must be at least 1", *request.layers);
  }
  const Rect rect = request.region.value_or(Rect{0, 0, info.width, info.height});
  const auto compute_axis_range = [&](int64_t begin, int64_t size, int64_t origin, int64_t image_size) {
    if (begin < 0 || size <= 0 || begin > image_size || size > image_size - begin) {
      fail(ErrorCode::invalid_argument,
           "the region ({}, {}, {}, {}) is empty or not inside the image of {} x {} pixels", rect.x, rect.y, rect.width,
           rect.height, info.width, info.height);
    }
    const auto reduce_coordinate = [&](int64_t coordinate) {
      return static_cast<uint32_t>(ceil_div(coordinate, int64_t{1} << request.reduce));
    };
    return Range{reduce_coordinate(origin + begin), reduce_coordinate(origin + begin + size)};
  };
  const Box pixels{compute_axis_range(rect.x, rect.width, info.origin_x, info.width),
                   compute_axis_range(rect.y, rect.height, info.origin_y, info.height)};
  if (pixels.empty()) {
    fail(ErrorCode::invalid_argument, "region ({}, {}, {}, {}) is empty at reduce={}", rect.x, rect.y, rect.width,
         rect.height, request.reduce);
  }
  return pixels;
}

bool can_convert_ycbcr(std::span<const ChannelInfo> channels) {
  return channels.size() >= 3 && std::ranges::all_of(channels.first(3), [&](const ChannelInfo& channel) {
           return !channel.is_signed && channel.bits == channels[0].bits && channel.bits <= 16;
         });
}

OutputColor resolve_output_color(const Info& info, Color requested_color) {
  const bool keeps_stored_color =
      requested_color == Color::stored || (requested_color == Color::automatic && info.color != ColorSpace::ycbcr);
  // A batch often uses one `color` for all items, so it is ignored for gray images.
  if (keeps_stored_color || info.channels < 3) return {info.color, 0};
  if (requested_color == Color::rgb) return {ColorSpace::rgb, 0};
  if (!can_convert_ycbcr(info.channel_info)) {
    fail(ErrorCode::unsupported,
         "YCbCr that is signed, of mixed depths or over 16 bits is not converted to RGB, and the depths are {}, {} and "
         "{}: set color to stored",
         info.channel_info.at(0).bits, info.channel_info.at(1).bits, info.channel_info.at(2).bits);
  }
  return {ColorSpace::rgb, static_cast<uint8_t>(info.channel_info[0].bits)};
}

void check_image_size(uint32_t width, uint32_t height, double samples_per_pixel, uint64_t tiles, const Limits& limits) {
  const double samples = samples_per_pixel * width * height;
  if (samples > static_cast<double>(limits.samples)) {
    fail(ErrorCode::limit_exceeded, "the image has {:.0f} samples ({} x {} pixels), and the limit `samples` is {}",
         samples, width, height, limits.samples);
  }
  if (tiles > limits.tiles) {
    fail(ErrorCode::limit_exceeded, "the image has {} tiles, and the limit `tiles` is {}", tiles, limits.tiles);
  }
}

DecodePlanPtr attach_processing(DecodePlanPtr plan, const Request& request, OutputKind kind) {
  if (kind == OutputKind::components && !request.processing.empty())
    fail(ErrorCode::invalid_argument, "size, srgb, rescale and window apply to images, not to planes");
  // A plan has a size of its own if its codec cannot apply all of `request.reduce`.
  const Processing reduction = std::exchange(plan->processing, request.processing);
  if (reduction.size && !request.processing.size) {
    plan->processing.size = reduction.size;
    plan->processing.resample = reduction.resample;
  }
  return plan;
}

double compute_output_bytes(const Output& output) {
  return static_cast<double>(output.box.area()) * output.channels * static_cast<double>(size_of(output.type));
}

void check_output_bytes(double bytes, const Limits& limits) {
  if (bytes <= static_cast<double>(limits.output_bytes)) return;
  fail(ErrorCode::limit_exceeded,
       "the result would take {:.0f} bytes, and the limit `output_bytes` is {}: set region or reduce", bytes,
       limits.output_bytes);
}

}  // namespace subband
