#include "tile_map.h"

#include <nanobind/stl/optional.h>

#include <cstring>
#include <memory>
#include <utility>

#include "buffer_view.h"
#include "embedded_stream.h"
#include "options.h"
#include "python_reader.h"
#include "sources.h"

namespace subband::python {
namespace {

static_assert(sizeof(Tile) == 40 && sizeof(ByteRange) == 16 && sizeof(Rect) == 32);

// Copies the bytes of a C-contiguous buffer.
template <class Record>
std::vector<Record> to_records(nb::handle array) {
  const BufferView view(array);
  std::vector<Record> records(view.get_bytes().size() / sizeof(Record));
  if (!records.empty())
    std::memcpy(static_cast<void*>(records.data()), view.get_bytes().data(), records.size() * sizeof(Record));
  return records;
}

Bytes to_owned_bytes(nb::handle buffer) {
  const auto copy = std::make_shared<const std::vector<uint8_t>>(to_records<uint8_t>(buffer));
  return {*copy, copy};
}

template <class Integer>
Integer get_integer_field(nb::handle record, const char* name) {
  return to_integer<Integer>(nb::getattr(record, name), name);
}

template <class Integer>
std::optional<Integer> get_optional_field(nb::handle record, const char* name) {
  return nb::getattr(record, name).is_none() ? std::nullopt : std::optional(get_integer_field<Integer>(record, name));
}

bool get_flag_field(nb::handle record, const char* name) {
  return static_cast<bool>(nb::bool_(nb::getattr(record, name)));
}

std::endian get_byte_order_field(nb::handle record) {
  return get_flag_field(record, "is_big_endian") ? std::endian::big : std::endian::little;
}

// Calls the `decompressor` of a `Coding`.
class PythonDecompressor final : public Decompressor {
 public:
  explicit PythonDecompressor(nb::handle coding) : coding_(coding) {}

  [[nodiscard]] size_t decompress(std::span<const uint8_t> stream, const RawLayout& layout,
                                  std::span<uint8_t> destination) const override {
    std::optional<Error> failure;
    size_t size = 0;
    {
      const AcquiredGil acquired;
      const nb::object decompressor = coding_.attr("decompressor");
      try {
        const nb::tuple arguments =
            nb::make_tuple(make_view(stream, PyBUF_READ), make_view(destination, PyBUF_WRITE),
                           nb::make_tuple(layout.height, layout.width, layout.channels), coding_.attr("raw"));
        size =
            to_integer<size_t>(call_method(decompressor, "decompress", "O", arguments.ptr()), "the decompressed size");
      } catch (const nb::python_error& error) {
        failure = to_decompression_error(error, decompressor);
      }
    }
    Interrupt::check();
    if (failure) throw Error(*failure);
    return size;
  }

 private:
  static nb::object make_view(std::span<const uint8_t> bytes, int flags) {
    // A memoryview needs an address even if it is empty.
    const char* const data = bytes.empty() ? "" : reinterpret_cast<const char*>(bytes.data());
    PyObject* const view = PyMemoryView_FromMemory(const_cast<char*>(data), std::ssize(bytes), flags);
    if (view == nullptr) throw nb::python_error();
    return nb::steal(view);
  }

  static Error to_decompression_error(const nb::python_error& error, nb::handle decompressor) {
    // This raises KeyboardInterrupt again after the library call returns.
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    if (is_subband_error(error.value())) return to_library_error(error.value());
    return {error.matches(PyExc_MemoryError) ? ErrorCode::out_of_memory : ErrorCode::invalid_data,
            format_text("cannot decompress its {} data: {}", nb::str(decompressor.attr("name")).c_str(),
                        nb::repr(error.value()).c_str())};
  }

  nb::handle coding_;
};

RawLayout to_raw_layout(nb::handle raw) {
  return {.sample_format = to_choice<SampleFormat>(nb::getattr(raw, "sample_format"), "sample_format",
                                                   {{"u", SampleFormat::unsigned_integer},
                                                    {"i", SampleFormat::signed_integer},
                                                    {"f", SampleFormat::floating_point}}),
          .bits_allocated = get_integer_field<int>(raw, "bits_allocated"),
          .bits_stored = get_optional_field<int>(raw, "bits_stored"),
          .high_bit = get_optional_field<int>(raw, "high_bit"),
          .byte_order = get_byte_order_field(raw),
          .bit_order = get_flag_field(raw, "is_lsb_first") ? BitOrder::lsb_first : BitOrder::msb_first,
          .is_planar = get_flag_field(raw, "is_planar"),
          .offset_bits = get_integer_field<uint64_t>(raw, "offset_bits"),
          .row_stride_bits = get_optional_field<uint64_t>(raw, "row_stride_bits"),
          .plane_stride_bits = get_optional_field<uint64_t>(raw, "plane_stride_bits"),
          .color = to_choice<ColorSpace>(nb::getattr(raw, "color"), "color",
                                         {{"unknown", ColorSpace::unknown},
                                          {"gray", ColorSpace::gray},
                                          {"rgb", ColorSpace::rgb},
                                          {"ycbcr", ColorSpace::ycbcr},
                                          {"cmyk", ColorSpace::cmyk},
                                          {"lab", ColorSpace::lab}}),
          .chroma_block_width = get_integer_field<int>(raw, "chroma_block_width"),
          .chroma_block_height = get_integer_field<int>(raw, "chroma_block_height"),
          .has_swapped_bytes = get_flag_field(raw, "has_swapped_bytes"),
          .is_bgr = get_flag_field(raw, "is_bgr")};
}

TileCoding to_tile_coding(nb::handle coding) {
  const nb::handle none = nb::none();
  const Request request = to_request(nb::make_tuple(none, none, 0, none, coding[0], false, coding[1]));
  const nb::object declared = coding.attr("container_color");
  const nb::object mask = coding.attr("mask");
  const nb::object raw = coding.attr("raw");
  return {.color = request.color,
          .tables = request.tables,
          .container_color = declared.is_none() ? std::nullopt : std::optional(to_container_color(declared)),
          .mask = mask.is_none() ? std::nullopt : std::optional(to_records<Rect>(mask)),
          .size_tolerance = get_integer_field<int>(coding, "size_tolerance"),
          .is_derived = get_flag_field(coding, "is_derived"),
          .raw = raw.is_none() ? std::nullopt : std::optional(to_raw_layout(raw)),
          .decompressor =
              nb::getattr(coding, "decompressor").is_none() ? nullptr : std::make_shared<PythonDecompressor>(coding),
          .prefix = to_owned_bytes(nb::getattr(coding, "prefix")),
          .suffix = to_owned_bytes(nb::getattr(coding, "suffix")),
          .has_item_headers = get_flag_field(coding, "has_item_headers")};
}

TileLevel to_tile_level(nb::handle level) {
  TileLevel result{.width = to_integer<int32_t>(nb::getattr(level, "width"), "the width"),
                   .height = to_integer<int32_t>(nb::getattr(level, "height"), "the height"),
                   .tiles = to_records<Tile>(nb::getattr(level, "tiles")),
                   .ranges = to_records<ByteRange>(nb::getattr(level, "ranges")),
                   .downsample = nb::cast<double>(level.attr("downsample")),
                   .is_grid = get_flag_field(level, "is_grid"),
                   .base_level = get_integer_field<int>(level, "base_level"),
                   .reduce = get_integer_field<int>(level, "reduce")};
  if (!result.ranges.empty()) return result;
  for (const nb::handle stored : nb::getattr(level, "stored_ranges")) {
    result.stored_ranges.push_back({get_integer_field<uint64_t>(stored, "offsets_position"),
                                    get_integer_field<uint64_t>(stored, "sizes_position"),
                                    get_integer_field<int>(stored, "offset_bytes"),
                                    get_integer_field<int>(stored, "size_bytes"), get_byte_order_field(stored)});
  }
  return result;
}

}  // namespace

TileMap to_tile_map(nb::handle tile_map) {
  TileMap map{.sources = {},
              .codings = {},
              .levels = {},
              .frames = to_integer<uint32_t>(nb::getattr(tile_map, "frames"), "the number of frames"),
              .channels = to_integer<uint32_t>(nb::getattr(tile_map, "channels"), "the number of channels"),
              .planar = get_flag_field(tile_map, "planar"),
              .type = to_sample_type(nb::object(tile_map.attr("dtype").attr("name")), "the image's type"),
              .bits = to_integer<int>(nb::getattr(tile_map, "bits"), "the bit depth"),
              .has_container_positions = get_flag_field(tile_map, "has_container_positions"),
              .icc = to_records<uint8_t>(nb::getattr(tile_map, "icc")),
              .cache_bytes = get_optional_field<size_t>(tile_map, "cache_bytes")};
  if (const nb::object background = tile_map.attr("background"); nb::isinstance<nb::tuple>(background)) {
    for (const nb::handle value : background) map.channel_backgrounds.push_back(nb::cast<double>(value));
  } else {
    map.background = nb::cast<double>(background);
  }
  for (const nb::handle coding : nb::getattr(tile_map, "codings")) map.codings.push_back(to_tile_coding(coding));
  for (const nb::handle level : nb::getattr(tile_map, "levels")) map.levels.push_back(to_tile_level(level));
  return map;
}

}  // namespace subband::python
