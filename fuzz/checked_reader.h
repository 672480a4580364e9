#pragma once

#include <algorithm>

#include "call_result.h"

namespace subband::fuzz {

// A `Reader` of bytes in memory that checks the range of each read.
class CheckedReader final : public Reader {
 public:
  explicit CheckedReader(ByteSpan data, bool is_remote = false) : data_(data), is_remote_(is_remote) {}
  [[nodiscard]] uint64_t size() const override { return data_.size(); }
  [[nodiscard]] bool is_remote() const override { return is_remote_; }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    require(offset <= data_.size() && destination.size() <= data_.size() - offset, "a read exceeds the source");
    std::ranges::copy(data_.subspan(offset, destination.size()), destination.begin());
  }

 private:
  ByteSpan data_;
  bool is_remote_;
};

}  // namespace subband::fuzz
