#include "stream.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/fail.h"

namespace subband::openjpeg {

Stream::~Stream() {
  if (free_function != nullptr) free_function(user_data);
}

std::unique_ptr<Stream> Stream::open_file(const char* path, size_t buffer_size, bool is_input) {
  auto stream = std::make_unique<Stream>(buffer_size, is_input);
  std::FILE* const file = std::fopen(path, is_input ? "rb" : "wb");
  if (file == nullptr) return nullptr;
  stream->user_data = file;
  stream->free_function = [](void* handle) { std::fclose(static_cast<std::FILE*>(handle)); };
  // A buffer would defer a write error to fclose, which cannot report it.
  std::setvbuf(file, nullptr, _IONBF, 0);
  stream->read_function = [](void* data, size_t size, void* handle) {
    return std::fread(data, 1, size, static_cast<std::FILE*>(handle));
  };
  stream->write_function = [](void* data, size_t size, void* handle) {
    return std::fwrite(data, 1, size, static_cast<std::FILE*>(handle));
  };
  stream->seek_function = [](OPJ_OFF_T offset, void* handle) {
    return fseeko(static_cast<std::FILE*>(handle), offset, SEEK_SET) == 0 ? OPJ_TRUE : OPJ_FALSE;
  };
  // A pipe has no size, and is therefore read at once.
  std::error_code error;
  if (const uint64_t size = std::filesystem::file_size(path, error); !error) stream->length = size;
  return stream;
}

bool Stream::try_seek(uint64_t offset) {
  if (position_ == offset) return true;
  position_.reset();
  if (seek_function == nullptr || offset > INT64_MAX || seek_function(static_cast<OPJ_OFF_T>(offset), user_data) == 0)
    return false;
  position_ = offset;
  return true;
}

void Stream::seek(uint64_t offset) {
  if (try_seek(offset)) return;
  fail(ErrorCode::io, "cannot seek to byte {}: {}", offset,
       seek_function == nullptr ? "the stream has no seek function" : "the stream's seek function failed");
}

size_t Stream::read(uint64_t offset, std::span<uint8_t> destination) {
  if (!is_input || read_function == nullptr) fail(ErrorCode::invalid_argument, "the stream has no read function");
  if (!try_seek(offset)) return 0;
  size_t total = 0;
  while (total < destination.size()) {
    const size_t count = read_function(&destination[total], destination.size() - total, user_data);
    // Clients return -1 at the end of the stream.
    if (count == 0 || count > destination.size() - total) break;
    total += count;
  }
  position_ = offset + total;
  return total;
}

std::vector<uint8_t> Stream::read_all() {
  std::vector<uint8_t> bytes;
  for (uint64_t remaining = length != 0 ? length : UINT64_MAX; remaining != 0;) {
    // OpenSlide's read function fails unless it is asked for exactly the buffer size, which is also its length.
    const size_t requested = std::min<uint64_t>(remaining, std::max<size_t>(buffer_size_, 4096));
    const size_t offset = bytes.size();
    bytes.resize(offset + requested);
    const size_t count = read(offset, std::span(bytes).subspan(offset));
    bytes.resize(offset + count);
    remaining = count == requested ? remaining - count : 0;
  }
  return bytes;
}

// GDAL declares the length in the header of the codestream box, even if the file is truncated.
uint64_t Stream::measure_size() {
  uint64_t min_size = 0;
  for (uint64_t max_size = length, size = length; min_size < max_size; size = max_size - ((max_size - min_size) / 2)) {
    uint8_t last_byte = 0;
    if (read(size - 1, {&last_byte, 1}) == 1) {
      min_size = size;
    } else {
      max_size = size - 1;
    }
  }
  return min_size;
}

void Stream::write(uint64_t offset, std::span<const uint8_t> bytes) {
  if (is_input || write_function == nullptr) fail(ErrorCode::invalid_argument, "the stream has no write function");
  seek(offset);
  position_.reset();
  while (!bytes.empty()) {
    // Pillow keeps the count in 32 bits.
    const size_t requested = std::min<size_t>(bytes.size(), OPJ_J2K_STREAM_CHUNK_SIZE);
    // NOLINTNEXTLINE(*-const-cast): the callback's type lacks the const.
    const size_t count = write_function(const_cast<uint8_t*>(bytes.data()), requested, user_data);
    if (count == 0 || count > requested) fail(ErrorCode::io, "the stream's write function failed at byte {}", offset);
    bytes = bytes.subspan(count);
    offset += count;
  }
  position_ = offset;
}

struct StreamSource::StreamReader final : Reader {
  explicit StreamReader(Stream& stream) : stream(&stream), byte_count(stream.measure_size()) {}

  [[nodiscard]] uint64_t size() const override { return byte_count; }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (const size_t count = stream->read(offset, destination); count != destination.size())
      fail(ErrorCode::io, "the stream cannot be read at byte {} of {}", offset + count, byte_count);
  }

  Stream* stream;
  uint64_t byte_count;
};

StreamSource::StreamSource(Stream& stream) {
  if (stream.seek_function != nullptr && stream.length != 0) {
    source_ = reader_ = std::make_shared<StreamReader>(stream);
  } else {
    const auto bytes = std::make_shared<std::vector<uint8_t>>(stream.read_all());
    source_ = Bytes{*bytes, bytes};
  }
}

void StreamSource::attach_stream(Stream& stream) {
  if (!reader_) return;
  stream.invalidate_position();
  reader_->stream = &stream;
}

}  // namespace subband::openjpeg
