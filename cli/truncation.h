// Detects truncated files without decoding them, for the CLI and the Python package. Each function throws the `io`
// error.
#pragma once

#include <filesystem>

namespace subband::cli {

// Whether the file is empty or zero-filled, or is an image that ends before its structure does.
bool is_truncated(const std::filesystem::path& path);

// Whether resuming must rewrite `output`, because it is a truncated conversion or copy of `source`. Any other file may
// be valuable, and must not be replaced.
bool is_incomplete_output(const std::filesystem::path& output, const std::filesystem::path& source);

}  // namespace subband::cli
