#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>

namespace subband::jpeg {

// A least-recently-used cache that is searched linearly. An evicted entry lives on while a caller holds it.
template <class Entry, size_t kCapacity>
class RecentCache {
 public:
  // Returns the entry for which `is_match(entry)` is true, or else stores and returns `make_entry()`.
  std::shared_ptr<Entry> find_or_insert(const auto& is_match, const auto& make_entry) {
    auto found = std::ranges::find_if(entries_, [&](const auto& entry) { return entry && is_match(*entry); });
    if (found == entries_.end()) *--found = make_entry();
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front();
  }

 private:
  std::array<std::shared_ptr<Entry>, kCapacity> entries_;
};

}  // namespace subband::jpeg
