#include "commit_queue.h"

#include <sys/resource.h>

#include <algorithm>

namespace subband::cli {
namespace {

constexpr rlim_t kMaxGroupSize = 1024;
// Two groups are open at once, an input may have several outputs, and OutputFile uses only half of RLIMIT_NOFILE.
constexpr rlim_t kDescriptorsPerInput = 16;

rlim_t raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{std::clamp(kMaxGroupSize * kDescriptorsPerInput, limit.rlim_cur, limit.rlim_max), limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace

CommitQueue::CommitQueue(Console& console)
    : console_(console),
      group_size_(std::clamp<rlim_t>(raise_descriptor_limit() / kDescriptorsPerInput, 1, kMaxGroupSize)) {}

void CommitQueue::add_outputs(const std::filesystem::path& input, OutputFiles files, std::function<void()> on_commit) {
  const std::scoped_lock lock(mutex_);
  pending_entries_.emplace_back(&input, std::move(files), std::move(on_commit));
}

void CommitQueue::start_commit() {
  take_next_group();
  // The thread mostly waits for the disk, so --threads does not count it.
  running_commit_ = std::async(std::launch::async | std::launch::deferred, [this] { commit_group(); });
}

void CommitQueue::flush() {
  take_next_group();
  commit_group();
}

void CommitQueue::take_next_group() {
  if (running_commit_.valid()) running_commit_.get();
  committing_entries_.swap(pending_entries_);
}

void CommitQueue::commit_group() {
  std::vector<OutputFile*> files;
  for (Entry& entry : committing_entries_) {
    for (OutputFile& file : entry.files) files.push_back(&file);
  }
  const std::vector<std::exception_ptr> failures = OutputFile::commit_all(files);
  for (size_t index = 0; const Entry& entry : committing_entries_) {
    console_.try_run(*entry.input, [&] {
      for (const std::exception_ptr& failure : std::span(failures).subspan(index, entry.files.size())) {
        if (failure) std::rethrow_exception(failure);
      }
      if (entry.on_commit) entry.on_commit();
    });
    index += entry.files.size();
  }
  committing_entries_.clear();
}

}  // namespace subband::cli
