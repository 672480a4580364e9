// An opj_stream_t: the client's callbacks. They are called only on the thread that calls the library.
#pragma once

#include <openjpeg.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "subband/source.h"

namespace subband::openjpeg {

class Stream {
 public:
  Stream(size_t buffer_size, bool is_input) : is_input(is_input), buffer_size_(buffer_size) {}
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Returns null if the file cannot be opened.
  static std::unique_ptr<Stream> open_file(const char* path, size_t buffer_size, bool is_input);

  // Returns the number of bytes that were read, which is less than requested only at the end of the stream.
  size_t read(uint64_t offset, std::span<uint8_t> destination);
  // Reads from the start to the end without seeking.
  std::vector<uint8_t> read_all();
  // Returns `length`, or less if the stream ends earlier. It needs a seek function.
  uint64_t measure_size();

  void write(uint64_t offset, std::span<const uint8_t> bytes);
  void seek(uint64_t offset);

  // GDAL moves a stream's file position between calls, so the next access must seek.
  void invalidate_position() { position_.reset(); }

  const bool is_input;
  opj_stream_read_fn read_function = nullptr;
  opj_stream_write_fn write_function = nullptr;
  opj_stream_seek_fn seek_function = nullptr;
  opj_stream_free_user_data_fn free_function = nullptr;
  void* user_data = nullptr;
  // The size that the client declares, or 0.
  uint64_t length = 0;

 private:
  bool try_seek(uint64_t offset);

  size_t buffer_size_;
  std::optional<uint64_t> position_ = 0;
};

// The input of a decoder. A stream with a seek function and a length is read on demand, and any other at once.
class StreamSource {
 public:
  explicit StreamSource(Stream& stream);

  [[nodiscard]] const Source& get_source() const { return source_; }
  // Each call that reads must pass its stream first, because the client may have destroyed the previous one.
  void attach_stream(Stream& stream);

 private:
  struct StreamReader;

  std::shared_ptr<StreamReader> reader_;
  Source source_;
};

}  // namespace subband::openjpeg
