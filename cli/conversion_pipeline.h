// The three-stage pipeline of `decode`, `encode` and `transcode`: batch N is converted while batch N-1 is written and
// batch N-2 is committed. Files that are too large for a batch are streamed last.
#pragma once

#include <functional>
#include <future>
#include <span>
#include <string>
#include <vector>

#include "commit_queue.h"
#include "console.h"
#include "jobs.h"

namespace subband::cli {

class ConversionPipeline {
 public:
  ConversionPipeline(const JobOptions& options, Console& console)
      : console_(console), options_(options), commit_queue_(console) {}
  ConversionPipeline(const ConversionPipeline&) = delete;
  ConversionPipeline& operator=(const ConversionPipeline&) = delete;
  virtual ~ConversionPipeline() = default;

  void run(std::span<const Job> jobs);

 protected:
  // A job whose output is in memory. An exception from `write` fails the job.
  struct ConvertedJob {
    const Job* job = nullptr;
    std::function<void()> write;
  };

  // Called once, before the first batch. An exception fails every job.
  virtual void create_codec() = 0;
  // Estimates the memory that the job's input and output occupy in a batch.
  virtual double estimate_memory_bytes(const Job& job) = 0;
  // Called after `estimate_memory_bytes` for a job that exceeds a batch.
  virtual uint64_t get_input_bytes(const Job& job) { return std::filesystem::file_size(job.input); }
  // Reports the jobs that fail, and returns the others. An exception fails the entire batch.
  virtual std::vector<ConvertedJob> convert_batch(std::span<const Job* const> jobs) = 0;
  [[nodiscard]] virtual bool can_stream(const Job& /*job*/) const { return true; }
  // Converts and writes in bounded memory.
  virtual void convert_streaming(const Job& job) = 0;

  // Queues the closed outputs of `job`. `on_commit` runs, on any thread, once they are durable.
  void commit_outputs(const Job& job, OutputFiles files, std::function<void()> on_commit = {});

  void report_warnings(const Job& job, const std::vector<std::string>& warnings);
  [[nodiscard]] size_t get_thread_count() const;
  // Valid while outputs are written.
  [[nodiscard]] size_t get_threads_per_output() const { return get_thread_count() / concurrent_output_count_; }

  // With --threads 1, or if no thread can be started, `function` runs when the future's result is requested.
  template <class Function>
  [[nodiscard]] std::future<std::invoke_result_t<Function>> run_async(Function function) const {
    return std::async(options_.threads == 1 ? std::launch::deferred : std::launch::async | std::launch::deferred,
                      function);
  }

  Console& console_;
  OutputDirectories output_directories_;

 private:
  void run_batches();
  std::vector<const Job*> take_batch();
  std::vector<ConvertedJob> convert_next_batch();
  void write_batch(std::vector<ConvertedJob> batch);

  const JobOptions& options_;
  std::span<const Job> pending_jobs_;
  std::vector<const Job*> streamed_jobs_;
  size_t concurrent_output_count_ = 1;
  CommitQueue commit_queue_;
};

}  // namespace subband::cli
