// `subband encode`.
#include <algorithm>

#include "base/icc.h"
#include "base/output_file.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "commands.h"
#include "conversion_pipeline.h"
#include "input_metadata.h"
#include "interrupts.h"
#include "readers.h"

namespace subband::cli {
namespace {

struct Interruption {};

// Whether `format` defines a color specification for `picture`. Otherwise the encoder writes that of T.801 (JPX).
bool has_standard_color(const Picture& picture, Format format) {
  if (!picture.icc.empty()) return format == Format::jph || is_restricted_profile(picture.icc);
  return picture.color != ColorSpace::cmyk && picture.color != ColorSpace::lab;
}

class EncodePipeline : public ConversionPipeline {
 public:
  EncodePipeline(const EncodeCommand& options, const EncodeOptions& coding, Console& console)
      : ConversionPipeline(options, console), options_(options), coding_(coding) {}

 private:
  struct LoadedInput {
    const Job* job = nullptr;
    Strip strip;
    Picture picture;
  };

  void create_codec() override {
    encoder_.emplace(EncoderOptions{.backend = options_.backend, .threads = options_.threads});
  }

  // The encoded file is assumed to be no larger than the samples.
  double estimate_memory_bytes(const Job& job) override {
    const Samples shape = open_row_reader(job.input, options_.limits)->get_shape();
    return 2 * static_cast<double>(shape.height * shape.row_stride);
  }

  std::vector<ConvertedJob> convert_batch(std::span<const Job* const> jobs) override {
    std::vector<LoadedInput> loaded(jobs.size());
    parallel_for(jobs.size(), get_thread_count(), [&](size_t index) {
      if (!is_interrupted()) console_.try_run(jobs[index]->input, [&] { loaded[index] = load_input(*jobs[index]); });
    });
    std::erase_if(loaded, [](const LoadedInput& input) { return input.job == nullptr; });
    std::vector<Picture> pictures;
    for (LoadedInput& input : loaded) pictures.push_back(std::move(input.picture));

    const EncodedBatch batch = encoder_->encode_batch(pictures, coding_);
    for (const ItemError& error : batch.errors) console_.report_error(loaded[error.index].job->input, error.message);
    std::vector<ConvertedJob> encoded;
    for (size_t index = 0; index < loaded.size(); ++index) {
      const Job* job = loaded[index].job;
      const Bytes& bytes = batch.outputs[index];
      if (!bytes.data.empty()) encoded.push_back({job, [this, job, bytes] { write_output(*job, bytes); }});
    }
    return encoded;
  }

  void write_output(const Job& job, const Bytes& bytes) {
    OutputFiles files;
    OutputFile& file = files.emplace_back(job.outputs.front(), output_directories_);
    file.write(bytes.data.data(), bytes.data.size());
    file.close();
    commit_outputs(job, std::move(files));
  }

  LoadedInput load_input(const Job& job) {
    const auto reader = open_row_reader(job.input, options_.limits);
    Strip strip = reader->read_strip(reader->get_shape().height);
    Picture picture = make_picture(*reader, strip.samples);
    report_warnings(job, reader->warnings);
    return {&job, std::move(strip), std::move(picture)};
  }

  void convert_streaming(const Job& job) override {
    auto reader = open_row_reader(job.input, options_.limits);
    OutputFiles files;
    OutputFile& file = files.emplace_back(job.outputs.front(), output_directories_);
    Strip strip;
    const auto source = [&](int64_t y, int64_t row_count) {
      if (is_interrupted()) throw Interruption();
      // Readers are sequential, and measuring the range for `quality` takes a pass of its own.
      if (y == 0 && strip.memory) {
        reader = open_row_reader(job.input, options_.limits);
        make_picture(*reader, reader->get_shape());
      }
      strip = reader->read_strip(row_count, std::move(strip));
      return std::vector{strip.samples};
    };
    const auto sink = [&](uint64_t offset, std::span<const uint8_t> bytes) {
      file.seek(offset);
      file.write(bytes.data(), bytes.size());
    };
    try {
      encoder_->encode_strips(make_picture(*reader, reader->get_shape()), source, sink, coding_);
    } catch (const Interruption&) {
      return;
    }
    report_warnings(job, reader->warnings);
    file.close();
    commit_outputs(job, std::move(files));
  }

  [[nodiscard]] bool is_classic() const {
    return coding_.coder ? coding_.coder == Coder::classic : coding_.format == Format::jp2;
  }

  // Returns the input's description with the command-line overrides, and warns of whatever the output cannot hold.
  Picture make_picture(RowReader& reader, Samples samples) const {
    Picture picture = reader.picture;
    samples.bits = options_.bits.value_or(samples.bits);
    picture.planes = {samples};
    picture.color = options_.color.value_or(picture.color);
    picture.alpha = options_.alpha.value_or(picture.alpha);
    if (contradicts_profile(picture.icc, picture.color)) {
      reader.warnings.push_back(
          format_text("the ICC profile does not match the color space {}, and is omitted", to_string(picture.color)));
      picture.icc.clear();
    }
    if (coding_.format == Format::j2k) {
      const auto warn_omitted = [&](std::string_view subject) {
        reader.warnings.push_back(
            format_text("a raw codestream does not record {}; write jph or jp2 to keep that", subject));
      };
      if (!picture.icc.empty()) warn_omitted("the ICC profile");
      for (const UuidBox& box : std::exchange(picture.uuids, {})) warn_omitted(get_metadata_name(box));
      if (picture.alpha != Alpha::none) warn_omitted("that the last channel is alpha");
      if (picture.color == ColorSpace::ycbcr || picture.color == ColorSpace::cmyk) warn_omitted("the color space");
    } else if (!has_standard_color(picture, is_classic() ? Format::jp2 : Format::jph)) {
      reader.warnings.emplace_back(
          "the color specification is that of JPX (T.801), which JP2 and JPH validators reject");
    }
    return picture;
  }

  const EncodeCommand& options_;
  EncodeOptions coding_;
  std::optional<Encoder> encoder_;
};

}  // namespace

int run_encode(const EncodeCommand& options) {
  const auto formats = make_format_table(Format::jp2);
  EncodeOptions coding = options.coding;
  const char* default_suffix = coding.coder == Coder::classic ? "jp2" : "jph";
  const std::string suffix =
      choose_suffix(options, formats, coding.preset == Preset::dicom ? "j2k" : default_suffix, ".jph, .jp2 or .j2k");
  coding.format = formats.at(suffix);
  // An input's declared bit depth often exceeds the range that its samples use.
  coding.range_bits = options.bits.value_or(kMeasuredRange);
  validate_options([&](const Encoder& encoder) { return encoder.encode_batch(std::span<const Picture>(), coding); });
  Console console(options.quiet);
  const std::vector<Job> jobs = plan_jobs(options, kEncoderInputs, suffix, nullptr, console);
  EncodePipeline(options, coding, console).run(jobs);
  return console.get_exit_status();
}

}  // namespace subband::cli
