#include "container_reader.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/limit_names.h"
#include "base/text.h"
#include "inputs.h"

namespace subband::cli {
namespace {

using Json = nlohmann::ordered_json;

// JSON cannot hold arbitrary bytes, such as a file name that is not UTF-8.
std::string encode_hex(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const uint8_t byte : bytes) text.append({kDigits[byte >> 4], kDigits[byte & 15]});
  return text;
}

std::vector<uint8_t> decode_hex(const Json& value) {
  if (value.is_null()) return {};
  const auto& text = value.get_ref<const std::string&>();
  std::vector<uint8_t> bytes(text.size() / 2);
  for (size_t index = 0; index < bytes.size(); ++index)
    std::from_chars(&text[2 * index], &text[2 * index + 2], bytes[index], 16);
  return bytes;
}

// Returns `last` for any other name.
template <class Enum>
Enum parse_enumerator(const Json& name, Enum last) {
  for (int value = 0; value < static_cast<int>(last); ++value) {
    if (to_string(static_cast<Enum>(value)) == name.get<std::string>()) return static_cast<Enum>(value);
  }
  return last;
}

std::optional<PixelDensity> parse_density(const Json& pair) {
  return pair.is_null() ? std::nullopt : std::optional(PixelDensity{pair.at(0), pair.at(1)});
}

// `fields` has the fields of `subband.Info`. Named tuples are arrays.
Info parse_info(const Json& fields) {
  Info info;
  // The format of tiles that a library decompresses is the name of their compression.
  info.format = parse_enumerator(fields.at("format"), Format::raw);
  info.coder = parse_enumerator(fields.at("coder"), Coder::raw);
  info.type = parse_enumerator(fields.at("dtype"), SampleType::float64);
  info.color = parse_enumerator(fields.at("color"), ColorSpace::lab);
  info.width = fields.at("width");
  info.height = fields.at("height");
  info.channels = fields.at("channels");
  info.origin_x = fields.at("origin").at(0);
  info.origin_y = fields.at("origin").at(1);
  info.tile_width = fields.at("tile_width");
  info.tile_height = fields.at("tile_height");
  info.tiles = fields.at("tiles");
  info.levels = fields.at("levels");
  info.layers = fields.at("layers");
  info.reversible = fields.at("reversible");
  info.has_palette = fields.at("has_palette");
  info.orientation = fields.at("orientation");
  info.icc = decode_hex(fields.at("icc"));
  info.capture_resolution = parse_density(fields.at("capture_resolution"));
  info.display_resolution = parse_density(fields.at("display_resolution"));
  for (const Json& entry : fields.at("components"))
    info.components.push_back({entry.at(0), entry.at(1), entry.at(2), entry.at(3), entry[4].at(0), entry[4].at(1)});
  for (const Json& entry : fields.at("channel_info")) {
    const Alpha alpha = entry.at(2) == "straight" ? Alpha::straight : Alpha::premultiplied;
    info.channel_info.push_back({entry.at(0), entry.at(1), entry.at(2).is_null() ? Alpha::none : alpha});
  }
  for (const Json& entry : fields.at("lab_axes")) info.lab_axes.push_back({entry.at(0), entry.at(1)});
  for (const Json& entry : fields.at("xml")) {
    const std::vector<uint8_t> text = decode_hex(entry.at(1));
    info.xml.push_back({entry.at(0), {text.begin(), text.end()}});
  }
  for (const Json& entry : fields.at("uuids")) {
    UuidBox& box = info.uuids.emplace_back(UuidBox{.data = decode_hex(entry.at(1))});
    std::vector<uint8_t> id = decode_hex(entry.at(0));
    id.resize(box.id.size());
    std::ranges::copy(id, box.id.begin());
  }
  return info;
}

Json make_json_size(const std::optional<Size>& size) { return size ? Json{size->width, size->height} : Json(); }

// The keys are the fields of `_command_images.Settings`.
Json make_settings(const DecodeCommand& options, bool needs_georeference) {
  constexpr std::array kColorNames{"auto", "stored", "ycbcr", "rgb"};
  constexpr std::array kResampleNames{"nearest", "box", "bilinear", "bicubic", "lanczos"};
  const Request& request = options.request;
  const Processing& processing = request.processing;
  const auto& region = request.region;
  const auto& window = processing.window;
  Json limits = Json::object();
  for (const auto& [name, field] : kLimitFields) limits[std::string(name)] = options.limits.*field;
  Json inputs = Json::array();
  for (const auto& input : options.inputs) inputs.push_back(encode_hex(input.native()));
  return {{"inputs", inputs},
          {"backend", to_string(options.backend)},
          {"threads", options.threads > 0 ? Json(options.threads) : Json()},
          {"limits", limits},
          {"region", region ? Json{region->x, region->y, region->width, region->height} : Json()},
          {"level", options.level},
          {"reduce", request.reduce},
          {"frame", options.writes_all_frames ? Json("all") : (options.frame ? Json(*options.frame) : Json())},
          {"thumbnail", make_json_size(options.thumbnail)},
          {"associated", options.associated_image ? Json(*options.associated_image) : Json()},
          {"needs_georeference", needs_georeference},
          {"options",
           {{"layers", request.layers ? Json(*request.layers) : Json()},
            {"color", kColorNames.at(static_cast<size_t>(request.color))},
            {"partial", request.partial},
            {"size", make_json_size(processing.size)},
            {"resample", kResampleNames.at(static_cast<size_t>(processing.resample))},
            {"rescale", processing.rescale.has_value()},
            {"window", window ? Json{window->center, window->width} : Json(options.uses_file_window)}}}};
}

// libc++ has no std::char_traits<uint8_t>, which nlohmann's parser would need for the bytes themselves.
Json parse_json(const std::vector<uint8_t>& message) {
  return Json::parse(std::string(message.begin(), message.end()));
}

// Throws the error that `message` reports.
Json parse_reply(const std::vector<uint8_t>& message) {
  Json reply = parse_json(message);
  if (reply.contains("error")) throw Error(ErrorCode::invalid_data, reply.at("error").get<std::string>());
  return reply;
}

}  // namespace

std::vector<std::filesystem::path> ContainerReader::get_input_names() {
  if (std::ranges::none_of(options_.inputs, is_url)) return options_.inputs;
  if (!process_ && !start_error_) start_python();
  if (!start_error_) return input_names_;
  std::vector<std::filesystem::path> names = options_.inputs;
  for (size_t index = 0; index < names.size(); ++index) {
    if (is_url(names[index])) names[index] = format_text("url://argument-{}", index + 1);
  }
  return names;
}

ContainerDescription ContainerReader::describe_file(const std::filesystem::path& file) {
  send_request("describe", {&file, 1});
  const Json reply = parse_reply(receive_message());
  ContainerDescription description;
  reply.at("warnings").get_to(description.warnings);
  if (!reply.contains("info")) return description;
  description.info = parse_info(reply.at("info"));
  description.details_json = reply.at("details").dump();
  reply.at("lines").get_to(description.detail_lines);
  return description;
}

ContainerEstimate ContainerReader::estimate_results(const std::filesystem::path& file) {
  send_request("estimate", {&file, 1});
  const Json reply = parse_reply(receive_message());
  return {reply.value("bytes", 0.0), reply.value("input_bytes", uint64_t{0}), reply.value("frame_count", size_t{1})};
}

void ContainerReader::start_decoding(std::span<const Job* const> jobs) {
  std::vector<std::filesystem::path> files;
  files.reserve(jobs.size());
  for (const Job* job : jobs) files.push_back(job->input);
  send_request("decode", files);
}

ReplyPart ContainerReader::receive_part() {
  const Json reply = parse_json(receive_message());
  ReplyPart part;
  if (reply.contains("info")) {
    part.header = parse_info(reply.at("info"));
    part.geojp2 = decode_hex(reply.at("geojp2"));
  } else if (reply.contains("rows")) {
    part.rows = receive_message();
  } else {
    part.is_last = true;
    reply.at("warnings").get_to(part.warnings);
    if (reply.contains("error")) part.error = reply.at("error").get<std::string>();
  }
  return part;
}

void ContainerReader::start_python() {
  try {
    process_.emplace("subband._command");
    process_->send_message(
        make_settings(options_, needs_georeference_).dump(-1, ' ', true, Json::error_handler_t::replace));
    const Json reply = parse_json(process_->receive_message());
    input_names_.clear();
    for (const Json& encoded_name : reply.at("inputs")) {
      const std::vector<uint8_t> name = decode_hex(encoded_name);
      input_names_.emplace_back(std::string(name.begin(), name.end()));
    }
  } catch (const Error& error) {
    process_.reset();
    start_error_ = error;
  }
}

void ContainerReader::send_request(std::string_view verb, std::span<const std::filesystem::path> files) {
  if (!process_ && !start_error_) start_python();
  if (start_error_) throw Error(*start_error_);
  Json request = Json::array({verb});
  for (const std::filesystem::path& file : files) request.push_back(encode_hex(file.native()));
  try {
    process_->send_message(request.dump());
  } catch (const Error&) {
    process_.reset();
    throw;
  }
}

std::vector<uint8_t> ContainerReader::receive_message() try {
  if (!process_) fail(ErrorCode::io, "Python exited while it decoded another file");
  return process_->receive_message();
} catch (const std::exception&) {
  process_.reset();
  throw;
}

}  // namespace subband::cli
