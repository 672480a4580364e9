#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <span>
#include <variant>

#include "subband/export.h"

namespace subband {

/// Compressed bytes in host memory. `data` is not copied, so it must outlive every call, `Prepared` and `Pending` that
/// uses it. The library retains `owner`, which may be null, for exactly that long.
struct Bytes {
  std::span<const uint8_t> data;
  std::shared_ptr<const void> owner;
};

/// One range of a vectored read.
struct RangeRead {
  uint64_t offset = 0;
  std::span<uint8_t> destination;
  /// Set by `Reader::read_ranges` if this range cannot be read. It fails only the items that need the range.
  std::exception_ptr error = nullptr;
};

/// A source that is read on demand, such as a remote file. Only the ranges that a request needs are read, and nearby
/// ranges are merged. Implementations must be thread-safe. An exception fails the item, with the code of an `Error`.
class SUBBAND_API Reader {
 public:
  virtual ~Reader() = default;
  /// Returns the size of the source in bytes.
  [[nodiscard]] virtual uint64_t size() const = 0;
  /// Fills `destination` with the bytes at `offset`, or throws an `Error`. The range lies within `size()`.
  virtual void read(uint64_t offset, std::span<uint8_t> destination) const = 0;

  /// Fills the destination of each range, or sets its `error`. Override it to issue the requests concurrently: the
  /// library passes all ranges that it knows to need, already merged. An exception fails all of them.
  virtual void read_ranges(std::span<RangeRead> ranges) const {
    for (RangeRead& range : ranges) {
      try {
        read(range.offset, range.destination);
      } catch (const std::exception&) {
        range.error = std::current_exception();
      }
    }
  }
  /// Whether each request has the latency of a network round trip. The library then minimizes sequential requests, and
  /// calls readers from more threads than there are cores.
  [[nodiscard]] virtual bool is_remote() const { return false; }
};

/// The location of a compressed image. The format is detected from the content, never from the file name.
using Source = std::variant<Bytes, std::filesystem::path, std::shared_ptr<Reader>>;

}  // namespace subband
