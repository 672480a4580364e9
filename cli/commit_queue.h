// Commits finished outputs in groups, in the background, so that many files share each sync.
#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <vector>

#include "base/output_file.h"
#include "console.h"

namespace subband::cli {

using OutputFiles = std::list<OutputFile>;

class CommitQueue {
 public:
  // Raises the process's soft limit on open files, since an unnamed file stays open until it is committed.
  explicit CommitQueue(Console& console);

  // The maximum number of `add_outputs` calls between two calls of `start_commit`.
  [[nodiscard]] size_t get_group_size() const { return group_size_; }
  // Takes ownership of the closed outputs of `input`. Calls `on_commit`, if set, once all are durable, and otherwise
  // reports the failure. Thread-safe.
  void add_outputs(const std::filesystem::path& input, OutputFiles files, std::function<void()> on_commit);
  // Waits for the previous group, then commits the pending entries in the background.
  void start_commit();
  // Commits all entries synchronously.
  void flush();

 private:
  struct Entry {
    const std::filesystem::path* input = nullptr;
    OutputFiles files;
    std::function<void()> on_commit;
  };

  void commit_group();
  void take_next_group();

  Console& console_;
  size_t group_size_;
  std::mutex mutex_;
  std::vector<Entry> pending_entries_;
  std::vector<Entry> committing_entries_;
  // Declared last, so that its destructor waits before `committing_entries_` is destroyed.
  std::future<void> running_commit_;
};

}  // namespace subband::cli
