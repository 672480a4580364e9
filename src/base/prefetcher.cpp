#include "base/prefetcher.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <typeinfo>
#include <utility>
#include <vector>

#include "base/blocking_loop.h"
#include "base/file_reader.h"
#include "base/interrupt.h"
#include "base/merged_reads.h"

namespace subband {
namespace {

// The bytes that are requested ahead of their use.
constexpr uint64_t kPrefetchWindowBytes = uint64_t{256} << 20;
// The size of one vectored read. Its ranges become available together.
constexpr uint64_t kPrefetchGroupBytes = uint64_t{2} << 20;

const FileReader* find_file_reader(const Input& input) {
  const Reader* const reader = input.reader.get();
  return reader != nullptr && typeid(*reader) == typeid(FileReader) ? static_cast<const FileReader*>(reader) : nullptr;
}

}  // namespace

class Prefetcher::FileRanges {
 public:
  void add(const FileReader& file, ByteInterval range) {
    total_bytes_ += range.size();
    ranges_.push_back({&file, range, total_bytes_});
  }

  void read(const FileReader& file, uint64_t offset, std::span<uint8_t> destination) {
    const uint64_t read_bytes = read_bytes_.fetch_add(destination.size(), std::memory_order_relaxed);
    if (!is_cold_ && file.try_read_cached(offset, destination)) return;
    is_cold_ = true;
    prefetch_window(read_bytes);
    file.read(offset, destination);
  }

 private:
  struct FileRange {
    const FileReader* file;
    ByteInterval range;
    // The total size of this range and all earlier ones.
    uint64_t cumulative_bytes;
  };

  void prefetch_window(uint64_t read_bytes) {
    for (size_t index = next_; index < ranges_.size();) {
      const auto& [file, range, cumulative_bytes] = ranges_[index];
      if (cumulative_bytes > read_bytes + kPrefetchWindowBytes) return;
      if (!next_.compare_exchange_weak(index, index + 1)) continue;
      if (cumulative_bytes > read_bytes) file->prefetch(range.begin, range.size());
      ++index;
    }
  }

  std::vector<FileRange> ranges_;
  uint64_t total_bytes_ = 0;
  std::atomic<uint64_t> read_bytes_ = 0;
  std::atomic<size_t> next_ = 0;
  std::atomic<bool> is_cold_ = false;
};

class Prefetcher::RemoteRanges {
 public:
  RemoteRanges() = default;
  RemoteRanges(const RemoteRanges&) = delete;
  RemoteRanges& operator=(const RemoteRanges&) = delete;
  ~RemoteRanges() {
    {
      const std::lock_guard lock(mutex_);
      next_group_ = groups_.size();
    }
    cancellation_.raise();
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  void add(const Reader& reader, ByteInterval range) {
    const auto [open_group, is_first] = open_groups_.try_emplace(&reader);
    if (is_first || groups_[open_group->second].bytes >= kPrefetchGroupBytes) {
      open_group->second = groups_.size();
      groups_.push_back({.reader = &reader});
    }
    Group& group = groups_[open_group->second];
    unread_.emplace(Key{&reader, range.begin, range.end}, std::pair(open_group->second, group.intervals.size()));
    group.intervals.push_back(range);
    group.bytes += range.size();
    ++group.unread_count;
  }

  void start() try {
    const size_t thread_count = std::min(groups_.size(), kMaxIoThreads);
    while (threads_.size() < thread_count) threads_.emplace_back([this] { run_io_thread(); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `read` fetches a group that no thread has taken
  }

  // Returns false if the range was not added.
  bool read(const Reader& reader, uint64_t offset, std::span<uint8_t> destination) {
    std::unique_lock lock(mutex_);
    const Key key{&reader, offset, offset + destination.size()};
    const auto entry = unread_.lower_bound(key);
    if (entry == unread_.end() || entry->first != key) return false;
    const auto [group_index, range_index] = unread_.extract(entry).mapped();
    Group& group = groups_[group_index];
    if (!group.is_started) fetch_group(group, lock);
    while (!changed_.wait_for(lock, Interrupt::kPollInterval, [&] { return group.is_complete; })) {
      lock.unlock();
      Interrupt::check();
      lock.lock();
    }
    lock.unlock();
    const std::exception_ptr error = group.error ? group.error : group.reads[range_index].error;
    if (!error) std::ranges::copy(group.reads[range_index].destination, destination.begin());
    lock.lock();
    if (--group.unread_count == 0) {
      group.buffer.reset();
      resident_bytes_ -= group.bytes;
      changed_.notify_all();
    }
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  using Key = std::tuple<const Reader*, uint64_t, uint64_t>;

  // The ranges of one vectored read.
  struct Group {
    const Reader* reader = nullptr;
    std::vector<ByteInterval> intervals = {};
    uint64_t bytes = 0;
    size_t unread_count = 0;
    bool is_started = false;
    bool is_complete = false;
    std::unique_ptr<uint8_t[]> buffer = nullptr;
    std::vector<RangeRead> reads = {};
    // An exception that concerns all ranges.
    std::exception_ptr error = nullptr;
  };

  void run_io_thread() {
    const Interrupt::Scope scope(&cancellation_);
    for (std::unique_lock lock(mutex_);;) {
      changed_.wait(lock, [&] { return next_group_ == groups_.size() || resident_bytes_ < kPrefetchWindowBytes; });
      if (next_group_ == groups_.size()) return;
      if (Group& group = groups_[next_group_++]; !group.is_started) fetch_group(group, lock);
    }
  }

  // Releases `lock` during the read.
  void fetch_group(Group& group, std::unique_lock<std::mutex>& lock) {
    group.is_started = true;
    resident_bytes_ += group.bytes;
    lock.unlock();
    try {
      group.buffer = std::make_unique_for_overwrite<uint8_t[]>(group.bytes);
      for (uint8_t* destination = group.buffer.get(); const ByteInterval interval : group.intervals) {
        group.reads.push_back({interval.begin, {destination, interval.size()}});
        destination += interval.size();
      }
      read_merged_ranges(*group.reader, group.reads);
    } catch (...) {
      group.error = std::current_exception();
    }
    lock.lock();
    group.is_complete = true;
    changed_.notify_all();
  }

  std::vector<Group> groups_;
  // The index of each reader's last group.
  std::map<const Reader*, size_t> open_groups_;
  // The index of each range's group, and its index within that group.
  std::multimap<Key, std::pair<size_t, size_t>> unread_;
  std::mutex mutex_;
  std::condition_variable changed_;
  size_t next_group_ = 0;
  uint64_t resident_bytes_ = 0;
  Interrupt cancellation_;
  std::vector<std::thread> threads_;
};

Prefetcher::Prefetcher() = default;
Prefetcher::~Prefetcher() = default;

void Prefetcher::add(const Input& input, ByteInterval range) {
  if (range.begin >= range.end || range.end > input.size) return;
  if (input.is_remote) {
    if (!remote_ranges_) remote_ranges_ = std::make_unique<RemoteRanges>();
    remote_ranges_->add(*input.reader, range);
  } else if (const FileReader* const file = find_file_reader(input)) {
    if (!file_ranges_) file_ranges_ = std::make_unique<FileRanges>();
    file_ranges_->add(*file, range);
  }
}

void Prefetcher::start() {
  if (remote_ranges_) remote_ranges_->start();
}

void Prefetcher::read(const Input& input, uint64_t offset, std::span<uint8_t> destination) {
  if (destination.empty()) return;
  if (!input.reader) {
    std::ranges::copy(input.bytes.data.subspan(offset, destination.size()), destination.begin());
  } else if (const FileReader* const file = file_ranges_ ? find_file_reader(input) : nullptr) {
    file_ranges_->read(*file, offset, destination);
  } else if (!input.is_remote || !remote_ranges_ || !remote_ranges_->read(*input.reader, offset, destination)) {
    input.reader->read(offset, destination);
  }
}

}  // namespace subband
