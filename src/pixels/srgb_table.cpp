// Sampling a transform on a grid of our own would differ from lcms2 by many levels near the edge of the gamut, where
// the transform is not smooth. So this file takes the curves and the matrix or 3-D table that lcms2 itself evaluates
// for 8-bit pixels, which it exports as a device link profile.
#include "pixels/srgb_table.h"

#include <lcms2.h>
#include <lcms2_plugin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <list>
#include <map>
#include <mutex>
#include <new>
#include <optional>

#include "base/fail.h"
#include "base/fork.h"

namespace subband::pixels {
namespace {

using IccProfile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;
using IccTransform = std::unique_ptr<void, decltype(&cmsDeleteTransform)>;

// Whether the transform changes no sample by more than one level. A matrix's error peaks at the corners of the grid,
// and the gray ramp covers the curves.
bool is_identity_transform(cmsHTRANSFORM transform) {
  constexpr int kGridStep = 15;
  std::vector<uint8_t> samples;
  const auto add_color = [&](int red, int green, int blue) {
    for (const int sample : {red, green, blue}) samples.push_back(static_cast<uint8_t>(sample));
  };
  for (int level = 0; level < 256; ++level) add_color(level, level, level);
  for (int red = 0; red < 256; red += kGridStep) {
    for (int green = 0; green < 256; green += kGridStep) {
      for (int blue = 0; blue < 256; blue += kGridStep) add_color(red, green, blue);
    }
  }
  std::vector<uint8_t> converted(samples.size());
  cmsDoTransform(transform, samples.data(), converted.data(), static_cast<cmsUInt32Number>(samples.size() / 3));
  return std::ranges::equal(samples, converted, [](int a, int b) { return std::abs(a - b) <= 1; });
}

// The stages of a transform, as a profile of some version can store them.
class DeviceLink {
 public:
  DeviceLink(cmsHTRANSFORM transform, double version)
      : profile_(cmsTransform2DeviceLink(transform, version, 0), cmsCloseProfile) {
    const auto* const pipeline =
        profile_ ? static_cast<const cmsPipeline*>(cmsReadTag(profile_.get(), cmsSigAToB0Tag)) : nullptr;
    if (pipeline == nullptr) return;
    for (const cmsStage* stage = cmsPipelineGetPtrToFirstStage(pipeline); stage != nullptr; stage = cmsStageNext(stage))
      stages_.push_back(stage);
  }

  [[nodiscard]] bool has_stages(std::initializer_list<cmsStageSignature> types) const {
    return std::ranges::equal(stages_, types, {}, cmsStageType);
  }

  template <class Data>
  [[nodiscard]] const Data& get_stage_data(size_t index) const {
    return *static_cast<const Data*>(cmsStageData(stages_[index]));
  }

  // Returns a value from 0 to 1.
  [[nodiscard]] float evaluate_curve(size_t stage_index, size_t channel, float input) const {
    const float value =
        cmsEvalToneCurveFloat(get_stage_data<_cmsStageToneCurvesData>(stage_index).TheCurves[channel], input);
    return value > 0 ? std::min(value, 1.0F) : 0;
  }

 private:
  IccProfile profile_;
  std::vector<const cmsStage*> stages_;
};

// Returns a table with the link's first curves, multiplied by `scale`.
SrgbTable make_curve_table(const DeviceLink& link, int bits, float scale) {
  // A filter may overshoot the bit depth within the range of uint8.
  const uint32_t curve_size = 1U << std::max(bits, 8);
  SrgbTable table;
  table.transform.curve_size = curve_size;
  table.transform.max_sample = static_cast<float>((1 << bits) - 1);
  for (size_t channel = 0; channel < 3; ++channel) {
    for (uint32_t sample = 0; sample < curve_size; ++sample) {
      const float input = std::min(static_cast<float>(sample) / table.transform.max_sample, 1.0F);
      table.words.push_back(std::bit_cast<int32_t>(link.evaluate_curve(0, channel, input) * scale));
    }
  }
  return table;
}

std::optional<SrgbTable> make_matrix_table(cmsHTRANSFORM transform, int bits) {
  const DeviceLink link(transform, 4.3);
  if (link.has_stages({cmsSigCurveSetElemType})) return make_curve_table(link, bits, 1);
  // The last curves are sRGB's transfer function, which the kernels compute.
  if (!link.has_stages({cmsSigCurveSetElemType, cmsSigMatrixElemType, cmsSigCurveSetElemType})) return std::nullopt;
  SrgbTable table = make_curve_table(link, bits, 1);
  const auto& matrix = link.get_stage_data<_cmsStageMatrixData>(1);
  table.transform.has_matrix = true;
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < 3; ++column)
      table.transform.matrix[row][column] = static_cast<float>(matrix.Double[(3 * row) + column]);
    if (matrix.Offset != nullptr) table.transform.matrix[row][3] = static_cast<float>(matrix.Offset[row]);
  }
  return table;
}

std::optional<SrgbTable> make_grid_table(cmsHTRANSFORM transform, int bits) {
  // Version 4 cannot store curves and a table without further curves, so lcms2 would resample them.
  const DeviceLink link(transform, 2.1);
  const bool has_output_curves = link.has_stages({cmsSigCurveSetElemType, cmsSigCLutElemType, cmsSigCurveSetElemType});
  if (!has_output_curves && !link.has_stages({cmsSigCurveSetElemType, cmsSigCLutElemType})) return std::nullopt;
  const auto& grid = link.get_stage_data<_cmsStageCLutData>(1);
  const uint32_t grid_size = grid.Params->nSamples[0];
  if (grid.HasFloatValues != 0 || grid_size < 2 || grid.nEntries != 3 * grid_size * grid_size * grid_size)
    return std::nullopt;
  SrgbTable table = make_curve_table(link, bits, static_cast<float>(grid_size - 1));
  table.transform.grid_size = grid_size;
  for (size_t index = 0; index < grid.nEntries; index += 3) {
    int32_t node = 0;
    for (size_t channel = 0; channel < 3; ++channel) {
      float value = static_cast<float>(grid.Tab.T[index + channel]) / 65535;
      if (has_output_curves) value = link.evaluate_curve(2, channel, value);
      node |= static_cast<int32_t>(std::lround(value * ((1 << SrgbTransform::kNodeBits) - 1)))
              << (SrgbTransform::kNodeBits * channel);
    }
    table.words.push_back(node);
  }
  return table;
}

// Images of one scanner have equal profiles, which can take megabytes. So each Info is compared with the recent
// profiles only once, and is then found by its address.
class SrgbTableCache {
 public:
  std::shared_ptr<const SrgbTable> get_table(const std::shared_ptr<const Info>& info, int bits) {
    const std::lock_guard lock(mutex_);
    const std::pair key(info.get(), bits);
    if (const auto found = images_.find(key); found != images_.end() && !found->second.info.expired())
      return found->second.table;
    std::shared_ptr<const SrgbTable> table = get_profile_table(info->icc, bits);
    if (images_.size() >= pruning_size_) {
      std::erase_if(images_, [](const auto& entry) { return entry.second.info.expired(); });
      pruning_size_ = (2 * images_.size()) + kMaxProfileCount;
    }
    images_[key] = {info, table};
    return table;
  }

 private:
  static constexpr size_t kMaxProfileCount = 32;
  static constexpr size_t kMaxProfileBytes = 64 << 20;

  struct ProfileEntry {
    std::vector<uint8_t> profile;
    int bits;
    std::shared_ptr<const SrgbTable> table;
  };

  struct ImageEntry {
    std::weak_ptr<const Info> info;
    std::shared_ptr<const SrgbTable> table;
  };

  std::shared_ptr<const SrgbTable> get_profile_table(const std::vector<uint8_t>& profile, int bits) {
    const auto found = std::ranges::find_if(
        profiles_, [&](const ProfileEntry& entry) { return entry.bits == bits && entry.profile == profile; });
    if (found != profiles_.end()) {
      profiles_.splice(profiles_.begin(), profiles_, found);
      return found->table;
    }
    auto table = std::make_shared<const SrgbTable>(make_srgb_table(profile, bits));
    if (profile.size() > kMaxProfileBytes) return table;
    profiles_.push_front({profile, bits, table});
    profile_bytes_ += profile.size();
    for (; profiles_.size() > kMaxProfileCount || profile_bytes_ > kMaxProfileBytes; profiles_.pop_back())
      profile_bytes_ -= profiles_.back().profile.size();
    return table;
  }

  std::mutex mutex_;
  // The most recently used entry is first.
  std::list<ProfileEntry> profiles_;
  size_t profile_bytes_ = 0;
  std::map<std::pair<const Info*, int>, ImageEntry> images_;
  // At this size, the entries of destroyed images are removed.
  size_t pruning_size_ = kMaxProfileCount;
};

// It is never destroyed, because other threads may still be decoding at exit.
ProcessLocal<SrgbTableCache>& srgb_table_cache = *new ProcessLocal<SrgbTableCache>();

}  // namespace

SrgbTable make_srgb_table(std::span<const uint8_t> profile, int bits) {
  errno = 0;
  const IccProfile source(cmsOpenProfileFromMem(profile.data(), static_cast<cmsUInt32Number>(profile.size())),
                          cmsCloseProfile);
  const IccProfile srgb(cmsCreate_sRGBProfile(), cmsCloseProfile);
  const IccTransform transform(
      source && srgb ? cmsCreateTransform(source.get(), TYPE_RGB_8, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL, 0)
                     : nullptr,
      cmsDeleteTransform);
  std::optional<SrgbTable> table;
  if (transform) {
    if (is_identity_transform(transform.get())) return {};
    if (cmsIsMatrixShaper(source.get()) != 0) table = make_matrix_table(transform.get(), bits);
    if (!table) table = make_grid_table(transform.get(), bits);
  }
  if (table) return std::move(*table);
  // lcms2 reports a failed allocation like a corrupt profile.
  if (errno == ENOMEM) throw std::bad_alloc();
  fail(ErrorCode::invalid_data, "srgb is set, but the image's ICC profile of {} bytes is corrupt or not an RGB profile",
       profile.size());
}

std::shared_ptr<const SrgbTable> get_srgb_table(const std::shared_ptr<const Info>& info, int bits) {
  return srgb_table_cache.get().get_table(info, bits);
}

}  // namespace subband::pixels
