// Parses a JPEG XR file into a plan.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/codec.h"

namespace subband::jxr {

// Returns whether `prefix` starts a JPEG XR file or raw codestream. It holds the first eight bytes, or all of a shorter
// file.
bool has_signature(std::span<const uint8_t> prefix);

// The reader parses the headers and index tables once.
std::unique_ptr<ImageReader> open_reader(const Source& source, const Limits& limits);

// Wraps a raw codestream, unchanged, in a T.832 Annex A file. A source that already is such a file is copied.
std::vector<uint8_t> wrap_in_file(const Source& source, const Limits& limits);

}  // namespace subband::jxr
