#include "c/conversions.h"

#include <cstddef>
#include <cstring>
#include <optional>
#include <span>

namespace subband::c {
namespace {

// The size of `T` in the first release. A struct that gains fields needs a specialization with its original size. New
// fields go at the end and must leave no padding, because a caller's padding bytes need not be 0.
template <class T>
constexpr size_t kInitialSize = sizeof(T);
template <>
constexpr size_t kInitialSize<subband_item> = offsetof(subband_item, rescale);
template <>
constexpr size_t kInitialSize<subband_transcode_options> = offsetof(subband_transcode_options, coder);

// Reads element `index` of an array that was compiled with any version of subband.h. Fields that it lacks become 0.
template <class T>
T read_struct(const T* array, const char* name, size_t index = 0) {
  T value{};
  if (array == nullptr) return value;
  const size_t size = array->size;
  if (size < kInitialSize<T> || size > 4096)
    fail(ErrorCode::invalid_argument, "the `size` of a {0} is {1}: set it to sizeof({0})", name, size);
  const std::span bytes(reinterpret_cast<const char*>(array) + (index * size), size);
  const size_t known_size = std::min(size, sizeof value);
  std::memcpy(&value, bytes.data(), known_size);
  if (std::ranges::any_of(bytes.subspan(known_size), std::identity()))
    fail(ErrorCode::unsupported, "a {} sets a field that subband {} does not have", name, subband_version());
  return value;
}

template <class Enum>
std::optional<Enum> from_abi_value(int32_t abi_value, const char* field) {
  if (abi_value == 0) return std::nullopt;
  const auto values = get_abi_values(Enum{});
  if (abi_value < 0 || abi_value > std::ssize(values))
    fail(ErrorCode::invalid_argument, "`{}` is {}, but must be 0 to {}", field, abi_value, values.size());
  return values[abi_value - 1];
}

template <class T>
std::optional<T> make_optional_if_nonzero(T value) {
  return value == T{} ? std::nullopt : std::optional(value);
}

template <class T>
std::span<const T> make_checked_span(const void* data, size_t count, const char* field) {
  if (count == 0) return {};
  return {&require_non_null(static_cast<const T*>(data), field), count};
}

template <class T>
std::vector<T> make_checked_vector(const void* data, size_t count, const char* field) {
  const auto values = make_checked_span<T>(data, count, field);
  return {values.begin(), values.end()};
}

class CallbackReader final : public Reader {
 public:
  explicit CallbackReader(const subband_item& item) : item_(item) {}
  [[nodiscard]] uint64_t size() const override { return item_.length; }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    int code = 0;
    try {
      code = item_.read(item_.context, offset, destination.data(), destination.size());
    } catch (...) {
      fail(ErrorCode::io, "`read` threw an exception for the {} bytes at byte {}", destination.size(), offset);
    }
    if (code != 0)
      fail(ErrorCode::io, "`read` returned {} for the {} bytes at byte {}", code, destination.size(), offset);
  }

 private:
  subband_item item_;
};

Source make_source(const subband_item& item) {
  if ((item.data != nullptr) + (item.path != nullptr) + (item.read != nullptr) > 1)
    fail(ErrorCode::invalid_argument, "an item has more than one of `data`, `path` and `read`");
  if (item.path != nullptr) return std::filesystem::path(item.path);
  if (item.read != nullptr) return std::make_shared<CallbackReader>(item);
  // `data` may be null if `length` is 0. The empty source then fails only its own item.
  return Bytes{make_checked_span<uint8_t>(item.data, item.length, "data"), {}};
}

std::shared_ptr<const LookupTable> convert_lookup_table(const subband_lookup_table* table) {
  if (table == nullptr) return nullptr;
  return std::make_shared<const LookupTable>(
      LookupTable{table->first_input, make_checked_vector<uint16_t>(table->entries, table->entry_count, "entries"),
                  make_optional_if_nonzero(table->bits).value_or(16)});
}

Processing convert_processing(const subband_item& item) {
  Processing processing{.size = make_optional_if_nonzero(Size{item.result_width, item.result_height}),
                        .resample = from_abi_value<Resample>(item.resample, "resample").value_or(Resample::bilinear),
                        .srgb = item.srgb != 0};
  if (item.rescale != nullptr) {
    const auto rescale = read_struct(item.rescale, "subband_rescale");
    processing.rescale = {make_optional_if_nonzero(rescale.slope).value_or(1), rescale.intercept,
                          convert_lookup_table(rescale.table)};
  }
  if (item.window != nullptr) {
    const auto window = read_struct(item.window, "subband_window");
    processing.window = {window.center, window.width,
                         from_abi_value<WindowFunction>(window.function, "function").value_or(WindowFunction::linear),
                         window.is_inverted != 0, convert_lookup_table(window.table)};
  }
  return processing;
}

}  // namespace

DecoderOptions convert_decoder_options(const subband_options* input) {
  const auto options = read_struct(input, "subband_options");
  return {.device = {from_abi_value<Device::Kind>(options.device, "device").value_or(Device::Kind::cpu),
                     options.device_index},
          .backend = from_abi_value<Backend>(options.backend, "backend").value_or(Backend::automatic),
          .threads = options.threads,
          .scratch_bytes = options.scratch_bytes,
          .limits = {.output_bytes = make_optional_if_nonzero(options.output_bytes).value_or(Limits().output_bytes)}};
}

BatchOptions convert_batch_options(const subband_decode_options* input, Device device) {
  const auto options = read_struct(input, "subband_decode_options");
  BatchOptions batch;
  batch.layout = from_abi_value<Layout>(options.layout, "layout").value_or(Layout::nhwc);
  batch.stream = make_optional_if_nonzero(options.stream);
  batch.dtype = from_abi_value<SampleType>(options.dtype, "dtype");
  batch.mean = make_checked_vector<float>(options.mean, options.mean_count, "mean");
  batch.std = make_checked_vector<float>(options.std, options.std_count, "std");
  if (const subband_tensor* out = options.out) {
    const auto kind = from_abi_value<Device::Kind>(out->device, "device");
    batch.out = {
        .data = out->data,
        .shape = std::to_array(out->shape),
        .type = from_abi_value<SampleType>(out->type, "type").value_or(batch.dtype.value_or(SampleType::uint8)),
        .layout = from_abi_value<Layout>(out->layout, "layout").value_or(batch.layout),
        .device = kind ? Device{*kind, out->device_index} : device,
        .owner = {}};
  }
  return batch;
}

EncodeOptions convert_encode_options(const subband_encode_options* input) {
  const auto options = read_struct(input, "subband_encode_options");
  EncodeOptions result;
  result.format = from_abi_value<Format>(options.format, "format");
  result.coder = from_abi_value<Coder>(options.coder, "coder");
  result.quality = make_optional_if_nonzero(options.quality);
  result.bpp = make_optional_if_nonzero(options.bpp);
  result.layers = make_optional_if_nonzero(options.layers).value_or(1);
  if (options.resolutions < 0 || options.resolutions > 33)
    fail(ErrorCode::invalid_argument, "`resolutions` is {}, but must be 1 to 33", options.resolutions);
  if (options.resolutions != 0) result.levels = options.resolutions - 1;
  result.tile = make_optional_if_nonzero(Size{options.tile_width, options.tile_height});
  result.tlm = make_optional_if_nonzero(options.tlm != 0);
  result.plt = make_optional_if_nonzero(options.plt != 0);
  result.stream = make_optional_if_nonzero(options.stream);
  return result;
}

TranscodeOptions convert_transcode_options(const subband_transcode_options* input) {
  const auto options = read_struct(input, "subband_transcode_options");
  if (options.reserved != 0) fail(ErrorCode::invalid_argument, "`reserved` is {}, but must be 0", options.reserved);
  return {.format = from_abi_value<Format>(options.format, "format").value_or(Format::jph),
          .quality = make_optional_if_nonzero(options.quality),
          .container_has_color = options.container_has_color != 0,
          .verify = options.verify != 0,
          .limits = {},
          .coder = from_abi_value<Coder>(options.coder, "coder"),
          .bits = make_optional_if_nonzero(options.bits)};
}

std::vector<Item> convert_items(const subband_item* input, size_t count) {
  std::vector<Item> items;
  for (size_t index = 0; index < count; ++index) {
    const auto item = read_struct(&require_non_null(input, "items"), "subband_item", index);
    items.push_back({make_source(item),
                     {.region = make_optional_if_nonzero(Rect{item.x, item.y, item.width, item.height}),
                      .reduce = item.reduce,
                      .layers = make_optional_if_nonzero(item.layers),
                      .color = from_abi_value<Color>(item.color, "color").value_or(Color::automatic),
                      .partial = item.partial != 0,
                      .tables = {make_checked_span<uint8_t>(item.tables, item.tables_length, "tables"), {}},
                      .processing = convert_processing(item)}});
  }
  return items;
}

std::vector<Picture> convert_pictures(const subband_picture* input, size_t count, Device device) {
  // The encoder rejects the sizes for which this product overflows.
  const auto multiply_wrapping = [](int64_t a, int64_t b) {
    return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
  };
  std::vector<Picture> pictures;
  for (size_t index = 0; index < count; ++index) {
    const auto c_picture = read_struct(&require_non_null(input, "pictures"), "subband_picture", index);
    Tensor typed;
    typed.type = from_abi_value<SampleType>(c_picture.type, "type").value_or(SampleType::uint8);
    Samples samples = Samples::of(typed);
    samples.data = c_picture.data;
    samples.width = c_picture.width;
    samples.height = c_picture.height;
    samples.channels = make_optional_if_nonzero(c_picture.channels).value_or(1);
    samples.bits = c_picture.bits;
    samples.channel_stride = make_optional_if_nonzero(c_picture.channel_stride).value_or(samples.sample_bytes);
    if (c_picture.channel_stride != 0 && c_picture.pixel_stride == 0) {
      fail(ErrorCode::invalid_argument, "pictures[{}].channel_stride is {}, which requires a nonzero `pixel_stride`",
           index, c_picture.channel_stride);
    }
    if (c_picture.pixel_stride < 0 && c_picture.row_stride == 0) {
      fail(ErrorCode::invalid_argument, "pictures[{}].pixel_stride is {}, which requires a nonzero `row_stride`", index,
           c_picture.pixel_stride);
    }
    samples.pixel_stride = make_optional_if_nonzero(c_picture.pixel_stride)
                               .value_or(multiply_wrapping(samples.sample_bytes, samples.channels));
    samples.row_stride =
        make_optional_if_nonzero(c_picture.row_stride).value_or(multiply_wrapping(samples.pixel_stride, samples.width));
    Picture& picture = pictures.emplace_back();
    picture.planes = {samples};
    picture.device = device;
    picture.color = from_abi_value<ColorSpace>(c_picture.color_space, "color_space").value_or(ColorSpace::unknown);
    picture.alpha = from_abi_value<Alpha>(c_picture.alpha, "alpha").value_or(Alpha::none);
    picture.icc = make_checked_vector<uint8_t>(c_picture.icc, c_picture.icc_length, "icc");
  }
  return pictures;
}

}  // namespace subband::c
