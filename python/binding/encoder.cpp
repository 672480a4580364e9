// subband._core.Encoder. The package keeps each array alive during the call, and passes any that is not a simple NumPy
// array as a `subband._pictures.ImageSequence`.
#include "encoder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "options.h"
#include "results.h"
#include "sources.h"

namespace subband::python {
namespace {

using namespace nb::literals;

bool is_sequence(nb::handle value) {
  const bool has_length = PySequence_Size(value.ptr()) >= 0;
  PyErr_Clear();
  return has_length && !PyUnicode_Check(value.ptr()) && !PyBytes_Check(value.ptr());
}

// `count` is the required length, or 0 for any length.
template <class Convert>
auto to_vector(nb::handle values, std::string_view parameter_name, size_t count, Convert convert) {
  if (!is_sequence(values) || (count != 0 && nb::len(values) != count)) {
    fail(ErrorCode::invalid_argument, "{} must be a sequence{}", parameter_name,
         count != 0 ? format_text(" of {}", count) : "");
  }
  std::vector<decltype(convert(values, parameter_name))> converted;
  for (const nb::handle value : values) converted.push_back(convert(value, parameter_name));
  return converted;
}

double to_number(nb::handle number, std::string_view parameter_name) {
  double value = 0;
  if (!nb::try_cast(number, value))
    fail(ErrorCode::invalid_argument, "{} must be a number, not {}", parameter_name, get_type_name(number));
  return value;
}

Size to_size(nb::handle size, std::string_view parameter_name) {
  const auto sides = is_sequence(size) ? to_vector(size, parameter_name, 2, to_integer<int64_t>)
                                       : std::vector{to_integer<int64_t>(size, parameter_name)};
  return {sides.front(), sides.back()};
}

PixelDensity to_density(nb::handle pair, std::string_view parameter_name) {
  const auto values = to_vector(pair, parameter_name, 2, to_number);
  return {values[0], values[1]};
}

// Accepts a bytes-like object, or text, which it encodes as UTF-8.
template <class Container>
Container copy_bytes(nb::handle data, std::string_view parameter_name) {
  const bool is_text = PyUnicode_Check(data.ptr());
  if (!is_text && !PyObject_CheckBuffer(data.ptr()))
    fail(ErrorCode::invalid_argument, "{} must be bytes, not {}", parameter_name, get_type_name(data));
  const nb::bytes bytes(is_text ? data.attr("encode")() : nb::borrow(data));
  return Container(bytes.c_str(), bytes.c_str() + bytes.size());
}

XmlBox to_xml(nb::handle box, std::string_view parameter_name) {
  return {{}, copy_bytes<std::string>(nb::getattr(box, "text", box), parameter_name)};
}

UuidBox to_uuid(nb::handle pair, std::string_view parameter_name) {
  const auto parts = to_vector(pair, "each of uuids", 2, [&](nb::handle part, std::string_view) {
    return copy_bytes<std::vector<uint8_t>>(nb::getattr(part, "bytes", part), parameter_name);
  });
  UuidBox box{{}, parts[1]};
  if (parts[0].size() != box.id.size())
    fail(ErrorCode::invalid_argument, "the id of a UUID box must be a UUID or 16 bytes, not {} bytes", parts[0].size());
  std::ranges::copy(parts[0], box.id.begin());
  return box;
}

int to_bounded_integer(nb::handle number, std::string_view parameter_name, int max_value) {
  const int value = to_integer<int>(number, parameter_name);
  if (value < 1 || value > max_value)
    fail(ErrorCode::invalid_argument, "{} is {}, and must be 1 to {}", parameter_name, value, max_value);
  return value;
}

// The fields of `subband.Description`. Each list is empty, or has one entry for all planes or one for each.
struct Description {
  Picture picture;
  std::vector<int> bits;
  std::vector<std::vector<int>> subsampling;

  // Returns false if `name` is not a field.
  bool set_field(std::string_view name, nb::handle value) {
    const auto to_bit_depth = [](nb::handle number, std::string_view parameter_name) {
      return to_bounded_integer(number, parameter_name, 32);
    };
    const auto to_subsampling = [](nb::handle pair, std::string_view) {
      return to_vector(pair, "each of subsampling", 2, [](nb::handle factor, std::string_view parameter_name) {
        return to_bounded_integer(factor, parameter_name, 255);
      });
    };
    const bool is_present = !value.is_none();
    if (name == "bits") {
      if (is_present)
        bits = is_sequence(value) ? to_vector(value, name, 0, to_bit_depth) : std::vector{to_bit_depth(value, name)};
    } else if (name == "subsampling") {
      if (is_present) subsampling = to_vector(value, name, 0, to_subsampling);
    } else if (name == "color") {
      using enum ColorSpace;
      if (is_present)
        picture.color = to_choice<ColorSpace>(
            value, name,
            {{"unknown", unknown}, {"gray", gray}, {"rgb", rgb}, {"ycbcr", ycbcr}, {"cmyk", cmyk}, {"lab", lab}});
    } else if (name == "alpha") {
      if (is_present)
        picture.alpha =
            to_choice<Alpha>(value, name, {{"straight", Alpha::straight}, {"premultiplied", Alpha::premultiplied}});
    } else if (name == "icc") {
      if (PyUnicode_Check(value.ptr()))
        fail(ErrorCode::invalid_argument, "icc must be a profile's bytes, not its name");
      if (is_present) picture.icc = copy_bytes<std::vector<uint8_t>>(value, name);
    } else if (name == "capture_resolution") {
      if (is_present) picture.capture_resolution = to_density(value, name);
    } else if (name == "display_resolution") {
      if (is_present) picture.display_resolution = to_density(value, name);
    } else if (name == "xml") {
      if (is_present) picture.xml = to_vector(value, name, 0, to_xml);
    } else if (name == "uuids") {
      if (is_present) picture.uuids = to_vector(value, name, 0, to_uuid);
    } else {
      return false;
    }
    return true;
  }
};

// Converts a `subband.Options` value that is not None, and stores it in `options`.
using Setter = void (*)(EncodeOptions& options, nb::handle value, std::string_view name);

template <auto kField, auto kConvert>
void set_option(EncodeOptions& options, nb::handle value, std::string_view name) {
  options.*kField = kConvert(value, name);
}

bool to_flag(nb::handle flag, std::string_view parameter_name) {
  if (PyUnicode_Check(flag.ptr()))
    fail(ErrorCode::invalid_argument, "{} must be True or False, not a string", parameter_name);
  return static_cast<bool>(nb::bool_(flag));
}

Format to_format(nb::handle choice_name, std::string_view parameter_name) {
  return to_choice<Format>(choice_name, parameter_name,
                           {{"jph", Format::jph}, {"jp2", Format::jp2}, {"j2k", Format::j2k}});
}

Preset to_preset(nb::handle choice_name, std::string_view parameter_name) {
  return to_choice<Preset>(choice_name, parameter_name, {{"dicom", Preset::dicom}});
}

ProgressionOrder to_progression(nb::handle choice_name, std::string_view parameter_name) {
  using enum ProgressionOrder;
  const nb::object lower = PyUnicode_Check(choice_name.ptr()) ? choice_name.attr("lower")() : nb::borrow(choice_name);
  return to_choice<ProgressionOrder>(lower, parameter_name,
                                     {{"lrcp", lrcp}, {"rlcp", rlcp}, {"rpcl", rpcl}, {"pcrl", pcrl}, {"cprl", cprl}});
}

TileParts to_tile_parts(nb::handle choice_name, std::string_view parameter_name) {
  using enum TileParts;
  return to_choice<TileParts>(choice_name, parameter_name,
                              {{"resolution", resolution}, {"layer", layer}, {"component", component}});
}

std::vector<double> to_numbers(nb::handle numbers, std::string_view parameter_name) {
  return to_vector(numbers, parameter_name, 0, to_number);
}

std::vector<Size> to_sizes(nb::handle sizes, std::string_view parameter_name) {
  return is_sequence(sizes) ? to_vector(sizes, parameter_name, 0, to_size)
                            : std::vector{to_size(sizes, parameter_name)};
}

Rect to_region(nb::handle region, std::string_view parameter_name) {
  const auto values = to_vector(region, parameter_name, 4, to_integer<int64_t>);
  return {values[0], values[1], values[2], values[3]};
}

void set_origin(EncodeOptions& options, nb::handle value, std::string_view name) {
  const auto origin = to_vector(value, name, 2, to_integer<int64_t>);
  options.origin_x = origin[0];
  options.origin_y = origin[1];
}

int to_range_bits(nb::handle value, std::string_view parameter_name) {
  if (PyUnicode_Check(value.ptr())) return to_choice<int>(value, parameter_name, {{"auto", kMeasuredRange}});
  return to_bounded_integer(value, parameter_name, 32);
}

ValueRange to_value_range(nb::handle values, std::string_view parameter_name) {
  const auto [min, max] = to_size(values, parameter_name);
  return {min, max};
}

constexpr std::pair<std::string_view, Setter> kSetters[] = {
    {"coder", set_option<&EncodeOptions::coder, to_coder>},
    {"format", set_option<&EncodeOptions::format, to_format>},
    {"preset", set_option<&EncodeOptions::preset, to_preset>},
    {"quality", set_option<&EncodeOptions::quality, to_number>},
    {"range_bits", set_option<&EncodeOptions::range_bits, to_range_bits>},
    {"no_data", set_option<&EncodeOptions::no_data, to_value_range>},
    {"step", set_option<&EncodeOptions::step, to_number>},
    {"bpp", set_option<&EncodeOptions::bpp, to_number>},
    {"visual_weighting", set_option<&EncodeOptions::visual_weighting, to_flag>},
    {"layers", set_option<&EncodeOptions::layers, to_integer<int>>},
    {"layer_bpp", set_option<&EncodeOptions::layer_bpp, to_numbers>},
    {"roi", set_option<&EncodeOptions::region_of_interest, to_region>},
    {"levels", set_option<&EncodeOptions::levels, to_integer<int>>},
    {"block", set_option<&EncodeOptions::block, to_size>},
    {"precincts", set_option<&EncodeOptions::precincts, to_sizes>},
    {"tile", set_option<&EncodeOptions::tile, to_size>},
    {"origin", set_origin},
    {"progression", set_option<&EncodeOptions::progression, to_progression>},
    {"tile_parts", set_option<&EncodeOptions::tile_parts, to_tile_parts>},
    {"color_transform", set_option<&EncodeOptions::color_transform, to_flag>},
    {"tlm", set_option<&EncodeOptions::tlm, to_flag>},
    {"plt", set_option<&EncodeOptions::plt, to_flag>},
    {"sop", set_option<&EncodeOptions::sop, to_flag>},
    {"eph", set_option<&EncodeOptions::eph, to_flag>},
};

// `options` is null if only the fields of a description are allowed.
void read_keywords(const nb::dict& keywords, Description& description, EncodeOptions* options) {
  for (const auto& [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    if (description.set_field(name, value)) continue;
    const auto* setter = std::ranges::find(kSetters, name, &std::pair<std::string_view, Setter>::first);
    if (options == nullptr || setter == std::end(kSetters)) {
      fail(ErrorCode::invalid_argument, "{} is not {}", name,
           options != nullptr ? "an option of encoding" : "a field of a picture");
    }
    if (!value.is_none()) setter->second(*options, value, name);
  }
}

// Sets the sizes and strides of `samples` from an array's two or three axes.
void set_layout(Samples& samples, std::span<const ssize_t> shape, const ssize_t* strides, bool is_planar) {
  // NumPy allows any stride on an axis of size 1.
  const auto get_axis = [&](size_t axis_index) -> std::pair<int64_t, int64_t> {
    const int64_t size = axis_index < shape.size() ? shape[axis_index] : 1;
    return {size, size == 1 ? samples.sample_bytes : strides[axis_index]};
  };
  const size_t first = is_planar && shape.size() == 3 ? 1 : 0;
  std::tie(samples.height, samples.row_stride) = get_axis(first);
  std::tie(samples.width, samples.pixel_stride) = get_axis(first + 1);
  std::tie(samples.channels, samples.channel_stride) = get_axis((first + 2) % 3);
}

Picture to_picture(std::vector<Samples> planes, Description description) {
  const auto get_entry = [&](const auto& list, size_t index, std::string_view name) {
    if (list.size() != 1 && list.size() != planes.size()) {
      fail(ErrorCode::invalid_argument, "{} has {} entries for {} planes", name, list.size(), planes.size());
    }
    return list[list.size() == 1 ? 0 : index];
  };
  for (size_t index = 0; index < planes.size(); ++index) {
    if (!description.bits.empty()) planes[index].bits = get_entry(description.bits, index, "bits");
    if (description.subsampling.empty()) continue;
    const std::vector<int> factors = get_entry(description.subsampling, index, "subsampling");
    planes[index].subsampling_x = factors[0];
    planes[index].subsampling_y = factors[1];
  }
  description.picture.planes = std::move(planes);
  return std::move(description.picture);
}

// Returns the first image of a `subband._pictures.ImageSequence`.
Picture make_first_picture(nb::handle sequence, bool is_planar, Description description) {
  if (!sequence[4].is_none()) read_keywords(nb::cast<nb::dict>(sequence[4]), description, nullptr);
  if (!sequence[1].is_none()) description.picture.device = Device::cuda(nb::cast<int>(sequence[1]));
  std::vector<Samples> planes;
  for (const nb::handle plane : sequence[0]) planes.push_back(to_samples(plane, is_planar));
  return to_picture(std::move(planes), std::move(description));
}

// Implements the buffer protocol for `Bytes`.
int get_bytes_buffer(PyObject* self, Py_buffer* view, int flags) {
  const std::span<const uint8_t> data = nb::inst_ptr<Bytes>(self)->data;
  return PyBuffer_FillInfo(view, self, const_cast<uint8_t*>(data.data()), std::ssize(data), 1, flags);
}

// Returns a list with a memoryview or None for each item, the errors, and the route.
nb::tuple to_results(const EncodedBatch& batch) {
  nb::list outputs;
  for (const Bytes& bytes : batch.outputs) outputs.append(bytes.data.empty() ? nb::none() : to_memoryview(bytes));
  return nb::make_tuple(outputs, to_tuples(batch.errors), to_tuple(batch.route));
}

nb::tuple encode_batch(const Encoder& encoder, const nb::list& sequences, bool is_planar, const nb::dict& keywords,
                       std::optional<uintptr_t> stream) {
  EncodeOptions options;
  Description shared_description;
  read_keywords(keywords, shared_description, &options);
  if (stream) options.stream = reinterpret_cast<void*>(*stream);
  std::vector<Picture> pictures;
  std::map<size_t, Error> failures;
  for (const nb::handle sequence : sequences) {
    const bool is_array = !PyTuple_Check(sequence.ptr());
    Picture picture;
    std::optional<Error> failure;
    try {
      picture = is_array ? to_picture({to_samples(sequence, is_planar)}, shared_description)
                         : make_first_picture(sequence, is_planar, shared_description);
    } catch (const Error& error) {
      failure = error;
    }
    const auto image_stride = is_array ? 0 : nb::cast<int64_t>(sequence[3]);
    for (auto remaining_count = is_array ? 1 : nb::cast<size_t>(sequence[2]); remaining_count > 0; --remaining_count) {
      if (failure) failures.emplace(pictures.size(), *failure);
      pictures.push_back(picture);
      for (Samples& plane : picture.planes) plane.data = static_cast<const uint8_t*>(plane.data) + image_stride;
    }
  }
  EncodedBatch batch = call_without_gil([&] { return encoder.encode_batch(pictures, options); });
  restore_conversion_errors(batch.errors, failures);
  return to_results(batch);
}

double compute_array_psnr(nb::handle source, nb::handle copy, const nb::dict& keywords) {
  EncodeOptions options;
  Description description;
  read_keywords(keywords, description, &options);
  const Picture source_picture = to_picture({to_samples(source, false)}, description);
  const Picture copy_picture = to_picture({to_samples(copy, false)}, {});
  return call_without_gil([&] { return compute_psnr(source_picture, copy_picture, options); });
}

// `fields` is a `subband._encoder._TranscodeOptions`.
TranscodeOptions to_transcode_options(nb::handle fields) {
  using enum Format;
  TranscodeOptions options;
  options.format = to_choice<Format>(fields[0], "format", {{"jph", jph}, {"jp2", jp2}, {"j2k", j2k}, {"jxr", jxr}});
  if (!fields[1].is_none()) options.quality = to_number(fields[1], "quality");
  if (!fields[2].is_none()) options.coder = to_coder(fields[2], "coder");
  if (!fields[3].is_none()) options.bits = to_bounded_integer(fields[3], "bits", 32);
  if (!fields[4].is_none()) options.no_data = to_value_range(fields[4], "no_data");
  options.container_has_color = static_cast<bool>(nb::bool_(fields[5]));
  options.verify = static_cast<bool>(nb::bool_(fields[6]));
  options.limits = to_limits(fields[7]);
  return options;
}

nb::tuple to_report_fields(const TranscodeReport& report) {
  nb::list lost;
  for (const Loss loss : report.lost) lost.append(to_string(loss));
  return nb::make_tuple(to_string(report.method), report.bytes_in, report.bytes_out, report.exact, report.verified,
                        report.psnr, to_texts(report.notes), lost);
}

// Returns the result of `to_results`, and the fields of each item's report or None.
nb::tuple transcode_batch(const Encoder& encoder, nb::handle items, nb::handle option_fields) {
  const TranscodeOptions options = to_transcode_options(option_fields);
  const Sources sources(items);
  TranscodedBatch batch = call_without_gil([&] { return encoder.transcode_batch(sources.items, options); });
  restore_conversion_errors(batch.errors, sources.failures);
  nb::list reports;
  for (const TranscodeReport& report : batch.reports)
    reports.append(report.bytes_out == 0 ? nb::object(nb::none()) : nb::object(to_report_fields(report)));
  return nb::make_tuple(to_results(batch), reports);
}

nb::tuple verify_copy(const Encoder& encoder, nb::handle source, nb::handle copy, nb::handle option_fields) {
  const TranscodeOptions options = to_transcode_options(option_fields);
  const Sources sources(nb::make_tuple(source, copy));
  if (!sources.failures.empty()) throw Error(sources.failures.begin()->second);
  return to_report_fields(
      call_without_gil([&] { return encoder.verify_copy(sources.items[0], sources.items[1].source, options); }));
}

void make_encoder(Encoder* storage, int cuda_index, nb::handle backend, nb::handle threads, nb::handle scratch_bytes) {
  EncoderOptions options{
      .backend = to_backend(backend), .device_index = cuda_index, .threads = to_thread_count(threads)};
  if (!scratch_bytes.is_none()) options.scratch_bytes = to_integer<size_t>(scratch_bytes, "scratch_bytes");
  call_without_gil([&] { new (storage) Encoder(options); });
}

}  // namespace

Coder to_coder(nb::handle choice_name, std::string_view parameter_name) {
  return to_choice<Coder>(choice_name, parameter_name, {{"ht", Coder::ht}, {"classic", Coder::classic}});
}

Samples to_samples(nb::handle plane, bool is_planar) {
  Samples samples;
  if (PyTuple_Check(plane.ptr())) {
    using Numbers = std::vector<ssize_t>;
    samples.data = reinterpret_cast<const void*>(nb::cast<uintptr_t>(plane[0]));
    samples.sample_bytes = nb::cast<int>(plane[3]);
    samples.is_signed = nb::cast<bool>(plane[4]);
    samples.bits = nb::cast<int>(plane[5]);
    set_layout(samples, nb::cast<Numbers>(plane[1]), nb::cast<Numbers>(plane[2]).data(), is_planar);
    return samples;
  }
  Py_buffer view;
  if (PyObject_GetBuffer(plane.ptr(), &view, PyBUF_RECORDS_RO) != 0) throw nb::python_error();
  samples.data = view.buf;
  samples.sample_bytes = static_cast<int>(view.itemsize);
  samples.is_signed = std::string_view(view.format).back() >= 'a';  // Unsigned types have uppercase codes.
  set_layout(samples, {view.shape, static_cast<size_t>(view.ndim)}, view.strides, is_planar);
  PyBuffer_Release(&view);
  return samples;
}

nb::object to_memoryview(const Bytes& bytes) {
  nb::object view = nb::steal(PyMemoryView_FromObject(nb::cast(bytes).ptr()));
  if (!view.is_valid()) throw nb::python_error();
  return view;
}

void bind_encoder(nb::module_& module) {
  nb::dict loss_notes;
  for (const Loss loss : {Loss::metadata, Loss::marker_segments, Loss::trailing_data})
    loss_notes[nb::cast(to_string(loss))] = describe_loss(loss);
  module.attr("LOSS_NOTES") = loss_notes;
  module.def("compute_psnr", compute_array_psnr, "source"_a, "copy"_a, "keywords"_a);
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_bytes_buffer)}, {}};
  const nb::class_<Bytes> bytes(module, "Bytes", nb::type_slots(slots));
  nb::class_<Encoder>(module, "Encoder")
      .def("__init__", make_encoder, "cuda_index"_a, "backend"_a.none(), "threads"_a.none(), "scratch_bytes"_a.none())
      .def("encode_batch", encode_batch, "runs"_a, "planar"_a, "keywords"_a, "stream"_a.none())
      .def("transcode_batch", transcode_batch, "items"_a, "options"_a)
      .def("verify_copy", verify_copy, "source"_a.none(), "copy"_a.none(), "options"_a);
}

}  // namespace subband::python
