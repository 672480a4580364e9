#include "geo/xml.h"

#include <expat.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace subband::geo {
namespace {

constexpr size_t kMaxXmlDepth = 256;

struct XmlParseState {
  XML_Parser parser;
  std::string_view attribute_name;
  const XmlVisitor& visit;
  std::vector<XmlElement> path{};
  std::string text{};
  bool is_stopped = false;
  std::exception_ptr exception{};

  void stop() {
    is_stopped = true;
    XML_StopParser(parser, XML_FALSE);
  }
};

// Exceptions must not unwind through Expat, which may also call some handlers after it is stopped.
void run_xml_handler(void* user_data, const auto& handler) {
  auto& state = *static_cast<XmlParseState*>(user_data);
  try {
    if (!state.is_stopped) handler(state);
  } catch (const std::exception&) {
    state.exception = std::current_exception();
    state.stop();
  }
}

std::string_view get_local_name(std::string_view name) { return name.substr(name.rfind(':') + 1); }

void start_xml_element(void* user_data, const char* name, const char** attributes) {
  run_xml_handler(user_data, [&](XmlParseState& state) {
    if (state.path.size() == kMaxXmlDepth)
      fail(ErrorCode::invalid_data, "the XML box has elements nested deeper than {}", kMaxXmlDepth);
    XmlElement& element = state.path.emplace_back(std::string(get_local_name(name)));
    for (; *attributes != nullptr; attributes += 2) {
      if (get_local_name(attributes[0]) == state.attribute_name) element.attribute = attributes[1];
    }
    state.text.clear();
  });
}

void end_xml_element(void* user_data, const char* /*name*/) {
  run_xml_handler(user_data, [](XmlParseState& state) {
    state.visit(state.path, state.text);
    state.path.pop_back();
    state.text.clear();
    // Whatever follows the root element is padding.
    if (state.path.empty()) state.stop();
  });
}

void append_xml_text(void* user_data, const char* text, int size) {
  run_xml_handler(user_data, [&](XmlParseState& state) { state.text.append(text, size); });
}

void start_xml_doctype(void* user_data, const char* /*name*/, const char* /*system_id*/, const char* /*public_id*/,
                       int has_internal_subset) {
  run_xml_handler(user_data, [&](XmlParseState& /*state*/) {
    if (has_internal_subset != 0) fail(ErrorCode::invalid_data, "the XML box has an internal DTD, which is not read");
  });
}

}  // namespace

void visit_xml(std::string_view xml, std::string_view attribute_name, const XmlVisitor& visit) {
  // Some writers use NUL for line breaks, or put whitespace or a byte order mark before the declaration.
  std::string text(xml.substr(std::min(xml.find('<'), xml.size())));
  std::ranges::replace_if(text, [](unsigned char character) { return character < ' ' && character != '\n'; }, ' ');
  if (!std::in_range<int>(text.size())) fail(ErrorCode::invalid_data, "the XML box has {} bytes", text.size());
  // Only ASCII matters here, and Latin-1 accepts the bytes of any declared encoding that extends it.
  const std::unique_ptr<XML_ParserStruct, decltype(&XML_ParserFree)> parser(XML_ParserCreate("ISO-8859-1"),
                                                                            XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XmlParseState state{parser.get(), attribute_name, visit};
  XML_SetUserData(parser.get(), &state);
  XML_SetElementHandler(parser.get(), start_xml_element, end_xml_element);
  XML_SetCharacterDataHandler(parser.get(), append_xml_text);
  XML_SetStartDoctypeDeclHandler(parser.get(), start_xml_doctype);
  XML_Parse(parser.get(), text.data(), static_cast<int>(text.size()), XML_TRUE);
  if (state.exception) std::rethrow_exception(state.exception);
  if (!state.is_stopped) {
    fail(ErrorCode::invalid_data, "the XML box is malformed at line {}: {}", XML_GetCurrentLineNumber(parser.get()),
         XML_ErrorString(XML_GetErrorCode(parser.get())));
  }
}

}  // namespace subband::geo
