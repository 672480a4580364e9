#include "decoder.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "codecs/j2k/codestream/layout.h"
#include "codecs/j2k/plan/component_selection.h"
#include "codecs/j2k/reader.h"
#include "jp2_color.h"
#include "runtime/batch_decode.h"

namespace subband::openjpeg {
namespace {

// Since 2.5.1, opj_read_header returns the color space and the profile. Before, only the decoding functions did.
constexpr bool kHeaderHasColor = OPJ_VERSION_MINOR > 5 || OPJ_VERSION_BUILD >= 1;

// This is 128 MiB.
constexpr uint64_t kMaxReadAheadSamples = uint64_t{1} << 25;

PixelView make_plane_view(void* data, Box box, uint32_t sample_bytes) {
  return {.data = static_cast<std::byte*>(data),
          .row_stride = size_t{box.x.size()} * sample_bytes,
          .pixel_stride = sample_bytes,
          .channel_stride = sample_bytes,
          .x = box.x.begin,
          .y = box.y.begin,
          .sample_bytes = sample_bytes};
}

void check_reduce(uint32_t reduce, const Info& info) {
  if (std::cmp_less_equal(reduce, info.levels)) return;
  fail(ErrorCode::invalid_argument, "the resolution factor (cp_reduce) is {}, but the image allows 0 to {}", reduce,
       info.levels);
}

}  // namespace

void OpjDecoder::setup_decoder(const opj_dparameters_t& parameters) {
  // The other flag, OPJ_DPARAMETERS_DUMP_FLAG, declares that the client reads only headers.
  if ((parameters.flags & ~uint32_t{OPJ_DPARAMETERS_IGNORE_PCLR_CMAP_CDEF_FLAG | OPJ_DPARAMETERS_DUMP_FLAG}) != 0)
    fail(ErrorCode::unsupported, "opj_dparameters_t::flags {:#x} is not supported", parameters.flags);
  if (parameters.jpwl_correct != 0) fail(ErrorCode::unsupported, "opj_dparameters_t::jpwl_correct is not supported");
  if (headers_) check_reduce(parameters.cp_reduce, *headers_->info);
  read_ahead_ = {};
  reduce_ = parameters.cp_reduce;
  layer_count_.reset();
  if (parameters.cp_layer != 0) layer_count_ = static_cast<int>(std::min<uint32_t>(parameters.cp_layer, INT32_MAX));
  ignores_color_boxes_ = (parameters.flags & OPJ_DPARAMETERS_IGNORE_PCLR_CMAP_CDEF_FLAG) != 0;
}

void OpjDecoder::set_strict_mode(bool is_strict) {
  read_ahead_ = {};
  allows_partial_ = !is_strict;
}

const j2k::MainHeader& OpjDecoder::get_main_header() const {
  if (!headers_) fail(ErrorCode::invalid_argument, "opj_read_header has not succeeded on this codec");
  return headers_->main_header;
}

ImagePtr OpjDecoder::read_header(Stream& stream) {
  if (headers_) fail(ErrorCode::invalid_argument, "opj_read_header has already been called on this codec");
  const Input input(source_.emplace(stream).get_source());
  RangeReader range_reader(input);
  j2k::FileHeaders headers(range_reader, input.size, {});
  // poppler tries each format in turn.
  if (is_jp2 == (headers.info->format == Format::j2k)) {
    fail(ErrorCode::invalid_data, "the codec is {}",
         is_jp2 ? "OPJ_CODEC_JP2, but the stream is a raw codestream" : "OPJ_CODEC_J2K, but the stream is a JP2 file");
  }
  for (const ComponentInfo& component : headers.info->components) {
    if (component.bits > 31)
      fail(ErrorCode::unsupported, "a component has {} bits; opj_image_t holds at most 31", component.bits);
  }
  check_reduce(reduce_, *headers.info);
  if (const ByteInterval box = headers.container.jp2_color_box; box.size() != 0) {
    if (box.size() > Limits().metadata_bytes) {
      fail(ErrorCode::limit_exceeded, "the color specification box has {} bytes; the limit is {}", box.size(),
           Limits().metadata_bytes);
    }
    const auto bytes = range_reader.peek(box.begin, box.size()).first(box.size());
    color_box_.assign(bytes.begin(), bytes.end());
  }
  headers_ = std::move(headers);
  report_new_warnings(headers_->container.warnings);

  ImagePtr image = create_image({}, OPJ_CLRSPC_UNSPECIFIED, false);
  requested_area_ = decode_area_ = get_image_bounds();
  reset_image(*image, decode_area_);
  if (kHeaderHasColor && is_jp2) apply_color_box(color_box_, *image);
  return image;
}

void OpjDecoder::set_decoded_resolution_factor(uint32_t reduce) {
  static_cast<void>(get_main_header());
  check_reduce(reduce, *headers_->info);
  // GDAL sets the same factor before each window.
  if (std::exchange(reduce_, reduce) != reduce) read_ahead_ = {};
}

void OpjDecoder::set_decoded_components(std::span<const uint32_t> components) {
  std::vector<bool> is_selected(get_grid().components.size());
  for (const uint32_t component : components) {
    if (component >= is_selected.size() || is_selected[component]) {
      fail(ErrorCode::invalid_argument, "comps_indices contains {}; expected distinct indices from 0 to {}", component,
           is_selected.size() - 1);
    }
    is_selected[component] = true;
  }
  read_ahead_ = {};
  selected_components_.assign(components.begin(), components.end());
}

void OpjDecoder::set_decode_area(opj_image_t& image, int32_t x0, int32_t y0, int32_t x1, int32_t y1) {
  check_component_count(image);
  const Box bounds = get_image_bounds();
  Box area = bounds;
  Box requested = bounds;
  if ((x0 | y0 | x1 | y1) != 0) {
    requested = {{static_cast<uint32_t>(x0), static_cast<uint32_t>(x1)},
                 {static_cast<uint32_t>(y0), static_cast<uint32_t>(y1)}};
    area = intersect(requested, bounds);
    const auto describe_area = [&](const char* relation) {
      return format_text("the decode area ({}, {}) to ({}, {}) {} the image, ({}, {}) to ({}, {})", x0, y0, x1, y1,
                         relation, bounds.x.begin, bounds.y.begin, bounds.x.end, bounds.y.end);
    };
    if ((x0 | y0 | x1 | y1) < 0 || area.empty())
      throw Error(ErrorCode::invalid_argument, describe_area("is negative, empty or outside"));
    if (area != requested) warning_handler.report(describe_area("is clipped to").c_str());
  }
  reset_image(image, area);
  decode_area_ = area;
  requested_area_ = requested;
  next_tile_index_ = 0;
}

Box OpjDecoder::get_sample_box(Box area, uint32_t component) const {
  return j2k::apply_reduction(j2k::subsample(area, get_grid().components[component]), static_cast<int>(reduce_));
}

opj_image_comp_t OpjDecoder::make_component_header(Box area, uint32_t component) const {
  const j2k::Component& source = get_grid().components[component];
  opj_image_comp_t header{};
  header.dx = source.subsampling_x;
  header.dy = source.subsampling_y;
  header.w = get_sample_box(area, component).x.size();
  header.h = get_sample_box(area, component).y.size();
  // Unlike the size, the origin is not reduced.
  header.x0 = j2k::subsample(area, source).x.begin;
  header.y0 = j2k::subsample(area, source).y.begin;
  header.prec = source.bits;
  header.sgnd = source.is_signed ? 1 : 0;
  header.factor = reduce_;
  return header;
}

OwnedComponent OpjDecoder::allocate_component(Box area, uint32_t index) const {
  OwnedComponent component{make_component_header(area, index), allocate_samples(get_sample_box(area, index).area())};
  component.header.resno_decoded =
      resolve_coding(get_main_header(), get_main_header(), index).style->level_count - reduce_;
  return component;
}

void OpjDecoder::reset_image(opj_image_t& image, Box area) const {
  std::vector<OwnedComponent> components(get_grid().components.size());
  for (uint32_t index = 0; index < components.size(); ++index)
    components[index].header = make_component_header(area, index);
  replace_components(image, std::move(components));
  image.x0 = area.x.begin;
  image.y0 = area.y.begin;
  image.x1 = area.x.end;
  image.y1 = area.y.end;
}

// OpenJPEG fails here too. That stops libvips 8.14, which writes a palette's channels into a buffer for one.
void OpjDecoder::check_component_count(const opj_image_t& image) const {
  if (image.numcomps <= get_grid().components.size()) return;
  fail(ErrorCode::unsupported, "the opj_image_t cannot be reused after a palette has expanded it to {} components",
       image.numcomps);
}

void OpjDecoder::report_new_warnings(std::span<const std::string> warnings) {
  for (const std::string& warning : warnings) {
    if (reported_warnings_.insert(warning).second) warning_handler.report(warning.c_str());
  }
}

std::vector<OwnedComponent> OpjDecoder::decode_components(Stream& stream, Box area) {
  const DecodePlanPtr plan = make_plan(stream, area);
  std::vector<PixelView> outputs(get_grid().components.size());
  std::vector<uint32_t> indices = selected_components_;
  if (indices.empty()) {
    indices.resize(outputs.size());
    std::iota(indices.begin(), indices.end(), 0U);
  }
  std::vector<OwnedComponent> components;
  for (const uint32_t index : indices) {
    components.push_back(allocate_component(area, index));
    outputs[index] = make_plane_view(components.back().samples.get(), get_sample_box(area, index), sizeof(OPJ_INT32));
  }
  if (plan) run_plan(*plan, outputs);
  return components;
}

std::vector<OwnedComponent> OpjDecoder::decode_with_read_ahead(Stream& stream, Box area) {
  const size_t component_count = get_grid().components.size();
  const uint64_t max_pixels = (kMaxReadAheadSamples / component_count) << (2 * std::min(reduce_, 16U));
  const Box extended_area = predictor_.extend_window(area, get_image_bounds(), max_pixels);
  if (intersect(area, read_ahead_.area) != area) {
    if (extended_area == area) return decode_components(stream, area);
    read_ahead_ = {};
    try {
      read_ahead_ = {extended_area, decode_components(stream, extended_area)};
    } catch (const std::exception&) {
      // The cause may lie outside `area`.
      return decode_components(stream, area);
    }
  }
  std::vector<OwnedComponent> components;
  for (uint32_t index = 0; index < component_count; ++index) {
    const Box source = get_sample_box(read_ahead_.area, index);
    const Box box = get_sample_box(area, index);
    OPJ_INT32* destination = components.emplace_back(allocate_component(area, index)).samples.get();
    for (size_t y = box.y.begin; y < box.y.end; ++y) {
      const size_t offset = ((y - source.y.begin) * source.x.size()) + (box.x.begin - source.x.begin);
      destination = std::copy_n(read_ahead_.components[index].samples.get() + offset, box.x.size(), destination);
    }
  }
  return components;
}

void OpjDecoder::decode(Stream& stream, opj_image_t& image) {
  check_component_count(image);
  decode_image(stream, image, requested_area_);
}

void OpjDecoder::decode_image(Stream& stream, opj_image_t& image, Box requested_area) {
  const Box area = get_bounds(image);
  if (area.empty() || intersect(area, get_image_bounds()) != area) {
    fail(ErrorCode::invalid_argument, "the opj_image_t bounds ({}, {}) to ({}, {}) are not inside the image", image.x0,
         image.y0, image.x1, image.y1);
  }
  // The previous samples are freed first, so that the new ones can reuse their memory.
  reset_image(image, area);
  std::vector<OwnedComponent> components = get_grid().get_tile_count() == 1 && selected_components_.empty()
                                               ? decode_with_read_ahead(stream, area)
                                               : decode_components(stream, area);
  if (is_jp2 && !ignores_color_boxes_ && selected_components_.empty()) {
    apply_color_box(color_box_, image);
    components = map_channels(*headers_, std::move(components));
  }
  // libvips 8.14 ignores the image offset and the subsampling of component 0, and reads as many samples as it
  // requested.
  const j2k::Component& first = get_grid().components.front();
  if (requested_area.x.begin < area.x.begin || requested_area.y.begin < area.y.begin ||
      first.subsampling_x * first.subsampling_y != 1) {
    const auto count_samples = [&](Range Box::* axis) {
      return (uint64_t{std::min((requested_area.*axis).size(), (get_image_bounds().*axis).size())} >> reduce_) + 1;
    };
    for (OwnedComponent& component : components)
      pad_samples(component, count_samples(&Box::x) * count_samples(&Box::y));
  }
  replace_components(image, std::move(components));
}

void OpjDecoder::get_decoded_tile(Stream& stream, opj_image_t& image, uint32_t tile_index) {
  if (tile_index >= get_grid().get_tile_count())
    fail(ErrorCode::invalid_argument, "tile_index is {}; expected 0 to {}", tile_index,
         get_grid().get_tile_count() - 1);
  const j2k::ReferenceGrid& grid = get_grid();
  Box tile = grid.get_tile_bounds(tile_index);
  reset_image(image, tile);
  if (tile.x.begin == grid.x.image.begin) tile.x.begin = grid.x.tile_origin;
  if (tile.y.begin == grid.y.image.begin) tile.y.begin = grid.y.tile_origin;
  decode_image(stream, image, tile);
}

std::optional<OpjDecoder::TileHeader> OpjDecoder::read_tile_header() const {
  const j2k::ReferenceGrid& grid = get_grid();
  if (!selected_components_.empty())
    fail(ErrorCode::unsupported, "opj_read_tile_header is not supported after opj_set_decoded_components");
  for (uint32_t index = next_tile_index_; index < grid.get_tile_count(); ++index) {
    const Box bounds = grid.get_tile_bounds(index);
    if (intersect(bounds, decode_area_).empty()) continue;
    double byte_count = 0;
    for (uint32_t component = 0; component < grid.components.size(); ++component) {
      byte_count += static_cast<double>(get_sample_box(bounds, component).area()) *
                    get_packed_sample_bytes(grid.components[component].bits);
    }
    if (byte_count > UINT32_MAX)
      fail(ErrorCode::limit_exceeded, "tile {} has {:.0f} bytes; the limit is {}", index, byte_count, UINT32_MAX);
    return TileHeader{index, bounds, static_cast<uint32_t>(byte_count), static_cast<uint32_t>(grid.components.size())};
  }
  return std::nullopt;
}

void OpjDecoder::decode_tile_data(Stream& stream, uint32_t tile_index, std::span<uint8_t> destination) {
  const auto tile = read_tile_header();
  if (!tile || tile->index != tile_index)
    fail(ErrorCode::invalid_argument, "tile {} is not the one that opj_read_tile_header returned", tile_index);
  if (destination.size() < tile->byte_count) {
    fail(ErrorCode::invalid_argument, "the data size is {}, but tile {} has {} bytes", destination.size(), tile_index,
         tile->byte_count);
  }
  std::vector<PixelView> outputs;
  uint8_t* data = destination.data();
  for (uint32_t component = 0; component < tile->component_count; ++component) {
    const Box box = get_sample_box(tile->bounds, component);
    outputs.push_back(make_plane_view(data, box, get_packed_sample_bytes(get_grid().components[component].bits)));
    data += box.area() * outputs.back().sample_bytes;
  }
  if (const DecodePlanPtr plan = make_plan(stream, tile->bounds)) run_plan(*plan, outputs);
  next_tile_index_ = tile_index + 1;
}

DecodePlanPtr OpjDecoder::make_plan(Stream& stream, Box area) {
  if (j2k::apply_reduction(area, static_cast<int>(reduce_)).empty()) return nullptr;
  source_->attach_stream(stream);
  if (!reader_) reader_ = j2k::open_reader(source_->get_source(), {});
  const Box bounds = get_image_bounds();
  Request request{
      .region = Rect{area.x.begin - bounds.x.begin, area.y.begin - bounds.y.begin, area.x.size(), area.y.size()},
      .reduce = static_cast<int>(reduce_),
      .layers = layer_count_,
      .partial = allows_partial_};
  DecodePlanPtr plan;
  try {
    plan = reader_->make_plan(request, OutputKind::components, nullptr);
  } catch (const Error& error) {
    // As in OpenJPEG, strict mode decodes the complete tiles of a truncated stream.
    if (error.code() != ErrorCode::truncated || !has_complete_tiles(area)) throw;
    request.partial = true;
    plan = reader_->make_plan(request, OutputKind::components, nullptr);
    plan->allows_corrupt_data = allows_partial_;
  }
  if (!selected_components_.empty())
    j2k::select_components(static_cast<j2k::J2kDecodePlan&>(*plan), selected_components_);
  return plan;
}

bool OpjDecoder::has_complete_tiles(Box area) {
  if (!tile_part_index_) {
    const Input input(source_->get_source());
    RangeReader range_reader(input);
    tile_part_index_ = j2k::scan_tile_parts(range_reader, get_main_header());
  }
  const j2k::ReferenceGrid& grid = get_grid();
  for (uint32_t y = grid.y.get_tile_index(area.y.begin); y <= grid.y.get_tile_index(area.y.end - 1); ++y) {
    for (uint32_t x = grid.x.get_tile_index(area.x.begin); x <= grid.x.get_tile_index(area.x.end - 1); ++x) {
      const auto parts = tile_part_index_->get_tile_parts((y * grid.x.tile_count) + x);
      // A tile-part that reaches the end of the stream may be truncated.
      if (!std::ranges::contains(parts, parts.size(), &j2k::TilePart::part_count) ||
          parts.back().bytes.end == get_main_header().tile_parts.end) {
        return false;
      }
    }
  }
  return true;
}

void OpjDecoder::run_plan(const DecodePlan& plan, std::span<const PixelView> outputs) {
  DecodeTask task(plan, outputs.data());
  plan.codec->decode_on_cpu(std::array{&task}, thread_count);
  std::vector<std::string> warnings;
  if (const auto error = get_task_error(task, warnings)) throw Error(*error);
  report_new_warnings(warnings);
}

}  // namespace subband::openjpeg
