#include "jp2_color.h"

#include <algorithm>
#include <utility>

#include "base/byte_reader.h"
#include "base/fail.h"

namespace subband::openjpeg {
namespace {

// The offset of EnumCS or of the ICC profile in a color specification box.
constexpr size_t kColorPayloadOffset = 3;
constexpr uint32_t kEnumeratedCieLab = 14;

OPJ_COLOR_SPACE to_opj_color_space(uint32_t enumerated) {
  switch (enumerated) {
    case 12: return OPJ_CLRSPC_CMYK;
    case 16: return OPJ_CLRSPC_SRGB;
    case 17: return OPJ_CLRSPC_GRAY;
    case 18: return OPJ_CLRSPC_SYCC;
    case 24: return OPJ_CLRSPC_EYCC;
    default: return OPJ_CLRSPC_UNKNOWN;
  }
}

// OpenJPEG passes CIELab as a profile of length 0 with nine words: EnumCS, a tag that selects the default parameters,
// the range and offset of each axis, and the illuminant.
MallocPtr<uint32_t> make_lab_words(std::span<const uint8_t> parameters) {
  constexpr size_t kParameterCount = 7;
  constexpr uint32_t kDefaultsTag = 0x44454600;
  constexpr uint32_t kIlluminantD50 = 0x00443530;
  auto words = allocate_zeroed<uint32_t>(2 + kParameterCount);
  words[0] = kEnumeratedCieLab;
  if (parameters.size() == 4 * kParameterCount) {
    for (size_t index = 0; index < kParameterCount; ++index)
      words[2 + index] = load_big_endian<uint32_t>(&parameters[4 * index]);
  } else {
    words[1] = kDefaultsTag;
    words[1 + kParameterCount] = kIlluminantD50;
  }
  return words;
}

void apply_palette(const j2k::Palette& palette, size_t column, std::span<OPJ_INT32> samples) {
  if (palette.columns[column].bits > 32) {
    fail(ErrorCode::unsupported, "palette column {} has {} bits; opj_image_t holds at most 32", column,
         palette.columns[column].bits);
  }
  const int64_t* const entries = &palette.values[column * palette.entry_count];
  for (OPJ_INT32& sample : samples)
    sample = static_cast<OPJ_INT32>(entries[std::clamp(sample, 0, palette.entry_count - 1)]);
}

}  // namespace

void apply_color_box(std::span<const uint8_t> box, opj_image_t& image) {
  image.color_space = OPJ_CLRSPC_UNKNOWN;
  if (box.empty()) return;
  const auto payload = box.subspan(kColorPayloadOffset);
  if (box.front() == 1) {
    const auto enumerated = load_big_endian<uint32_t>(payload.data());
    image.color_space = to_opj_color_space(enumerated);
    if (enumerated == kEnumeratedCieLab && image.icc_profile_buf == nullptr)
      image.icc_profile_buf = reinterpret_cast<OPJ_BYTE*>(make_lab_words(payload.subspan(4)).release());
  } else if (image.icc_profile_buf == nullptr) {
    image.icc_profile_buf = allocate_zeroed<OPJ_BYTE>(payload.size()).release();
    image.icc_profile_len = static_cast<uint32_t>(payload.size());
    std::ranges::copy(payload, image.icc_profile_buf);
  }
}

std::vector<OwnedComponent> map_channels(const j2k::FileHeaders& headers, std::vector<OwnedComponent> components) {
  const j2k::Container& container = headers.container;
  if (container.mapping.empty()) return components;
  std::vector<size_t> use_counts(components.size());
  for (const j2k::ChannelSource& source : container.mapping) ++use_counts[source.component];
  std::vector<OwnedComponent> channels;
  for (const j2k::ChannelSource& source : container.mapping) {
    const ChannelInfo& channel_info = headers.info->channel_info[channels.size()];
    OwnedComponent& component = components[source.component];
    const size_t sample_count = component.get_sample_count();
    auto& [header, samples] = channels.emplace_back(component.header);
    if (--use_counts[source.component] == 0) {
      samples = std::move(component.samples);
    } else {
      samples = allocate_samples(sample_count);
      std::copy_n(component.samples.get(), sample_count, samples.get());
    }
    if (source.palette_column) apply_palette(container.palette, *source.palette_column, {samples.get(), sample_count});
    header.prec = channel_info.bits;
    header.sgnd = channel_info.is_signed ? 1 : 0;
    // The enumerators equal the channel types of the channel definition box.
    header.alpha = std::to_underlying(channel_info.alpha);
  }
  return channels;
}

}  // namespace subband::openjpeg
