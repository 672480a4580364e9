// The functions of src/transcode/ for the frames and tiles of containers, which subband._transcode calls.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "buffer_view.h"
#include "encoder.h"
#include "options.h"
#include "results.h"
#include "sources.h"
#include "transcode/frame_transcoder.h"
#include "transcode/jpeg_scan_check.h"
#include "transcode/stream_header.h"

namespace subband::python {
namespace {

using namespace nb::literals;

std::span<const uint8_t> get_bytes(const nb::bytes& bytes) {
  return {static_cast<const uint8_t*>(bytes.data()), bytes.size()};
}

// `fields` is a `subband._transcode.recoder.TranscodeSettings`.
FrameSettings to_frame_settings(nb::handle fields) {
  const auto get_field = [&](const char* name) { return nb::getattr(fields, name); };
  FrameSettings settings;
  settings.quality = nb::cast<std::optional<double>>(get_field("quality"));
  if (const nb::object coder = get_field("coder"); !coder.is_none()) settings.coder = to_coder(coder, "coder");
  settings.range_bits = nb::cast<std::optional<int>>(get_field("range_bits"));
  settings.keeps_components = nb::cast<bool>(get_field("keeps_components"));
  settings.is_rgb = nb::cast<bool>(get_field("is_rgb"));
  settings.bits = nb::cast<int>(get_field("bits"));
  if (const nb::object dtype = get_field("container_dtype"); !dtype.is_none())
    settings.container_type = {nb::cast<int>(dtype.attr("itemsize")), nb::cast<char>(dtype.attr("kind")) == 'i'};
  if (const auto range = nb::cast<std::optional<std::pair<int64_t, int64_t>>>(get_field("padding_range")))
    settings.padding_range = {range->first, range->second};
  settings.no_data_value = nb::cast<std::optional<int64_t>>(get_field("no_data_value"));
  return settings;
}

// Converts a tuple of `Item`s and NumPy arrays, which must outlive this object.
struct FrameSources {
  explicit FrameSources(const nb::tuple& sources) : streams(sources.size()) {
    for (const nb::handle source : sources) {
      if (PyTuple_Check(source.ptr())) {
        streams.add(source);
        frames.emplace_back(streams.items.back());
      } else {
        frames.emplace_back(to_samples(source, false));
      }
    }
  }

  Sources streams;
  std::vector<FrameSource> frames;
};

// Returns a list with the converted value of each result, or its error as an exception object.
template <class Value, class Convert>
nb::list to_result_list(const std::vector<std::expected<Value, Error>>& results, const Convert& convert) {
  nb::list list;
  for (const auto& result : results) {
    if (result) {
      list.append(convert(*result));
    } else {
      list.append(get_exception_type(result.error().code())(to_text(result.error().what())));
    }
  }
  return list;
}

nb::list transcode_frame_tuple(const Encoder& encoder, const Decoder& decoder, const nb::tuple& source_objects,
                               nb::handle fields) {
  const FrameSettings settings = to_frame_settings(fields);
  const FrameSources sources(source_objects);
  const auto results = call_without_gil([&] { return transcode_frames(encoder, decoder, sources.frames, settings); });
  return to_result_list(results, [](const CodedFrame& frame) {
    return nb::make_tuple(to_memoryview(frame.codestream), to_texts(frame.notes));
  });
}

nb::list verify_frame_tuple(const Decoder& decoder, const nb::tuple& source_objects,
                            const std::vector<nb::bytes>& copy_objects, nb::handle fields) {
  if (copy_objects.size() != source_objects.size())
    fail(ErrorCode::invalid_argument, "there are {} copies of {} sources", copy_objects.size(), source_objects.size());
  const FrameSettings settings = to_frame_settings(fields);
  const FrameSources sources(source_objects);
  std::vector<Bytes> copies;
  for (const nb::bytes& copy : copy_objects) copies.push_back({get_bytes(copy), nullptr});
  const auto results = call_without_gil([&] { return verify_frames(decoder, sources.frames, copies, settings); });
  return to_result_list(
      results, [](FrameComparison comparison) { return nb::make_tuple(comparison.is_match, comparison.psnr); });
}

Comments to_comments(const std::vector<nb::bytes>& segments) {
  Comments comments;
  for (const nb::bytes& segment : segments) comments.emplace_back(segment.c_str(), segment.size());
  return comments;
}

void bind_stream_header(nb::module_& module) {
  nb::class_<StreamHeader>(module, "StreamHeader")
      .def_prop_ro("process",
                   [](const StreamHeader& header) {
                     // In the order of `CodingProcess`.
                     constexpr std::array kNames{"dct", "lossless", "jpeg_ls", "jpeg2000"};
                     return kNames.at(static_cast<size_t>(header.process));
                   })
      .def_prop_ro("shape",
                   [](const StreamHeader& header) {
                     return nb::make_tuple(header.height, header.width, header.component_count);
                   })
      .def_prop_ro("comments",
                   [](const StreamHeader& header) {
                     nb::list segments;
                     for (const std::string& comment : header.comments)
                       segments.append(nb::bytes(comment.data(), comment.size()));
                     return nb::tuple(segments);
                   })
      .def_prop_ro("is_decodable", &StreamHeader::is_decodable)
      .def_ro("precision", &StreamHeader::precision)
      .def_ro("is_subsampled", &StreamHeader::is_subsampled)
      .def_ro("has_end_marker", &StreamHeader::has_end_marker)
      .def_ro("has_boxes", &StreamHeader::has_boxes)
      .def_ro("is_irreversible", &StreamHeader::is_irreversible)
      .def_ro("has_color_transform", &StreamHeader::has_color_transform);
  module.def("read_jpeg_header", [](const nb::bytes& stream) { return read_jpeg_header(get_bytes(stream)); });
  module.def("read_jpeg2000_header", [](const nb::bytes& stream) { return read_jpeg2000_header(get_bytes(stream)); });
  module.def("has_only_jpeg_tables", [](const nb::bytes& tables) { return has_only_jpeg_tables(get_bytes(tables)); });
  module.def("read_frame_coder", [](const nb::bytes& frame) {
    return read_frame_coder(get_bytes(frame)).transform([](Coder coder) { return to_string(coder); });
  });
  module.def("insert_comments", [](nb::handle codestream, const std::vector<nb::bytes>& comments) {
    const std::string result = insert_comments(BufferView(codestream).get_bytes(), to_comments(comments));
    return nb::bytes(result.data(), result.size());
  });
  module.def("has_comments", [](const nb::bytes& codestream, const std::vector<nb::bytes>& comments) {
    return has_comments(get_bytes(codestream), to_comments(comments));
  });
  module.def(
      "check_jpeg_scans",
      [](const nb::bytes& stream, nb::handle tables) {
        const BufferView tables_view(tables);
        call_without_gil([&] { check_jpeg_scans(get_bytes(stream), tables_view.get_bytes()); });
      },
      "stream"_a, "tables"_a.none());
}

// Returns the packed samples as bytes, or None if they equal `words`.
nb::object extract_array_samples(SampleExtractor& extractor, nb::handle words, const StreamHeader* header) {
  const auto result = extractor.extract_samples(to_samples(words, false), header);
  if (!result) return nb::none();
  return nb::bytes(result->samples.data, result->samples.height * result->samples.row_stride);
}

}  // namespace

void bind_frames(nb::module_& module) {
  bind_stream_header(module);
  nb::class_<SampleExtractor>(module, "SampleExtractor")
      .def(nb::init<int>())
      .def("extract_samples", extract_array_samples, "words"_a, "header"_a.none());
  module.def("compute_bit_depth", [](nb::handle samples) { return compute_bit_depth(to_samples(samples, false)); });
  module.def("transcode_frames", transcode_frame_tuple);
  module.def("verify_frames", verify_frame_tuple);
}

}  // namespace subband::python
