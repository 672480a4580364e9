#include "tiled/tile_sources.h"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "base/fail.h"
#include "codecs/raw/codec.h"

namespace subband {
namespace {

constexpr size_t kMaxOpenSources = 16;

std::atomic<uint64_t> leased_descriptor_count = 0;

}  // namespace

TileSources::DescriptorLease::~DescriptorLease() {
  if (is_acquired_) --leased_descriptor_count;
}

bool TileSources::DescriptorLease::try_acquire() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return false;
  is_acquired_ = ++leased_descriptor_count <= limit.rlim_cur / 4;
  if (!is_acquired_) --leased_descriptor_count;
  return is_acquired_;
}

TileSources::TileSources(std::span<const Source> sources)
    : sources_(sources), open_sources_(std::min(kMaxOpenSources, sources.size())) {
  for (uint32_t index = 0; index < open_sources_.size(); ++index) {
    // Opening each of several Readers could cost a round trip.
    if (is_image(index) || (sources.size() > 1 && std::holds_alternative<std::shared_ptr<Reader>>(sources[index])))
      continue;
    OpenSource& source = open_sources_[index];
    try {
      Input input(sources[index]);
      source.size = input.size;
      if (!std::holds_alternative<std::filesystem::path>(sources[index]) || source.lease.try_acquire())
        source.input = std::move(input);
    } catch (const Error&) {
      // Otherwise the error recurs for the tiles of this source, and spares the others.
      if (sources.size() == 1) throw;
    }
  }
}

const Input* TileSources::find_open_input(uint32_t source) const {
  if (source >= open_sources_.size()) return nullptr;
  const std::optional<Input>& input = open_sources_[source].input;
  return input ? &*input : nullptr;
}

Input TileSources::open_input(uint32_t source) const {
  if (const Input* const input = find_open_input(source)) return *input;
  Input input(sources_[source]);
  if (const auto size = source < open_sources_.size() ? open_sources_[source].size : std::nullopt;
      size && *size != input.size) {
    fail(ErrorCode::io, "the file changed while it was open: it had {} bytes, and now has {}", *size, input.size);
  }
  return input;
}

bool TileSources::is_image(uint32_t source) const {
  ProbedSource probed(sources_[source]);
  return find_image_source(sources_[source]) != nullptr || raw::get_codec().probe(probed);
}

}  // namespace subband
