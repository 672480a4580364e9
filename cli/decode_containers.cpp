// `subband decode` for containers. Python decodes them, and this process writes the outputs.
#include <array>
#include <functional>

#include "base/fail.h"
#include "container_reader.h"
#include "conversion_pipeline.h"
#include "decode_output.h"
#include "geo/geojp2.h"
#include "interrupts.h"

namespace subband::cli {
namespace {

class ContainerPipeline : public ConversionPipeline {
 public:
  ContainerPipeline(const DecodeCommand& options, FileFormat format, ContainerReader& reader, Console& console)
      : ConversionPipeline(options, console), options_(options), format_(format), reader_(reader) {}

 private:
  void create_codec() override {}

  double estimate_memory_bytes(const Job& job) override {
    last_estimate_ = reader_.estimate_results(job.input);
    return last_estimate_.bytes;
  }

  uint64_t get_input_bytes(const Job& /*job*/) override { return last_estimate_.input_bytes; }

  std::vector<ConvertedJob> convert_batch(std::span<const Job* const> jobs) override {
    std::vector<ConvertedJob> decoded;
    reader_.start_decoding(jobs);
    for (size_t index = 0; index < jobs.size() && !is_interrupted(); ++index) {
      const Job* job = jobs[index];
      const bool is_received = console_.try_run(job->input, [&] {
        std::vector<ReplyPart> parts;
        while (parts.empty() || !parts.back().is_last) parts.push_back(reader_.receive_part());
        decoded.push_back({job, [this, job, parts = std::move(parts)] mutable {
                             size_t part_index = 0;
                             write_results(*job, [&] { return std::move(parts.at(part_index++)); });
                           }});
      });
      // A file that terminates Python must not fail the files after it.
      if (!is_received && index + 1 < jobs.size() && !is_interrupted()) {
        reader_.cancel_decoding();
        console_.try_run(job->input, [&] { reader_.start_decoding(jobs.subspan(index + 1)); });
      }
    }
    return decoded;
  }

  void convert_streaming(const Job& job) override try {
    reader_.start_decoding(std::array{&job});
    write_results(job, [&] { return reader_.receive_part(); });
  } catch (const std::exception&) {
    reader_.cancel_decoding();
    throw;
  }

  // Commits the files of an input together, so that none gets its name unless all are written.
  void write_results(const Job& job, const std::function<ReplyPart()>& get_next_part) {
    OutputFiles files;
    ReplyPart part = get_next_part();
    for (size_t index = 0; part.header; ++index) {
      if (index == job.outputs.size()) fail(ErrorCode::io, "the file gained frames after the outputs were planned");
      const Info header = std::move(*part.header);
      Raster raster = make_result_raster(header, options_, header.width, header.height, header.type);
      if (!part.geojp2.empty()) raster.georeference = geo::read_geojp2(part.geojp2);
      std::unique_ptr<RowWriter> writer;
      if (const Output& output = job.outputs[index]; !output.is_skipped)
        writer = open_result_writer(options_, {format_, get_threads_per_output()},
                                    files.emplace_back(output, output_directories_), raster);
      for (part = get_next_part(); !part.rows.empty(); part = get_next_part()) {
        if (writer && !write_rows(*writer, part.rows, raster.get_row_bytes())) return;
      }
      if (!writer || part.error) continue;
      report_warnings(job, writer->finish());
      files.back().close();
    }
    if (part.error) throw Error(ErrorCode::invalid_data, *part.error);
    report_warnings(job, part.warnings);
    commit_outputs(job, std::move(files));
  }

  const DecodeCommand& options_;
  FileFormat format_;
  ContainerReader& reader_;
  ContainerEstimate last_estimate_;
};

}  // namespace

void decode_containers(std::span<const Job> jobs, const DecodeCommand& options, FileFormat format,
                       ContainerReader& reader, Console& console) {
  ContainerPipeline(options, format, reader, console).run(jobs);
}

}  // namespace subband::cli
