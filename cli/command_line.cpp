#include "command_line.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <map>
#include <ranges>
#include <tuple>

#include "base/fail.h"
#include "base/platform.h"
#include "base/text.h"
#include "interrupts.h"
#include "option_values.h"
#include "subband/system.h"

namespace subband::cli {
namespace {

std::string format_version() {
  const auto cuda_error = cuda_unavailable_reason();
  return format_text("subband {}\nSIMD: {}\nCUDA: {}", version(), simd_target(),
                     cuda_error ? "not usable: " + *cuda_error : "usable");
}

// The library has this path relative to the executable in both the build tree and an installation.
[[noreturn]] void print_openjpeg_directory() {
  const auto directory =
      std::filesystem::canonical(platform::get_executable_path()).parent_path().parent_path() / "lib/subband/openjpeg";
  if (!std::filesystem::exists(directory / "libopenjp2.so.7")) {
    fail(ErrorCode::io, "{} has no libopenjp2.so.7; build with -DSUBBAND_BUILD_OPENJPEG=ON", directory.string());
  }
  std::puts(directory.c_str());
  throw CLI::Success();
}

CLI::Validator make_minimum_validator(int minimum) {
  return CLI::Range(minimum, std::numeric_limits<int>::max()).description("");
}

using ValueHandler = std::function<void(const std::string&)>;

// CLI11 prefixes the option's name only to exceptions of its own types.
ValueHandler wrap_usage_errors(const ValueHandler& handle_value) {
  return [handle_value](const std::string& text) {
    try {
      handle_value(text);
    } catch (const UsageError& error) {
      throw CLI::ValidationError(error.what());
    }
  };
}

// Adds an option whose value is passed to `handle_value`, which may throw UsageError.
CLI::Option* add_text_option(CLI::App& command, const std::string& name, const ValueHandler& handle_value,
                             const std::string& type_name, const std::string& help) {
  return command.add_option(name, CLI::callback_t(), help)->each(wrap_usage_errors(handle_value))->type_name(type_name);
}

template <class Value, class Parse>
CLI::Option* add_parsed_option(CLI::App& command, const std::string& name, Value& value, const Parse& parse,
                               const std::string& type_name, const std::string& help) {
  return add_text_option(
      command, name, [&value, parse](const std::string& text) { value = parse(text); }, type_name, help);
}

template <class Value>
void add_choice_option(CLI::App& command, const std::string& name, Value& value,
                       const std::map<std::string, Value>& choices, const std::string& help) {
  std::vector<std::string> choice_names;
  for (const auto& choice : choices) choice_names.push_back(choice.first);
  const auto parse = [choices](const std::string& choice_name) { return choices.at(choice_name); };
  add_parsed_option(command, name, value, parse, "WORD", help)
      ->transform(CLI::IsMember(choice_names, CLI::ignore_case));
}

// CLI11's `add_flag` would set an absent flag's value to false.
void add_optional_flag(CLI::App& command, const std::string& names, std::optional<bool>& value,
                       const std::string& help) {
  command.add_flag_function(names, [&value](int64_t count) { value = count > 0; }, help);
}

void add_limit_option(CLI::App& command, Limits& limits) {
  const auto handle_value = [&limits](const std::string& text) { parse_limit(text, limits); };
  command.add_option("--limit", "Override a resource limit, such as output_bytes")
      ->type_name("NAME=N")
      ->take_all()
      ->each(wrap_usage_errors(handle_value));
}

// CLI11 would read a path through a stream, which stops at a space.
void add_input_option(CLI::App& command, std::vector<std::filesystem::path>& inputs) {
  const auto handle_value = [&inputs](const CLI::results_t& names) {
    inputs.assign(names.begin(), names.end());
    return true;
  };
  command.add_option("input", handle_value, "Input files and directories")
      ->type_name("PATH")
      ->required()
      ->expected(1, -1)
      ->allow_extra_args();
}

void add_job_options(CLI::App& command, JobOptions& options) {
  add_input_option(command, options.inputs);
  command
      .add_option_function<std::string>(
          "-o,--output", [&options](const std::string& name) { options.output = name; },
          "Output file, or a directory that exists or ends in /")
      ->type_name("PATH")
      ->required();
  add_choice_option(
      command, "--backend", options.backend,
      {{"auto", Backend::automatic}, {"cpu", Backend::cpu}, {"cuda", Backend::cuda}, {"metal", Backend::metal}},
      "Compute backend (default: auto)");
  command.add_option("--threads", options.threads, "Host threads (default: all)")->check(make_minimum_validator(1));
  add_limit_option(command, options.limits);
  CLI::Option* overwrite = command.add_flag("--overwrite", options.overwrite, "Replace existing outputs");
  command.add_flag("--skip-existing", options.skip_existing, "Resume: keep existing outputs unless they are truncated")
      ->excludes(overwrite);
  command.add_flag("-q,--quiet", options.quiet, "Print errors only");
}

void add_tables_option(CLI::App& command, Request& request) {
  add_parsed_option(command, "--tables", request.tables, read_tables, "PATH",
                    "File with the tables for abbreviated JPEG inputs")
      ->check(CLI::ExistingFile.description(""));
}

// Returns the options, none of which applies to --planes.
std::vector<CLI::Option*> add_processing_options(CLI::App& command, DecodeCommand& options) {
  using enum Resample;
  Processing& processing = options.request.processing;
  CLI::Option* size =
      add_parsed_option(command, "--size", processing.size, parse_size, "WxH", "Resize the result to this size");
  add_choice_option(
      command, "--resample", processing.resample,
      {{"nearest", nearest}, {"box", box}, {"bilinear", bilinear}, {"bicubic", bicubic}, {"lanczos", lanczos}},
      "The filter of --size (default: bilinear)");
  command.get_option("--resample")->needs(size);
  CLI::Option* srgb = command.add_flag("--srgb", options.srgb, "Render to 8-bit sRGB, through the ICC profile");
  CLI::Option* rescale = command.add_flag_callback(
      "--rescale", [&processing] { processing.rescale.emplace(); }, "Write DICOM modality values, as float32");
  const auto handle_window = [&options](const std::string& text) {
    options.uses_file_window = text == "auto";
    if (!options.uses_file_window) options.request.processing.window = parse_window(text);
  };
  CLI::Option* window = add_text_option(command, "--window", handle_window, "auto|C,W",
                                        "Apply the file's own window, or this center and width");
  return {size, srgb, rescale, window};
}

// Adds the options that select an image of a file. `command` has all other options of `decode`.
void add_image_selection_options(CLI::App& command, DecodeCommand& options) {
  command.add_option("--level", options.level, "Pyramid level of a slide (default: 0, the full resolution)")
      ->check(make_minimum_validator(0))
      ->excludes("--reduce");
  const auto handle_frame = [&options](const std::string& text) {
    options.writes_all_frames = text == "all";
    if (!options.writes_all_frames) options.frame = parse_frame_index(text);
  };
  add_text_option(command, "--frame", handle_frame, "N|all", "One frame of a multi-frame file, or each to STEM_N")
      ->excludes("--planes");
  CLI::Option* thumbnail = add_parsed_option(command, "--thumbnail", options.thumbnail, parse_size, "WxH",
                                             "Write a thumbnail that fits in this size");
  CLI::Option* associated = add_parsed_option(command, "--associated", options.associated_image, std::identity(),
                                              "NAME", "Write this associated image of a slide, such as label");
  for (const char* name : {"--region", "--reduce", "--level", "--layers", "--color", "--planes", "--size", "--rescale",
                           "--window", "--frame"}) {
    thumbnail->excludes(name);
    associated->excludes(name);
  }
  associated->excludes(thumbnail);
}

void add_decode_options(CLI::App& command, DecodeCommand& options) {
  Request& request = options.request;
  add_job_options(command, options);
  command.add_option("--format", options.format, "Output format in a directory (default: png, or npy with --planes)")
      ->check(CLI::IsMember({"png", "tif", "pnm", "npy"}))
      ->type_name("WORD");
  add_parsed_option(command, "--region", request.region, parse_region, "X,Y,W,H",
                    "Decode only this rectangle, in full-resolution pixels");
  command.add_option("--reduce", request.reduce, "Resolution levels to discard; each halves the size")
      ->check(make_minimum_validator(0));
  command
      .add_option_function<int>(
          "--layers", [&request](int layers) { request.layers = layers; }, "Maximum number of quality layers to decode")
      ->check(make_minimum_validator(1));
  add_choice_option(
      command, "--color", request.color,
      {{"auto", Color::automatic}, {"stored", Color::stored}, {"ycbcr", Color::ycbcr}, {"rgb", Color::rgb}},
      "stored disables color conversion; ycbcr and rgb override the stored color space (default: auto)");
  add_tables_option(command, request);
  CLI::Option* planes = command.add_flag("--planes", options.planes, "Write each component as coded to STEM_N.npy");
  for (CLI::Option* option : add_processing_options(command, options)) option->excludes(planes);
  command.add_flag("--partial", request.partial,
                   "Write the decodable part of a truncated or corrupt file, with a warning");
  add_image_selection_options(command, options);
}

void add_rate_options(CLI::App& command, EncodeOptions& coding) {
  command.add_option("--quality", coding.quality, "Lossy: 1 to 100");
  command.add_option("--step", coding.step, "Lossy: quantizer step size, as a fraction of the sample range");
  command.add_option("--bpp", coding.bpp, "Lossy: maximum bits per pixel of the file");
  add_choice_option(command, "--visual-weighting", coding.visual_weighting, {{"on", true}, {"off", false}},
                    "Weight subbands by contrast sensitivity (default: on for color with --quality)");
  command.add_option("--layers", coding.layers, "Quality layers (default: 1)");
  add_parsed_option(command, "--layer-bpp", coding.layer_bpp, parse_rates, "B,B,...",
                    "Cumulative bits per pixel of each layer; a last layer holds the rest");
  add_parsed_option(command, "--roi", coding.region_of_interest, parse_region, "X,Y,W,H",
                    "A region of interest, which is coded first");
}

void add_layout_options(CLI::App& command, EncodeOptions& coding) {
  using enum ProgressionOrder;
  command.add_option("--levels", coding.levels, "DWT decomposition levels (default: 5)");
  add_parsed_option(command, "--block", coding.block, parse_size, "WxH", "Code-block size (default: 64x64)");
  add_parsed_option(command, "--precincts", coding.precincts, parse_sizes, "WxH,...",
                    "Precinct sizes, from the full resolution down");
  add_parsed_option(command, "--tile", coding.tile, parse_size, "WxH", "Tile size (default: 1024 in jph, else one)");
  const auto handle_origin = [&coding](const std::string& text) {
    std::tie(coding.origin_x, coding.origin_y) = parse_point(text);
  };
  add_text_option(command, "--origin", handle_origin, "X,Y", "Image offset on the reference grid");
  add_choice_option(command, "--progression", coding.progression,
                    {{"lrcp", lrcp}, {"rlcp", rlcp}, {"rpcl", rpcl}, {"pcrl", pcrl}, {"cprl", cprl}},
                    "Progression order (default: rpcl, or lrcp with layers)");
  add_choice_option(command, "--tile-parts", coding.tile_parts,
                    {{"none", TileParts::none},
                     {"resolution", TileParts::resolution},
                     {"layer", TileParts::layer},
                     {"component", TileParts::component}},
                    "Start a tile-part wherever this changes");
  add_optional_flag(command, "--tlm,!--no-tlm", coding.tlm,
                    "Write TLM markers with tile-part lengths (default: on in jph)");
  add_optional_flag(command, "--plt,!--no-plt", coding.plt,
                    "Write PLT markers with packet lengths (default: on in jph)");
  command.add_flag("--sop", coding.sop, "Write an SOP marker before each packet");
  command.add_flag("--eph", coding.eph, "Write an EPH marker after each packet header");
}

void add_coder_option(CLI::App& command, std::optional<Coder>& coder) {
  add_choice_option(command, "--coder", coder, {{"ht", Coder::ht}, {"classic", Coder::classic}},
                    "The block coder (default: classic for jp2, else ht)");
}

void add_encode_options(CLI::App& command, EncodeCommand& options) {
  EncodeOptions& coding = options.coding;
  add_job_options(command, options);
  command
      .add_option("--format", options.format,
                  "Output format in a directory (default: jph, or jp2 for the classic coder)")
      ->check(CLI::IsMember({"jph", "jp2", "j2k"}))
      ->type_name("WORD");
  add_coder_option(command, coding.coder);
  add_choice_option(command, "--preset", coding.preset, {{"dicom", Preset::dicom}}, "DICOM's lossless HTJ2K with RPCL");
  add_rate_options(command, coding);
  command
      .add_option("--bits", options.bits,
                  "Bit depth, if it is less than the input declares, and the range that --quality refers to")
      ->check(CLI::Range(1, 32));
  add_choice_option(
      command, "--color", options.color,
      {{"gray", ColorSpace::gray}, {"rgb", ColorSpace::rgb}, {"ycbcr", ColorSpace::ycbcr}, {"cmyk", ColorSpace::cmyk}},
      "Override the input's color space");
  add_choice_option(command, "--alpha", options.alpha,
                    {{"none", Alpha::none}, {"straight", Alpha::straight}, {"premultiplied", Alpha::premultiplied}},
                    "Override whether the last channel is alpha");
  add_choice_option(command, "--color-transform", coding.color_transform, {{"on", true}, {"off", false}},
                    "Multi-component transform: RCT or ICT (default: on for RGB)");
  add_layout_options(command, coding);
}

void add_transcode_options(CLI::App& command, TranscodeCommand& options) {
  add_job_options(command, options);
  command
      .add_option("--format", options.format,
                  "Output format in a directory (default: jph); jxr wraps raw JPEG XR codestreams")
      ->check(CLI::IsMember({"jph", "jp2", "j2k", "jxr"}))
      ->type_name("WORD");
  add_coder_option(command, options.coding.coder);
  command.add_option("--quality", options.coding.quality, "Lossy: 1 to 100");
  command
      .add_option("--bits", options.coding.bits, "The range that --quality refers to (default: what the samples use)")
      ->check(CLI::Range(1, 32));
  command.add_flag("--verify", options.coding.verify, "Decode and compare before an output gets its name");
  add_choice_option(
      command, "--color", options.request.color,
      {{"auto", Color::automatic}, {"stored", Color::stored}, {"ycbcr", Color::ycbcr}, {"rgb", Color::rgb}},
      "Override the stored color space; stored never converts to RGB (default: auto)");
  add_tables_option(command, options.request);
  command.add_flag("--container-has-color", options.coding.container_has_color,
                   "Allow a raw codestream whose color space only its container records");
}

}  // namespace

Command parse_command_line(std::span<const std::string> arguments) {
  CLI::App app(
      "Decodes and encodes JPEG 2000 and HTJ2K, and decodes and transcodes JPEG and JPEG XR, on SIMD CPUs and with "
      "CUDA.",
      "subband");
  app.set_version_flag("--version", format_version, "Print the version, the SIMD target and the state of CUDA");
  app.add_flag_callback("--openjpeg-library-dir", print_openjpeg_directory,
                        "Print the directory of the drop-in libopenjp2.so.7, for LD_LIBRARY_PATH")
      ->trigger_on_parse();
  app.require_subcommand(1);

  InfoCommand info_options;
  CLI::App* info = app.add_subcommand("info", "Describe images without decoding them");
  add_input_option(*info, info_options.inputs);
  add_limit_option(*info, info_options.limits);
  info->add_flag("--json", info_options.json, "Print a line of JSON for each file");

  DecodeCommand decode_options;
  add_decode_options(*app.add_subcommand("decode", "Decode images, DICOM files and slides to PNG, TIFF, PNM or NPY"),
                     decode_options);

  EncodeCommand encode_options;
  CLI::App* encode = app.add_subcommand("encode", "Encode PNG, TIFF, PNM or NPY, losslessly by default");
  add_encode_options(*encode, encode_options);

  TranscodeCommand transcode_options;
  CLI::App* transcode =
      app.add_subcommand("transcode", "Convert JPEG, JPEG 2000, JPEG XR, DICOM or slides to HTJ2K, exactly by default");
  add_transcode_options(*transcode, transcode_options);

  // CLI11 expects the arguments in reverse order, and would parse a file name in brackets as a list.
  std::vector<std::string> reversed_arguments;
  for (const std::string& argument : std::views::reverse(arguments))
    reversed_arguments.push_back(argument.starts_with('[') ? "./" + argument : argument);
  try {
    app.parse(reversed_arguments);
  } catch (const CLI::Success& early_exit) {
    app.exit(early_exit);
    return {};
  } catch (const CLI::ParseError& error) {
    throw UsageError(format_text("{}; see subband --help", error.what()));
  }
  if (transcode->parsed()) return transcode_options;
  if (encode->parsed()) return encode_options;
  if (info->parsed()) return info_options;
  return decode_options;
}

int run_with_error_reporting(const std::function<int()>& run_command) {
  try {
    const int status = run_command();
    deliver_interrupt();
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("subband: out of memory\n", stderr);
    return kExitFailure;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "subband: %s\n", escape_control_characters(error.what()).c_str());
    return dynamic_cast<const UsageError*>(&error) != nullptr ? kExitUsage : kExitFailure;
  }
}

}  // namespace subband::cli
