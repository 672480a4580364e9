#include "core/probed_source.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "base/forwarding_reader.h"

namespace subband {
namespace {

struct PrefixCachingReader final : ForwardingReader {
  explicit PrefixCachingReader(const Input& probed)
      : ForwardingReader(probed), prefix(std::min<uint64_t>(input.size, 512)) {
    if (!prefix.empty()) input.reader->read(0, prefix);
  }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (offset + destination.size() > prefix.size()) return input.reader->read(offset, destination);
    std::ranges::copy(std::span(prefix).subspan(offset, destination.size()), destination.begin());
  }

  void read_ranges(std::span<RangeRead> ranges) const override {
    if (ranges.size() == 1) return Reader::read_ranges(ranges);
    input.reader->read_ranges(ranges);
  }

  std::vector<uint8_t> prefix;
};

}  // namespace

std::span<const uint8_t> ProbedSource::get_prefix() {
  if (opened_) return prefix_;
  const Input input(original_);
  if (input.reader) {
    const auto reader = std::make_shared<PrefixCachingReader>(input);
    opened_ = reader;
    return prefix_ = reader->prefix;
  }
  opened_ = input.bytes;
  return prefix_ = input.bytes.data;
}

}  // namespace subband
