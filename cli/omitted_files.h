// Classifies the files of an input directory that a subcommand does not accept.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace subband::cli {

bool is_hidden(const std::filesystem::path& path);

// Returns why the file may be a corrupt image, or nullopt if it is recognizably another kind of file.
std::optional<std::string_view> find_corruption_symptom(const std::filesystem::directory_entry& entry);

}  // namespace subband::cli
