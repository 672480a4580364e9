#include "base/header_cache.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "base/forwarding_reader.h"

namespace subband {
namespace {

class HeaderCachingReader final : public ForwardingReader {
 public:
  using ForwardingReader::ForwardingReader;

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (copy_cached_range(offset, destination)) return;
    input.reader->read(offset, destination);
    Cache& cache = cache_.get();
    const std::lock_guard lock(cache.mutex);
    if (destination.size() > kMaxEntryBytes || cache.entries.size() == kMaxEntryCount) return;
    cache.entries[offset].assign(destination.begin(), destination.end());
  }

  void read_ranges(std::span<RangeRead> ranges) const override {
    std::vector<RangeRead> misses;
    std::vector<RangeRead*> missed_ranges;
    for (RangeRead& range : ranges) {
      if (copy_cached_range(range.offset, range.destination)) continue;
      misses.push_back(range);
      missed_ranges.push_back(&range);
    }
    if (!misses.empty()) input.reader->read_ranges(misses);
    for (size_t index = 0; index < misses.size(); ++index) missed_ranges[index]->error = misses[index].error;
  }

 private:
  static constexpr size_t kMaxEntryBytes = 4096;
  static constexpr size_t kMaxEntryCount = 4096;

  struct Cache {
    std::mutex mutex;
    std::map<uint64_t, std::vector<uint8_t>> entries;
  };

  bool copy_cached_range(uint64_t offset, std::span<uint8_t> destination) const {
    Cache& cache = cache_.get();
    const std::lock_guard lock(cache.mutex);
    const auto next = cache.entries.upper_bound(offset);
    if (next == cache.entries.begin()) return false;
    const auto& [begin, bytes] = *std::prev(next);
    if (offset + destination.size() > begin + bytes.size()) return false;
    std::ranges::copy(std::span(bytes).subspan(offset - begin, destination.size()), destination.begin());
    return true;
  }

  mutable ProcessLocal<Cache> cache_;
};

}  // namespace

Input open_with_header_cache(const Source& source) {
  Input input(source);
  if (input.is_remote) input.reader = std::make_shared<HeaderCachingReader>(input);
  return input;
}

}  // namespace subband
