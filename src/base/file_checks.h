// Reads and compares files, for the CLI and the Python package. Each throws the `io` error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace subband {

// Returns the first `max_size` bytes, or fewer if the file is shorter.
std::string read_prefix(const std::filesystem::path& path, size_t max_size);

bool has_content(const std::filesystem::path& path, std::span<const uint8_t> expected);
bool have_equal_content(const std::filesystem::path& first, const std::filesystem::path& second);

}  // namespace subband
