#include "dicom/query.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace subband::dicom {
namespace {

// Returns the size of one value of a binary numeric VR, or 0.
size_t get_binary_value_bytes(Vr vr) {
  switch (vr) {
    case make_vr("US"):
    case make_vr("SS"): return 2;
    case make_vr("UL"):
    case make_vr("SL"):
    case make_vr("FL"): return 4;
    case make_vr("FD"): return 8;
    default: return 0;
  }
}

double load_binary_number(std::string_view bytes, Vr vr, bool is_big_endian) {
  switch (vr) {
    case make_vr("US"): return load_unsigned<uint16_t>(bytes, is_big_endian);
    case make_vr("SS"): return static_cast<int16_t>(load_unsigned<uint16_t>(bytes, is_big_endian));
    case make_vr("UL"): return load_unsigned<uint32_t>(bytes, is_big_endian);
    case make_vr("SL"): return static_cast<int32_t>(load_unsigned<uint32_t>(bytes, is_big_endian));
    case make_vr("FL"): return std::bit_cast<float>(load_unsigned<uint32_t>(bytes, is_big_endian));
    default: return std::bit_cast<double>(load_unsigned<uint64_t>(bytes, is_big_endian));
  }
}

// Returns NaN for a malformed DS or IS value.
double parse_decimal_string(std::string_view text) {
  text = strip_padding(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  // Some writers format numbers in a locale with a decimal comma.
  std::array<char, 64> copy;
  if (text.contains(',') && text.size() <= copy.size()) {
    std::ranges::replace_copy(text, copy.begin(), ',', '.');
    text = {copy.data(), text.size()};
  }
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? number : NAN;
}

}  // namespace

Query::Query(std::vector<Attribute> attributes) : attributes_(std::move(attributes)) {
  for (int index = 0; const Attribute& attribute : attributes_) {
    if (!is_numeric(attribute.vr)) string_columns_.push_back(columns_.back());
    columns_.push_back(columns_.back() + attribute.multiplicity);
    for (std::vector<Tag> path : attribute.paths) {
      add_path(path, index);
      if (path.front() != kPerFrameGroupsTag) continue;
      path.front() = kSharedGroupsTag;
      add_path(path, index);
      frame_column_count_ = columns_.back();
    }
    ++index;
  }
}

void Query::add_path(std::span<const Tag> path, int attribute) {
  uint32_t node = 0;
  for (const Tag tag : path) {
    auto& children = nodes_[node].children;
    auto child = std::ranges::lower_bound(children, tag, {}, &std::pair<Tag, uint32_t>::first);
    if (child == children.end() || child->first != tag) child = children.emplace(child, tag, nodes_.size());
    node = child->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].attribute = attribute;
}

const Query::Node* Query::find_child(const Node& parent, Tag tag) const {
  const auto child = std::ranges::lower_bound(parent.children, tag, {}, &std::pair<Tag, uint32_t>::first);
  return child != parent.children.end() && child->first == tag ? &nodes_[child->second] : nullptr;
}

bool is_numeric(Vr vr) { return vr == make_vr("DS") || vr == make_vr("IS") || get_binary_value_bytes(vr) != 0; }

std::string_view strip_padding(std::string_view text) {
  const auto is_padding = [](char character) { return character == ' ' || character == '\0'; };
  while (!text.empty() && is_padding(text.back())) text.remove_suffix(1);
  while (!text.empty() && is_padding(text.front())) text.remove_prefix(1);
  return text;
}

void parse_numbers(std::string_view value, Vr vr, bool is_big_endian, bool allows_more_values,
                   std::span<double> numbers) {
  const size_t value_bytes = get_binary_value_bytes(vr);
  if (value_bytes == 0 ? value.find_first_not_of(std::string_view(" \0\\", 3)) == std::string_view::npos
                       : value.empty())
    return;
  bool is_valid = true;
  bool has_more_values = true;
  for (double& number : numbers) {
    if (!has_more_values || value.size() < value_bytes) {
      is_valid = false;
      break;
    }
    const size_t length = value_bytes != 0 ? value_bytes : std::min(value.find('\\'), value.size());
    number =
        value_bytes != 0 ? load_binary_number(value, vr, is_big_endian) : parse_decimal_string(value.substr(0, length));
    is_valid &= std::isfinite(number);
    has_more_values = length < value.size();
    if (has_more_values) value.remove_prefix(value_bytes != 0 ? length : length + 1);
  }
  if (!is_valid || (has_more_values && !allows_more_values)) std::ranges::fill(numbers, INFINITY);
}

}  // namespace subband::dicom
