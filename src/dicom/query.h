// The attributes that the scanner extracts, and how their values become numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "dicom/elements.h"

namespace subband::dicom {

struct Attribute {
  // The VR to assume if the element's own is implicit or UN. OB returns the value's bytes, and every other VR that is
  // not numeric returns them without padding.
  Vr vr = 0;
  // The number of values of a numeric attribute.
  uint32_t multiplicity = 1;
  // Whether further values are ignored. Otherwise they make the attribute invalid.
  bool allows_more_values = false;
  // Each path is the tags of the enclosing sequences, of which only the first item is searched, and then the element's.
  // One that starts with `kPerFrameGroupsTag` also applies to the shared functional groups. No path may be a prefix of
  // another.
  std::vector<std::vector<Tag>> paths;
};

// The paths of all attributes as a prefix tree, and the columns of the rows that hold their values.
class Query {
 public:
  struct Node {
    // Sorted by tag. The second member is the index of a node.
    std::vector<std::pair<Tag, uint32_t>> children;
    // The index of a leaf's attribute, or -1.
    int attribute = -1;
  };

  // Each attribute takes `multiplicity` columns, in the order of `attributes`.
  explicit Query(std::vector<Attribute> attributes);

  [[nodiscard]] const Node& get_root() const { return nodes_.front(); }
  // Returns null if no path continues with `tag`.
  [[nodiscard]] const Node* find_child(const Node& parent, Tag tag) const;
  [[nodiscard]] const Attribute& get_attribute(int index) const { return attributes_[index]; }
  [[nodiscard]] size_t get_column(int attribute) const { return columns_[attribute]; }
  [[nodiscard]] size_t get_column_count() const { return columns_.back(); }
  // The number of leading columns that include all attributes in functional groups.
  [[nodiscard]] size_t get_frame_column_count() const { return frame_column_count_; }
  // The columns of the attributes that are not numeric, in ascending order.
  [[nodiscard]] std::span<const size_t> get_string_columns() const { return string_columns_; }

 private:
  void add_path(std::span<const Tag> path, int attribute);

  std::vector<Attribute> attributes_;
  std::vector<Node> nodes_{1};
  std::vector<size_t> columns_{0};
  std::vector<size_t> string_columns_;
  size_t frame_column_count_ = 0;
};

bool is_numeric(Vr vr);

// Removes the spaces and NULs at both ends of a text value.
std::string_view strip_padding(std::string_view text);

// Parses a value of the numeric `vr` into `numbers`. An empty value leaves them unchanged, and one that is malformed or
// has another multiplicity sets them to infinity.
void parse_numbers(std::string_view value, Vr vr, bool is_big_endian, bool allows_more_values,
                   std::span<double> numbers);

}  // namespace subband::dicom
