// Decodes one JPEG stream of any supported process on the CPU.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "codecs/jpeg/decode_job.h"

namespace subband::jpeg {

struct StreamIndex;

// What an opened image retains from its first complete decode, so that later regions decode only their own MCUs.
// It is set once and has no mutex, because a forked child may inherit a prepared plan that points to it.
class IndexCache {
 public:
  [[nodiscard]] std::shared_ptr<const StreamIndex> get_index() const { return is_published_ ? index_ : nullptr; }
  void set_index(std::shared_ptr<const StreamIndex> index) {
    if (is_claimed_.exchange(true)) return;
    index_ = std::move(index);
    is_published_ = true;
  }

 private:
  std::atomic<bool> is_claimed_ = false;
  std::atomic<bool> is_published_ = false;
  std::shared_ptr<const StreamIndex> index_;
};

// Writes `job.region` to `outputs`: one view for pixel output, and otherwise one for each component. Uses up to
// `thread_count` threads if the image is large. Throws, or returns a warning or "".
std::string decode_on_host(const DecodeJob& job, std::span<const PixelView> outputs, size_t thread_count);

}  // namespace subband::jpeg
