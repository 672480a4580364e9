// Tells stray bytes after a complete scan from the remainder of a corrupt one. README.md explains the method.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/segments.h"

namespace subband::jpeg {

// Like `split_segments`, but parses every Huffman code, so that `entropy_data` segments hold no stray bytes. Returns
// nothing if the image is incomplete, may be corrupt, or uses arithmetic coding.
std::optional<std::vector<Segment>> split_segments_exactly(const DecodeJob& job);

// Calls `decode`, which throws or returns a warning, on a regular stream just once. After an error it tries a copy
// without stray bytes, and only then applies `job.allow_corrupt_data`.
std::string decode_despite_stray_bytes(const DecodeJob& job,
                                       const std::function<std::string(const DecodeJob&)>& decode);

}  // namespace subband::jpeg
