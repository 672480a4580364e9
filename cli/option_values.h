// Parsers for option values. Each throws UsageError if `text` does not have the syntax in its comment.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "subband/encoder.h"
#include "subband/request.h"

namespace subband::cli {

// X,Y,W,H
Rect parse_region(const std::string& text);
// WxH, or the side of a square.
Size parse_size(const std::string& text);
// WxH,WxH,...
std::vector<Size> parse_sizes(const std::string& text);
// X,Y
std::pair<int64_t, int64_t> parse_point(const std::string& text);
// CENTER,WIDTH
Window parse_window(const std::string& text);
// A nonnegative integer.
int parse_frame_index(const std::string& text);
// B,B,...
std::vector<double> parse_rates(const std::string& text);
// NAME=N, which sets that member of `limits`.
void parse_limit(const std::string& text, Limits& limits);

// Reads a file of JPEG tables.
Bytes read_tables(const std::string& name);

}  // namespace subband::cli
