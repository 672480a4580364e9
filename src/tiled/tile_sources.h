// Keeps the sources of a tiled image open, within a process-wide budget of file descriptors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/input.h"

namespace subband {

class TileSources {
 public:
  // `sources` must outlive this object. It throws if there is only one source, and that cannot be opened.
  explicit TileSources(std::span<const Source> sources);

  // Returns null unless the source stays open.
  [[nodiscard]] const Input* find_open_input(uint32_t source) const;
  [[nodiscard]] Input open_input(uint32_t source) const;

  // Whether the source is an image that the library has made, instead of bytes.
  [[nodiscard]] bool is_image(uint32_t source) const;

 private:
  // Counts one descriptor against the budget.
  class DescriptorLease {
   public:
    DescriptorLease() = default;
    ~DescriptorLease();
    DescriptorLease(const DescriptorLease&) = delete;
    DescriptorLease& operator=(const DescriptorLease&) = delete;

    [[nodiscard]] bool try_acquire();

   private:
    bool is_acquired_ = false;
  };

  struct OpenSource {
    std::optional<Input> input;
    // The size at construction, if the source was opened then.
    std::optional<uint64_t> size;
    DescriptorLease lease;
  };

  std::span<const Source> sources_;
  // Only the first sources stay open, because a series can have more files than the process has descriptors.
  std::vector<OpenSource> open_sources_;
};

}  // namespace subband
