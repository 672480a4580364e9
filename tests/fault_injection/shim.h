// Injects failures into C library calls. Tests link to it, or preload it into the CLI with
// SUBBAND_FAULT="KIND CALLS", where KIND is the integer value of a `Kind`. The shim then prints "[fault]" when it
// fails a call. Other environment variables:
//
//   SUBBAND_LIKE_NFS=1      Neither O_TMPFILE nor RENAME_NOREPLACE is supported.
//   SUBBAND_NO_LINKS=1      link(2) is not supported.
//   SUBBAND_RACE=1          Another writer creates each output's name just before the CLI does.
//   SUBBAND_CORRUPT=1       Each file's first byte is changed before it is closed for writing.
//   SUBBAND_TRACE=PATH      Appends a line to PATH after each successful call that names or syncs a file.
#pragma once

#include <cstdint>

namespace shim {

enum class Kind : uint8_t {
  none,
  allocation,
  // Every later allocation fails too.
  exhaustion,
  thread,
  file,
  // SIGKILL replaces a file operation.
  kill,
  // Every later thread creation fails too.
  thread_exhaustion,
};

// Makes one call fail, after `calls` more of its kind have succeeded.
void fail_after(Kind kind, int64_t calls);
// Cancels the injection, and returns whether a call failed.
bool disarm();

}  // namespace shim
