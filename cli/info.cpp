#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/text.h"
#include "commands.h"
#include "container_reader.h"
#include "containers.h"
#include "inputs.h"
#include "subband/info.h"

namespace subband::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string format_uuid(const UuidBox& box) {
  std::string text;
  for (size_t index = 0; index < box.id.size(); ++index) {
    text += format_text("{}{:02x}", index >= 4 && index <= 10 && index % 2 == 0 ? "-" : "", box.id[index]);
  }
  return text;
}

std::string format_json(const std::filesystem::path& file, const Info& info, const ContainerDescription& container) {
  Json components = Json::array();
  for (const ComponentInfo& component : info.components) {
    components.push_back({{"width", component.width},
                          {"height", component.height},
                          {"bits", component.bits},
                          {"signed", component.is_signed},
                          {"subsampling", {component.subsampling_x, component.subsampling_y}}});
  }
  Json channels = Json::array();
  for (const ChannelInfo& channel : info.channel_info) {
    channels.push_back({{"bits", channel.bits}, {"signed", channel.is_signed}, {"alpha", nullptr}});
    if (channel.alpha != Alpha::none)
      channels.back()["alpha"] = channel.alpha == Alpha::straight ? "straight" : "premultiplied";
  }
  Json xml = Json::array();
  for (const XmlBox& box : info.xml) xml.push_back({{"label", box.label}, {"text", box.text}});
  Json uuids = Json::array();
  for (const UuidBox& box : info.uuids) uuids.push_back({{"id", format_uuid(box)}, {"bytes", box.data.size()}});
  Json lab_axes = Json::array();
  for (const LabAxis& axis : info.lab_axes) lab_axes.push_back({axis.range, axis.offset});
  const auto to_json = [](const std::optional<PixelDensity>& density) {
    return density ? Json{density->x, density->y} : Json();
  };
  Json json = {{"file", file.native()},
               {"format", to_string(info.format)},
               {"coder", to_string(info.coder)},
               {"width", info.width},
               {"height", info.height},
               {"channels", info.channels},
               {"dtype", to_string(info.type)},
               {"channel_info", channels},
               {"components", components},
               {"origin", {info.origin_x, info.origin_y}},
               {"tile_width", info.tile_width},
               {"tile_height", info.tile_height},
               {"tiles", info.tiles},
               {"levels", info.levels},
               {"layers", info.layers},
               {"reversible", info.reversible},
               {"color", to_string(info.color)},
               {"lab_axes", lab_axes},
               {"has_palette", info.has_palette},
               {"icc_bytes", info.icc.size()},
               {"orientation", info.orientation},
               {"capture_resolution", to_json(info.capture_resolution)},
               {"display_resolution", to_json(info.display_resolution)},
               {"xml", xml},
               {"uuids", uuids},
               {"container", nullptr},
               {"frames", 1}};
  if (container.info) json.update(Json::parse(container.details_json));
  // The file name and the XML text need not be valid UTF-8.
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + '\n';
}

std::string format_component(const ComponentInfo& component) {
  std::string text = format_text("{} x {}, {} bits {}", component.width, component.height, component.bits,
                                 component.is_signed ? "signed" : "unsigned");
  if (component.subsampling_x == 1 && component.subsampling_y == 1) return text;
  return text + format_text(", subsampled {} x {}", component.subsampling_x, component.subsampling_y);
}

std::string format_listing(const std::filesystem::path& file, const Info& info, const ContainerDescription& container) {
  std::string text = escape_control_characters(file.native()) + '\n';
  const auto add_line = [&](std::string_view name, const auto& value) {
    text += format_text("  {:<15} {}\n", name, value);
  };
  for (const auto& [name, value] : container.detail_lines) add_line(name, escape_control_characters(value));
  const std::string coder = info.coder >= Coder::jxr ? "" : format_text(" {} blocks,", to_string(info.coder));
  add_line("format",
           format_text("{},{} {}", to_string(info.format), coder, info.reversible ? "reversible" : "irreversible"));
  add_line("size", format_text("{} x {}", info.width, info.height));
  add_line("channels", format_text("{} of {}", info.channels, to_string(info.type)));
  add_line("color", format_text("{}{}", to_string(info.color), info.has_palette ? ", from a palette" : ""));
  add_line("ICC profile", info.icc.empty() ? "none" : format_text("{} bytes", info.icc.size()));
  if (info.orientation != 1) add_line("orientation", info.orientation);
  add_line("tiles", format_text("{} of {} x {}", info.tiles, info.tile_width, info.tile_height));
  // In a container, the levels and the components are those of one tile's stream, and not of the pyramid.
  const bool is_tiled_container = !container.detail_lines.empty() && info.tiles > 1;
  add_line(is_tiled_container ? "tile levels" : "levels", info.levels);
  add_line("layers", info.layers);
  // Consecutive components with equal descriptions share a line.
  for (size_t first = 0, last = 0; first < info.components.size(); first = ++last) {
    const std::string description = format_component(info.components[first]);
    while (last + 1 < info.components.size() && format_component(info.components[last + 1]) == description) ++last;
    add_line(first == last ? format_text("component {}", first) : format_text("components {}-{}", first, last),
             description + (is_tiled_container ? ", in each tile" : ""));
  }
  if (const auto& resolution = info.capture_resolution ? info.capture_resolution : info.display_resolution) {
    add_line("resolution", format_text("{:g} x {:g} pixels per meter", resolution->x, resolution->y));
  }
  for (const XmlBox& box : info.xml) {
    add_line("XML", format_text("{} bytes{}{}", box.text.size(), box.label.empty() ? "" : ", ",
                                escape_control_characters(box.label)));
  }
  for (const UuidBox& box : info.uuids)
    add_line("UUID", format_text("{} bytes, {}", box.data.size(), format_uuid(box)));
  return text;
}

}  // namespace

int run_info(const InfoCommand& options) {
  Console console(false);
  DecodeCommand reader_options;
  reader_options.inputs = options.inputs;
  reader_options.limits = options.limits;
  ContainerReader reader(reader_options);
  for (const InputPath& input : find_inputs(reader.get_input_names(), kDecoderInputs, console)) {
    console.try_run(input.path, [&] {
      const bool is_standalone = !needs_container_reader(input.path);
      const ContainerDescription container = is_standalone ? ContainerDescription() : reader.describe_file(input.path);
      for (const std::string& warning : container.warnings) console.report_warning(input.path, warning);
      if (!is_standalone && !container.info) return;
      const Info header = container.info ? *container.info : info(input.path, options.limits);
      const std::string text = (options.json ? format_json : format_listing)(input.path, header, container);
      if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
        fail(ErrorCode::io, "cannot write to standard output");
      }
    });
  }
  return console.get_exit_status();
}

}  // namespace subband::cli
