// `subband decode`. Decoding a batch, or a strip of a large image, overlaps with writing the previous one.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/extract_if.h"
#include "base/fail.h"
#include "base/geometry.h"
#include "commands.h"
#include "container_reader.h"
#include "containers.h"
#include "conversion_pipeline.h"
#include "decode_output.h"
#include "interrupts.h"
#include "subband/decoder.h"
#include "subband/image_file.h"
#include "writers.h"

namespace subband::cli {
namespace {

// Streaming keeps the files of all planes open at once, which needs a descriptor for each.
constexpr size_t kMaxStreamedPlanes = 512;

// `request` must be valid for `header`.
int64_t compute_decoded_height(const Info& header, const Request& request, int subsampling) {
  const Rect region = request.region.value_or(Rect{0, 0, header.width, header.height});
  const int64_t top = header.origin_y + region.y;
  const int64_t scale = int64_t{subsampling} << request.reduce;
  return ceil_div(top + region.height, scale) - ceil_div(top, scale);
}

// Returns false if an interrupt stopped it.
bool write_tensor(RowWriter& writer, const Tensor& rows) {
  return rows.bytes() == 0 ||
         write_rows(writer, {static_cast<const uint8_t*>(rows.data), rows.bytes()}, rows.bytes() / rows.height());
}

class DecodePipeline : public ConversionPipeline {
 public:
  DecodePipeline(const DecodeCommand& options, FileFormat format, Console& console)
      : ConversionPipeline(options, console), options_(options), request_(options.request), format_(format) {
    request_.reduce += options.level;
  }

 private:
  void create_codec() override {
    decoder_.emplace(DecoderOptions{
        .device = Device::cpu(), .backend = options_.backend, .threads = options_.threads, .limits = options_.limits});
  }

  double estimate_memory_bytes(const Job& job) override {
    const Info header = info(job.input, options_.limits);
    const Rect region = request_.region.value_or(Rect{0, 0, header.width, header.height});
    double pixels =
        std::ldexp(static_cast<double>(region.width) * static_cast<double>(region.height), -2 * request_.reduce);
    const Processing& processing = request_.processing;
    if (const auto& size = processing.size)
      pixels += static_cast<double>(size->width) * static_cast<double>(size->height);
    const size_t sample_bytes = processing.rescale || processing.window ? sizeof(float) : size_of(header.type);
    const size_t pixel_bytes = std::max<size_t>(header.channels, header.components.size()) * sample_bytes;
    return pixels * static_cast<double>(pixel_bytes) + static_cast<double>(std::filesystem::file_size(job.input));
  }

  std::vector<ConvertedJob> convert_batch(std::span<const Job* const> jobs) override {
    std::vector<Item> items;
    items.reserve(jobs.size());
    for (const Job* job : jobs) items.push_back({job->input, request_});
    if (!options_.planes) return split_batch(decoder_->decode_batch(items), jobs);

    std::vector<ConvertedJob> decoded;
    for (size_t index = 0; index < jobs.size() && !is_interrupted(); ++index) {
      console_.try_run(jobs[index]->input, [&] {
        decoded.push_back(make_converted_job(jobs[index], decoder_->decode_planes(items[index])));
      });
    }
    return decoded;
  }

  // Reports a batch's failures and returns its images.
  std::vector<ConvertedJob> split_batch(Batch batch, std::span<const Job* const> jobs) {
    for (const ItemError& error : batch.errors) console_.report_error(jobs[error.index]->input, error.message);
    for (const GroupError& error : batch.group_errors) {
      for (const size_t index : error.indices) console_.report_error(jobs[index]->input, error.message);
    }
    std::vector<ConvertedJob> decoded;
    for (Group& group : batch.groups) {
      for (size_t row = 0; row < group.indices.size(); ++row) {
        Tensor tensor = group.tensor;
        tensor.data = static_cast<uint8_t*>(tensor.data) + row * tensor.image_bytes();
        tensor.shape[0] = 1;
        decoded.push_back(make_converted_job(
            jobs[group.indices[row]],
            {{tensor}, group.rects[row], group.info[row], std::move(group.warnings[row]), batch.route}));
      }
    }
    return decoded;
  }

  ConvertedJob make_converted_job(const Job* job, Image image) {
    return {job, [this, job, image = std::move(image)] { write_image(*job, image); }};
  }

  // Commits the files of an image together, so that none gets its name unless all are written.
  void write_image(const Job& job, const Image& image) {
    report_warnings(job, image.warnings);
    OutputFiles files;
    for (size_t index = 0; index < image.tensors.size(); ++index) {
      const Output& output = job.outputs.at(index);
      if (output.is_skipped) continue;
      const Tensor& tensor = image.tensors[index];
      OutputFile& file = files.emplace_back(output, output_directories_);
      const auto writer = open_writer(file, make_raster(job, image, index));
      if (!write_tensor(*writer, tensor)) return;
      report_warnings(job, writer->finish());
      file.close();
    }
    commit_outputs(job, std::move(files));
  }

  [[nodiscard]] bool can_stream(const Job& job) const override {
    return job.outputs.size() <= kMaxStreamedPlanes && !request_.processing.size;
  }

  void convert_streaming(const Job& job) override {
    const ImageFile source(job.input, *decoder_);
    const std::vector<Request> strips = source.strips(request_);
    const auto read_strip = [&](size_t index) {
      if (index == strips.size()) return Image();
      return options_.planes ? source.read_planes(strips[index]) : source.read(strips[index]);
    };
    Image strip = read_strip(0);
    OutputFiles files;
    // Keyed by tensor index.
    std::map<size_t, std::unique_ptr<RowWriter>> writers;
    for (size_t index = 0; index < strip.tensors.size(); ++index) {
      if (job.outputs.at(index).is_skipped) continue;
      Raster raster = make_raster(job, strip, index);
      const int subsampling = options_.planes ? strip.info->components[index].subsampling_y : 1;
      raster.height = compute_decoded_height(*strip.info, request_, subsampling);
      writers[index] = open_writer(files.emplace_back(job.outputs.at(index), output_directories_), raster);
    }
    std::set<std::string> warnings;
    for (size_t strip_index = 1; !strip.tensors.empty(); ++strip_index) {
      auto next_strip = run_async([&] { return read_strip(strip_index); });
      warnings.insert(strip.warnings.begin(), strip.warnings.end());
      for (const auto& [index, writer] : writers) {
        if (!write_tensor(*writer, strip.tensors[index])) return;
      }
      strip = {};
      strip = next_strip.get();
    }
    report_warnings(job, {warnings.begin(), warnings.end()});
    for (const auto& [index, writer] : writers) report_warnings(job, writer->finish());
    for (OutputFile& file : files) file.close();
    commit_outputs(job, std::move(files));
  }

  [[nodiscard]] Raster make_raster(const Job& job, const Image& image, size_t index) {
    const Tensor& tensor = image.tensors[index];
    const ComponentInfo component = options_.planes ? image.info->components[index] : ComponentInfo{};
    Raster raster = options_.planes
                        ? make_component_raster(component, tensor)
                        : make_result_raster(*image.info, options_, tensor.width(), tensor.height(), tensor.type);
    if (format_ == FileFormat::tif) {
      std::vector<std::string> warnings;
      raster.georeference = find_decoded_georeference(*image.info, request_, component, warnings);
      report_warnings(job, warnings);
    }
    return raster;
  }

  std::unique_ptr<RowWriter> open_writer(OutputFile& file, const Raster& raster) const {
    return open_result_writer(options_, {format_, get_threads_per_output()}, file, raster);
  }

  const DecodeCommand& options_;
  Request request_;
  FileFormat format_;
  std::optional<Decoder> decoder_;
};

bool is_decoded_by_python(const std::filesystem::path& input, const DecodeCommand& options) {
  return options.thumbnail || options.associated_image || options.uses_file_window || options.frame > 0 ||
         needs_container_reader(input);
}

OutputCounter make_output_counter(const DecodeCommand& options, ContainerReader& reader) {
  if (options.planes) {
    return [&options](const std::filesystem::path& input) {
      if (needs_container_reader(input))
        fail(ErrorCode::unsupported,
             "--planes applies to local standalone images, not to DICOM, TIFF or CZI files or to URLs");
      return info(input, options.limits).components.size();
    };
  }
  if (!options.writes_all_frames) return nullptr;
  return [&reader](const std::filesystem::path& input) {
    return needs_container_reader(input) ? reader.estimate_results(input).frame_count : 1;
  };
}

}  // namespace

int run_decode(const DecodeCommand& options) {
  if (options.srgb && options.request.color == Color::stored) throw UsageError("--srgb excludes --color stored");
  if (options.srgb && options.request.processing.rescale && !options.has_window())
    throw UsageError("--srgb with --rescale needs --window, since modality values have no range");
  const std::map<std::string, FileFormat> formats = {
      {"npy", FileFormat::npy}, {"pgm", FileFormat::pnm}, {"png", FileFormat::png},  {"pnm", FileFormat::pnm},
      {"ppm", FileFormat::pnm}, {"tif", FileFormat::tif}, {"tiff", FileFormat::tif},
  };
  const std::string suffix =
      choose_suffix(options, formats, options.planes ? "npy" : "png", ".png, .tif, .pnm or .npy");
  Console console(options.quiet);
  ContainerReader reader(options, formats.at(suffix) == FileFormat::tif);
  JobOptions job_options = static_cast<const JobOptions&>(options);
  job_options.inputs = reader.get_input_names();
  job_options.keeps_trailers = false;
  InputKind kind = kDecoderInputs;
  kind.reads_directory_as_slide = !options.is_output_directory() && contains_dicom_file(options.inputs.front());
  std::vector<Job> jobs = plan_jobs(job_options, kind, suffix, make_output_counter(options, reader), console);
  const std::vector<Job> container_jobs =
      extract_if(jobs, [&](const Job& job) { return is_decoded_by_python(job.input, options); });
  DecodePipeline(options, formats.at(suffix), console).run(jobs);
  if (!is_interrupted()) decode_containers(container_jobs, options, formats.at(suffix), reader, console);
  return console.get_exit_status();
}

}  // namespace subband::cli
