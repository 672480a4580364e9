#include "embedded_stream.h"

#include <array>

#include "buffer_view.h"
#include "gil.h"
#include "results.h"
#include "sources.h"

namespace subband::python {
namespace {

using namespace nb::literals;

nb::tuple resolve_buffer_color(nb::handle stream, nb::handle declared) {
  // In the order of `Color`.
  constexpr std::array kColorNames{"auto", "stored", "ycbcr", "rgb"};
  const auto [color, conflict] = resolve_color(BufferView(stream).get_bytes(), to_container_color(declared));
  return nb::make_tuple(kColorNames.at(static_cast<size_t>(color)),
                        conflict.empty() ? nb::none() : nb::object(to_text(conflict)));
}

nb::list find_buffer_metadata(nb::handle stream, nb::handle tables, bool parse_scans) {
  const BufferView stream_view(stream);
  const BufferView tables_view(tables);
  const auto find = [&] { return find_stream_metadata(stream_view.get_bytes(), tables_view.get_bytes(), parse_scans); };
  nb::list names;
  for (const std::string_view kind : parse_scans ? call_without_gil(find) : find()) names.append(to_text(kind));
  return names;
}

}  // namespace

ContainerColor to_container_color(nb::handle name) {
  return to_choice<ContainerColor>(name, "the container's color",
                                   {{"bands", ContainerColor::bands},
                                    {"rgb", ContainerColor::rgb},
                                    {"ycbcr", ContainerColor::ycbcr},
                                    {"always_rgb", ContainerColor::always_rgb},
                                    {"always_ycbcr", ContainerColor::always_ycbcr}});
}

void bind_embedded_stream(nb::module_& module) {
  module.def("resolve_color", resolve_buffer_color);
  module.def("find_stream_metadata", find_buffer_metadata, "stream"_a, "tables"_a = nb::none(),
             "parse_scans"_a = false);
}

}  // namespace subband::python
