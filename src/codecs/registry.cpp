#include "codecs/registry.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <utility>

#include "base/input.h"
#include "codecs/j2k/codec.h"
#include "codecs/j2k/planner/plan_cache.h"
#include "codecs/jpeg/codec.h"
#include "codecs/jxr/codec.h"
#include "codecs/raw/codec.h"

namespace subband {
namespace {

// Returns the bytes of `opened` if `request` needs all of them and they are few.
std::optional<Source> try_load_small_file(const Source& opened, const Request& request) {
  constexpr uint64_t kMaxFileBytes = 1 << 20;
  if (request.region || request.reduce != 0 || request.layers) return std::nullopt;
  const Input input(opened);
  if (input.size > kMaxFileBytes) return std::nullopt;
  auto buffer = std::make_shared_for_overwrite<uint8_t[]>(input.size);
  const std::span bytes(buffer.get(), input.size);
  input.reader->read(0, bytes);
  return Bytes{bytes, std::move(buffer)};
}

DecodePlanPtr plan_source(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                          DecodePlanPtr recycled, bool prefers_compact_plan) {
  if (const ImageSource* const image = find_image_source(source))
    return image->open_image(limits)->make_plan(request, kind, std::move(recycled));
  ProbedSource probed(source);
  const Codec& codec = find_codec(probed);
  if (&codec != &j2k::get_codec())
    return codec.make_plan(probed.get_source(), request, kind, limits, std::move(recycled));
  // Only bytes in memory can use the plan cache.
  const std::optional<Source> loaded = std::holds_alternative<std::filesystem::path>(source)
                                           ? try_load_small_file(probed.get_source(), request)
                                           : std::nullopt;
  const Source& opened = loaded ? *loaded : probed.get_source();
  if (const auto* const bytes = std::get_if<Bytes>(&opened); bytes != nullptr && prefers_compact_plan) {
    if (DecodePlanPtr plan = j2k::try_make_compact_plan(*bytes, request, limits, recycled)) return plan;
  }
  return codec.make_plan(opened, request, kind, limits, std::move(recycled));
}

}  // namespace

std::span<const Codec* const> get_codecs() {
  // JPEG 2000 is last and accepts any source, because its parser's error names the formats that are mistaken for it.
  static const std::array kCodecs{
      &raw::get_codec(),  // It is first, because it recognizes its sources by type and they have no prefix to read.
      &jxr::get_codec(),
      &jpeg::get_codec(),
      &j2k::get_codec(),
  };
  return kCodecs;
}

const Codec& find_codec(ProbedSource& source) {
  return **std::ranges::find_if(get_codecs(), [&](const Codec* codec) { return codec->probe(source); });
}

std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) {
  if (const ImageSource* const image = find_image_source(source)) return image->open_image(limits);
  ProbedSource probed(source);
  const Codec& codec = find_codec(probed);
  return codec.open_image(probed.get_source(), limits);
}

DecodePlanPtr make_plan(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                        DecodePlanPtr recycled) {
  return plan_source(source, request, kind, limits, std::move(recycled), false);
}

DecodePlanPtr make_cuda_plan(const Source& source, const Request& request, const Limits& limits,
                             DecodePlanPtr recycled) {
  return plan_source(source, request, OutputKind::image, limits, std::move(recycled), true);
}

DecodePlanPtr try_make_compact_plan(const Source& source, const Request& request, const Limits& limits,
                                    DecodePlanPtr& recycled) {
  const auto* const bytes = std::get_if<Bytes>(&source);
  if (bytes == nullptr) return nullptr;
  ProbedSource probed(source);
  if (&find_codec(probed) != &j2k::get_codec()) return nullptr;
  return j2k::try_make_compact_plan(*bytes, request, limits, recycled);
}

}  // namespace subband
