#include "inputs.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <set>
#include <string>

#include "kernels/jxr_writer.h"
#include "parser/stream_writer.h"
#include "subband/error.h"

namespace subband::fuzz {

int64_t DataProvider::draw_in_range(int64_t min_value, int64_t max_value) {
  const uint64_t count = max_value - min_value + 1;
  const size_t bytes = (std::bit_width(count - 1) + 7) / 8;
  uint64_t value = 0;
  if (bytes > script_.size()) return min_value + static_cast<int64_t>(random_() % count);
  for (const uint8_t byte : script_.first(bytes)) value = (value << 8) | byte;
  script_ = script_.subspan(bytes);
  return min_value + static_cast<int64_t>(value % count);
}

int64_t DataProvider::draw_log_uniform(int64_t max_value) {
  return draw_in_range(1,
                       std::min(max_value, int64_t{2} << draw_below(std::bit_width(static_cast<uint64_t>(max_value)))));
}

uint64_t compute_hash(ByteSpan data) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(data.data()), data.size()});
}

void mutate(ByteVector& file, DataProvider& provider) {
  for (int64_t remaining = provider.draw_log_uniform(4); remaining > 0 && !file.empty(); --remaining) {
    const int64_t size = std::ssize(file);
    // Favor the first 200 bytes, which hold the headers.
    const int64_t offset =
        provider.draw_in_range(0, (provider.draw_one_in(3) ? std::min<int64_t>(size, 200) : size) - 1);
    const auto run = std::span(file).subspan(offset, provider.draw_log_uniform(std::min<int64_t>(size - offset, 256)));
    const auto draw_byte = [&] { return static_cast<uint8_t>(provider.draw_below(256)); };
    switch (provider.draw_below(16)) {
      case 0: file.resize(offset); break;
      case 1: file.erase(file.begin() + offset, file.begin() + offset + std::ssize(run)); break;
      case 2: file.insert(file.begin() + offset, run.size(), draw_byte()); break;
      case 3: std::memmove(run.data(), &file[provider.draw_in_range(0, size - std::ssize(run))], run.size()); break;
      case 4: std::ranges::generate(run, draw_byte); break;
      case 5:
      case 6: std::ranges::fill(run, provider.draw_from<uint8_t>({0, 0x7F, 0x80, 0xFF})); break;
      case 7:
      case 8: run[0] += provider.draw_in_range(-4, 4); break;
      case 9:
      case 10: run[0] = draw_byte(); break;
      default: run[0] ^= 1 << provider.draw_below(8);
    }
  }
}

Request draw_request(const Info& info, DataProvider& provider) {
  Request request;
  if (provider.draw_one_in(3) || info.width > 4096 || info.height > 4096) {
    Rect& rect = request.region.emplace();
    const auto draw_axis = [&](int64_t size, int64_t& begin, int64_t& length) {
      length = provider.draw_one_in(2) ? provider.draw_log_uniform(size)
                                       : provider.draw_in_range(1, std::min<int64_t>(size, 100));
      begin = provider.draw_one_in(4) ? provider.draw_from<int64_t>({0, size - length})
                                      : provider.draw_in_range(0, size - length);
    };
    draw_axis(info.width, rect.x, rect.width);
    draw_axis(info.height, rect.y, rect.height);
  }
  if (provider.draw_one_in(3)) request.reduce = provider.draw_in_range(0, info.levels);
  if (provider.draw_one_in(4)) request.layers = provider.draw_log_uniform(info.layers + 1);
  if (provider.draw_one_in(4)) request.color = provider.draw_from({Color::stored, Color::ycbcr, Color::rgb});
  request.partial = provider.draw_one_in(2);
  return request;
}

BatchOptions draw_batch_options(DataProvider& provider) {
  BatchOptions options;
  if (provider.draw_one_in(4)) options.layout = Layout::nchw;
  if (provider.draw_one_in(5))
    options.dtype =
        provider.draw_from({SampleType::int32, SampleType::float16, SampleType::bfloat16, SampleType::float32});
  if (options.dtype && options.dtype != SampleType::int32 && provider.draw_one_in(2)) {
    options.mean = {99.9F};
    options.std = {provider.draw_from({58.4F, 1e9F})};
  }
  return options;
}

EncodeInput::EncodeInput(DataProvider& provider, int64_t max_side) {
  draw_options(provider);
  const Size size{provider.draw_log_uniform(max_side), provider.draw_log_uniform(max_side)};
  for (int planes = provider.draw_from({1, 1, 1, 2, 3}); planes > 0; --planes) {
    Samples plane;
    const bool is_subsampled = !picture.planes.empty() && provider.draw_one_in(2);
    const auto draw_axis = [&](int64_t origin, int64_t pixels, int& step) {
      step = is_subsampled ? provider.draw_in_range(1, 4) : 1;
      return ((origin + pixels + step - 1) / step) - ((origin + step - 1) / step);
    };
    plane.width = draw_axis(options.origin_x, size.width, plane.subsampling_x);
    plane.height = draw_axis(options.origin_y, size.height, plane.subsampling_y);
    plane.channels = provider.draw_from({1, 3, 1, 3, 2, 4, 5});
    plane.sample_bytes = provider.draw_from({1, 1, 2, 2, 4, 8});
    plane.is_signed = provider.draw_one_in(4);
    plane.bits = std::min(32, 8 * plane.sample_bytes);
    if (provider.draw_one_in(2)) plane.bits = provider.draw_in_range(1, plane.bits);
    add_plane(plane, provider);
  }
  if (provider.draw_one_in(6)) {
    const Size region{provider.draw_in_range(1, size.width), provider.draw_in_range(1, size.height)};
    options.region_of_interest = {provider.draw_in_range(0, size.width - region.width),
                                  provider.draw_in_range(0, size.height - region.height), region.width, region.height};
  }
  if (provider.draw_one_in(3))
    options.tile = {provider.draw_in_range(1 + (size.width / 4), size.width + 8),
                    provider.draw_in_range(1 + (size.height / 4), size.height + 8)};
  if (provider.draw_one_in(6)) picture.color = static_cast<ColorSpace>(provider.draw_below(6));
  if (provider.draw_one_in(6)) picture.alpha = provider.draw_from({Alpha::straight, Alpha::premultiplied});
  if (provider.draw_one_in(8)) {
    picture.capture_resolution = picture.display_resolution = {std::ldexp(1.3, provider.draw_in_range(-30, 60)), 72};
    picture.xml = {{"", "<a/>"}};
    picture.uuids = {{{}, {1, 2, 3}}};
  }
}

void EncodeInput::draw_options(DataProvider& provider) {
  const auto draw_fraction = [&](int max_exponent) {
    return std::exp2(-max_exponent * static_cast<double>(provider.draw_below(256)) / 255);
  };
  options.coder = provider.draw_from({Coder::ht, Coder::classic});
  if (provider.draw_one_in(2)) options.format = Format::j2k;
  switch (provider.draw_below(6)) {
    case 3: options.quality = provider.draw_in_range(1, 100); break;
    case 4: options.step = draw_fraction(34); break;
    case 5: options.bpp = 64 * draw_fraction(8); break;
    default: break;
  }
  if (provider.draw_one_in(4)) options.layers = provider.draw_log_uniform(20);
  if (options.layers == 3) options.layer_bpp = {0.1, 0.2};
  options.levels = provider.draw_one_in(16) ? provider.draw_in_range(0, 32) : provider.draw_in_range(0, 5);
  const int64_t width_log2 = provider.draw_in_range(2, 10);
  if (provider.draw_one_in(2)) options.block = {1 << width_log2, 1 << provider.draw_in_range(2, 12 - width_log2)};
  if (provider.draw_one_in(4)) options.precincts.resize(provider.draw_in_range(1, 3));
  for (Size& size : options.precincts) size = {2 << provider.draw_below(7), 2 << provider.draw_below(7)};
  for (int64_t* origin : {&options.origin_x, &options.origin_y})
    *origin = provider.draw_one_in(3) ? provider.draw_log_uniform(UINT32_MAX) : 0;
  options.progression = static_cast<ProgressionOrder>(provider.draw_below(5));
  if (provider.draw_one_in(3)) options.tile_parts = static_cast<TileParts>(provider.draw_below(4));
  if (provider.draw_one_in(8)) options.color_transform = false;
  for (auto* marker : {&options.tlm, &options.plt}) *marker = provider.draw_one_in(4);
  for (bool* marker : {&options.sop, &options.eph}) *marker = provider.draw_one_in(4);
}

// Patterns of extreme values drive the MCT and DWT coefficients to their bounds.
void EncodeInput::add_plane(Samples plane, DataProvider& provider) {
  const int64_t pixels = plane.width * plane.height;
  const bool is_planar = provider.draw_one_in(3);
  plane.pixel_stride = plane.sample_bytes * (is_planar ? 1 : plane.channels);
  plane.channel_stride = plane.sample_bytes * (is_planar ? pixels : 1);
  plane.row_stride = plane.width * plane.pixel_stride;
  uint8_t* first = memory_.emplace_back(pixels * plane.channels * plane.sample_bytes).data();
  for (const auto& [size, stride] : {std::pair(plane.height, &plane.row_stride),
                                     {plane.width, &plane.pixel_stride},
                                     {plane.channels, &plane.channel_stride}}) {
    if (pixels == 0 || !provider.draw_one_in(6)) continue;
    first += (size - 1) * *stride;
    *stride = -*stride;
  }
  plane.data = first;
  const int64_t max_value = (int64_t{1} << plane.bits) - 1;
  const size_t pattern = provider.draw_below(5);
  const int64_t noise = provider.draw_log_uniform(max_value);
  for (int64_t channel = 0; channel < plane.channels; ++channel) {
    std::vector<int64_t>& values = components.emplace_back();
    const uint64_t column_bits = provider.draw_below(1 << 16);
    const uint64_t row_bits = provider.draw_below(1 << 16);
    std::minstd_rand random(column_bits + row_bits);
    for (int64_t i = 0; i < pixels; ++i) {
      const int64_t x = i % plane.width;
      const int64_t y = i / plane.width;
      int64_t value = max_value * static_cast<int64_t>(((column_bits >> (x % 16)) ^ (row_bits >> (y % 16))) & 1);
      if (pattern == 1) value = max_value * (random() % noise == 0 ? 1 : 0);
      if (pattern == 2) value = noise;
      if (pattern > 2)
        value = std::min(max_value, (max_value * (x + y) / (plane.width + plane.height)) + int64_t(random() % noise));
      values.push_back(value -= plane.is_signed ? (max_value + 1) / 2 : 0);
      std::memcpy(first + (y * plane.row_stride) + (x * plane.pixel_stride) + (channel * plane.channel_stride), &value,
                  plane.sample_bytes);
    }
  }
  // The samples may then exceed `bits`, which the encoder must reject.
  if (provider.draw_one_in(32)) plane.bits = provider.draw_in_range(1, plane.bits);
  picture.planes.push_back(plane);
}

void write_seeds(const std::filesystem::path& directory) {
  constexpr size_t kMaxSeedBytes = 6000;
  test::JxrWriter jxr_writer(1);
  const Encoder encoder({.backend = Backend::cpu});
  for (uint32_t seed = 0; seed < 150; ++seed) {
    const auto add_seed = [&](const std::string& name, ByteSpan data) {
      if (data.size() <= kMaxSeedBytes) write_file(directory / (name + std::to_string(seed)), data);
    };
    add_seed("j2k/written-", test::write_stream(test::make_random_spec(seed)).bytes);
    add_seed("jxr/written-", jxr_writer.make_stream(1 + (seed % 2), 1));
    DataProvider choices(seed);
    ByteVector script(100);
    for (uint8_t& byte : script) byte = choices.draw_below(256);
    add_seed("scripts/", script);
    const EncodeInput encoding(choices, 80);
    const EncodedBatch batch = encoder.encode_batch({&encoding.picture, 1}, encoding.options);
    if (batch.errors.empty()) add_seed("j2k/encoded-", batch.outputs[0].data);
  }
}

std::vector<ByteVector> read_files(const std::filesystem::path& directory) {
  std::vector<ByteVector> files;
  for (const auto& path : std::set<std::filesystem::path>(std::filesystem::directory_iterator(directory), {})) {
    ByteVector& file = files.emplace_back(std::filesystem::file_size(path));
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(file.data()), std::ssize(file));
  }
  return files;
}

void write_file(const std::filesystem::path& path, ByteSpan data) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(data.data()), std::ssize(data));
}

}  // namespace subband::fuzz
