#include "conversion_pipeline.h"

#include <algorithm>

#include "base/streamed_bytes.h"
#include "base/thread_pool.h"
#include "interrupts.h"
#include "subband/error.h"

namespace subband::cli {
namespace {

// kMaxBatchBytes counts input and output. A file that exceeds it alone is streamed.
constexpr size_t kMaxBatchFiles = 1024;
constexpr double kMaxBatchBytes = 128 << 20;

}  // namespace

void ConversionPipeline::run(std::span<const Job> jobs) {
  if (jobs.empty()) return;
  defer_interrupts();
  try {
    create_codec();
  } catch (const Error& error) {
    for (const Job& job : jobs) console_.report_error(job.input, error.what());
    return;
  }
  pending_jobs_ = jobs;
  console_.start_progress(jobs.size());
  try {
    run_batches();
  } catch (const std::exception&) {
    commit_queue_.flush();  // Its callbacks refer to the subclass, which is destroyed before the queue.
    throw;
  }
  commit_queue_.flush();
  concurrent_output_count_ = 1;
  for (const Job* job : streamed_jobs_) {
    if (is_interrupted()) return;
    console_.try_run(job->input, [&] { convert_streaming(*job); });
    commit_queue_.flush();
    console_.advance_progress();
  }
}

void ConversionPipeline::run_batches() {
  std::vector<ConvertedJob> converted_batch = convert_next_batch();
  while (!pending_jobs_.empty() && !is_interrupted()) {
    auto next_batch = run_async([&] { return convert_next_batch(); });
    write_batch(std::move(converted_batch));
    commit_queue_.start_commit();
    converted_batch = next_batch.get();
  }
  write_batch(std::move(converted_batch));
}

void ConversionPipeline::commit_outputs(const Job& job, OutputFiles files, std::function<void()> on_commit) {
  commit_queue_.add_outputs(job.input, std::move(files), std::move(on_commit));
}

void ConversionPipeline::report_warnings(const Job& job, const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) console_.report_warning(job.input, warning);
}

size_t ConversionPipeline::get_thread_count() const {
  return options_.threads > 0 ? options_.threads : get_available_threads();
}

// Removes the next batch from `pending_jobs_`, and moves large images to `streamed_jobs_`.
std::vector<const Job*> ConversionPipeline::take_batch() {
  std::vector<const Job*> batch;
  for (double batch_bytes = 0; !pending_jobs_.empty() && batch.size() < kMaxBatchFiles;
       pending_jobs_ = pending_jobs_.subspan(1)) {
    const Job& job = pending_jobs_.front();
    double job_bytes = 0;
    const auto estimate_job = [&] {
      job_bytes = estimate_memory_bytes(job);
      if (job_bytes > kMaxBatchBytes) check_streamed_bytes(job_bytes, get_input_bytes(job), options_.limits);
    };
    if (!console_.try_run(job.input, estimate_job)) {
      console_.advance_progress();
    } else if (job_bytes > kMaxBatchBytes && can_stream(job)) {
      streamed_jobs_.push_back(&job);
    } else {
      batch_bytes += job_bytes;
      if (batch_bytes > kMaxBatchBytes && !batch.empty()) break;
      batch.push_back(&job);
    }
  }
  return batch;
}

std::vector<ConversionPipeline::ConvertedJob> ConversionPipeline::convert_next_batch() {
  const std::vector<const Job*> jobs = take_batch();
  std::vector<ConvertedJob> converted;
  try {
    if (!jobs.empty()) converted = convert_batch(jobs);
  } catch (const Error& error) {
    for (const Job* job : jobs) console_.report_error(job->input, error.what());
  }
  for (size_t index = converted.size(); index < jobs.size(); ++index) console_.advance_progress();
  return converted;
}

void ConversionPipeline::write_batch(std::vector<ConvertedJob> batch) {
  concurrent_output_count_ = std::clamp<size_t>(batch.size(), 1, get_thread_count());
  const size_t group_size = commit_queue_.get_group_size();
  for (size_t first = 0; first < batch.size(); first += group_size) {
    if (first != 0) commit_queue_.start_commit();
    parallel_for(std::min(group_size, batch.size() - first), get_thread_count(), [&](size_t index) {
      if (is_interrupted()) return;
      console_.try_run(batch[first + index].job->input, batch[first + index].write);
      console_.advance_progress();
    });
  }
}

}  // namespace subband::cli
