// Reads untrusted XML with Expat. No entity is expanded and no tree is built, so the time is linear in the size.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace subband::geo {

struct XmlElement {
  // The name without its namespace prefix.
  std::string name;
  // The value of the attribute that the caller selects, or an empty string.
  std::string attribute;
};

// `path` goes from the root to the element that ends. `text` is the character data after its last child.
using XmlVisitor = std::function<void(std::span<const XmlElement> path, std::string_view text)>;

// Calls `visit` at the end of each element. Throws `invalid_data` if the XML is malformed or declares an entity.
void visit_xml(std::string_view xml, std::string_view attribute_name, const XmlVisitor& visit);

}  // namespace subband::geo
