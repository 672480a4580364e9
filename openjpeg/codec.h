// What an opj_codec_t holds for both directions: the format, the message handlers and the thread count.
#pragma once

#include <openjpeg.h>

#include <array>
#include <cstddef>
#include <cstdio>

namespace subband::openjpeg {

struct MessageHandler {
  opj_msg_callback callback = nullptr;
  void* user_data = nullptr;

  // It does not allocate, so it can report that memory is exhausted. Clients expect the newline.
  void report(const char* message) const {
    if (callback == nullptr) return;
    std::array<char, 512> line{};
    std::snprintf(line.data(), line.size(), "%.510s\n", message);
    callback(line.data(), user_data);
  }
};

struct OpjCodec {
  explicit OpjCodec(bool is_jp2) : is_jp2(is_jp2) {}
  virtual ~OpjCodec() = default;
  OpjCodec(const OpjCodec&) = delete;
  OpjCodec& operator=(const OpjCodec&) = delete;

  // Whether the format is OPJ_CODEC_JP2, as opposed to OPJ_CODEC_J2K.
  bool is_jp2;
  // No info messages are sent.
  MessageHandler info_handler;
  MessageHandler warning_handler;
  MessageHandler error_handler;
  size_t thread_count = 1;
};

}  // namespace subband::openjpeg
