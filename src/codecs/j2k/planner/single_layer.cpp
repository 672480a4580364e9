#include "codecs/j2k/planner/single_layer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/byte_reader.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/planner/jobs.h"

namespace subband::j2k {
namespace {

// A bit reader for packet headers in memory. `refill` loads a window that usually holds all fields of a code-block, so
// reading a field needs no branch. Reading past the window or the data makes the header invalid.
class HeaderWindow {
 public:
  HeaderWindow(const uint8_t* begin, const uint8_t* end) : next_(begin), end_(end) { load_window(); }

  // Afterward at least kWindowBits - 7 bits can be read.
  void refill() {
    advance();
    load_window();
  }

  [[nodiscard]] uint64_t peek() const { return window_; }
  [[nodiscard]] int get_used_bit_count() const { return used_bit_count_; }

  // `count` must be less than 64.
  void skip(int count) {
    window_ <<= count;
    used_bit_count_ += count;
  }

  uint64_t read(int count) {
    const uint64_t value = window_ >> 1 >> (63 - count);
    skip(count);
    return value;
  }

  // Reads zeros up to a one, and returns their number.
  int read_zero_run() { return skip_run(std::countl_zero(window_ | 2)); }
  int read_one_run() { return skip_run(std::countl_zero(~window_ | 2)); }

  // Returns the end of the header, including a final stuffing byte, or null if the header is invalid.
  const uint8_t* finish() {
    advance();
    if (!is_valid_ || (used_bit_count_ != 0 && (next_ == end_ || *next_ == 0xFF))) return nullptr;
    return next_ + (used_bit_count_ != 0 ? 1 : 0);
  }

 private:
  static constexpr int kWindowBits = 64;

  struct Position {
    const uint8_t* next;
    int used_bit_count;
  };

  int skip_run(int length) {
    skip(length + 1);
    return length;
  }

  void load_window() {
    uint64_t word = UINT64_MAX;
    if (end_ - next_ >= 8) [[likely]]
      std::memcpy(&word, next_, 8);
    if constexpr (std::endian::native == std::endian::little) word = std::byteswap(word);
    has_stuffing_ = ((~word - 0x0101010101010101) & word & 0x8080808080808080) != 0;
    if (has_stuffing_) [[unlikely]]
      word = load_unstuffed(next_, end_);
    window_ = word << used_bit_count_;
  }

  void advance() {
    is_valid_ &= used_bit_count_ <= kWindowBits;
    if (has_stuffing_ || !is_valid_) [[unlikely]] {
      const Position position = advance_bytewise({next_, used_bit_count_}, end_);
      is_valid_ &= position.next != nullptr;
      next_ = is_valid_ ? position.next : end_;
      used_bit_count_ = position.used_bit_count;
    } else {
      next_ += static_cast<unsigned>(used_bit_count_) / 8;
      used_bit_count_ &= 7;
    }
  }

  // A byte after FF carries seven bits (T.800 B.10.1).
  [[gnu::noinline]] static uint64_t load_unstuffed(const uint8_t* next, const uint8_t* end) {
    uint64_t word = 0;
    for (int bit_count = 0; bit_count < kWindowBits && next != end; ++next) {
      word |= uint64_t{*next} << 56 >> bit_count;
      bit_count += *next == 0xFF ? 7 : 8;
    }
    return word;
  }

  // Returns a null position past `end`, or at a marker.
  [[gnu::noinline]] static Position advance_bytewise(Position position, const uint8_t* end) {
    for (; position.used_bit_count >= 8 && position.next != end; position.used_bit_count -= 8) {
      if (*position.next++ != 0xFF) continue;
      ++position.used_bit_count;
      if (position.next == end || *position.next >= 0x80) return {};
    }
    return position.used_bit_count < 8 ? position : Position{};
  }

  const uint8_t* next_;
  const uint8_t* end_;
  uint64_t window_ = 0;
  // The bits from the start of `next_` that have been read. A stuffed bit counts once `next_` is its byte.
  int used_bit_count_ = 0;
  bool has_stuffing_ = false;
  bool is_valid_ = true;
};

// The state of the tag tree nodes above the current row of code-blocks, indexed as a binary heap over the columns. Each
// element is a zero bit-plane count or one of the two constants. Element 0 stands for the parent of the root.
using TagTreeRow = std::array<int16_t, size_t{1} << kMaxTagTreeDepth>;
constexpr int16_t kExcludedNode = -2;
constexpr int16_t kNodeWithoutZeroBitPlanes = -1;

Box get_block_bounds(const RequestedBand& band, const Resolution& resolution, uint32_t x, uint32_t y) {
  return get_partition_bounds({{x, x + 1}, {y, y + 1}}, resolution.block_size, band.bounds);
}

// A sink receives the requested code-blocks in the order of the packet headers. This one appends jobs to a plan.
class BlockJobSink {
 public:
  using Block = BlockJob;

  BlockJobSink(std::span<const uint8_t> file, DecodeJobs& plan)
      : file_(file), plan_(plan), first_job_(plan.blocks.size()) {}

  // After these two, the reader calls either `set_offset` or `exclude_block`.
  BlockJob& add_single_block(const RequestedBand& band) { return plan_.blocks.emplace_back(band.job_template); }
  BlockJob& add_block(const RequestedBand& band, const Resolution& resolution, uint32_t x, uint32_t y) {
    return j2k::add_block(plan_, band.job_template, get_block_bounds(band, resolution, x, y));
  }

  // `offset` is relative to the packet body.
  void set_offset(BlockJob& /*job*/, uint64_t offset) { plan_.block_offsets.push_back(offset); }

  void exclude_block(bool is_first_in_row) {
    if (is_first_in_row || !try_merge_zero_blocks(plan_.blocks)) plan_.block_offsets.push_back(0);
  }

  void add_excluded_blocks(const RequestedBand& band, const Resolution& resolution, Box blocks) {
    add_zero_blocks(plan_, band.job_template, get_partition_bounds(blocks, resolution.block_size, band.bounds));
  }

  // Adds `body_offset` to the offsets of the packet's jobs, and sets their pointers.
  void finish_packet(uint64_t body_offset) {
    const uint8_t* begin = plan_.codeword_range.data();
    const uint8_t* end = begin + plan_.codeword_range.size();
    uint64_t byte_count = 0;
    uint64_t* offset = plan_.block_offsets.data() + first_job_;
    for (BlockJob& job : std::span(plan_.blocks).subspan(first_job_)) {
      if (job.pass_count != 0) {
        job.data = file_.data() + (*offset += body_offset);
        begin = begin != nullptr ? begin : job.data;
        end = job.data + job.length;
        byte_count += job.length;
      }
      ++offset;
    }
    plan_.codeword_range = {begin, end};
    plan_.codeword_bytes += byte_count;
    first_job_ = plan_.blocks.size();
  }

 private:
  std::span<const uint8_t> file_;
  DecodeJobs& plan_;
  // The first job of the current packet.
  size_t first_job_;
};

// A sink that fills in one zeroed record for each code-block, with offsets from `base_offset`.
class BlockRecordSink {
 public:
  using Block = BlockRecord;

  BlockRecordSink(BlockRecord* records, uint64_t base_offset)
      : first_(records), next_(records), base_offset_(base_offset) {}

  BlockRecord& add_single_block(const RequestedBand& /*band*/) { return *next_++; }
  BlockRecord& add_block(const RequestedBand& /*band*/, const Resolution& /*resolution*/, uint32_t /*x*/,
                         uint32_t /*y*/) {
    return *next_++;
  }
  static void set_offset(BlockRecord& record, uint64_t offset) { record.offset = static_cast<uint32_t>(offset); }
  static void exclude_block(bool /*is_first_in_row*/) {}
  void add_excluded_blocks(const RequestedBand& /*band*/, const Resolution& /*resolution*/, Box blocks) {
    next_ += blocks.area();
  }

  void finish_packet(uint64_t body_offset) {
    for (; first_ != next_; ++first_) first_->offset += static_cast<uint32_t>(body_offset - base_offset_);
  }

 private:
  // The first record of the current packet.
  BlockRecord* first_;
  BlockRecord* next_;
  uint64_t base_offset_;
};

template <class Sink>
class SingleLayerHeaderReader {
 public:
  SingleLayerHeaderReader(const uint8_t* begin, const uint8_t* end, const Resolution& resolution, TagTreeRow& nodes,
                          Sink& sink)
      : bits_(begin, end), resolution_(resolution), nodes_(nodes), sink_(sink) {}

  // Returns the end of the header, or null.
  const uint8_t* read_header(const PacketId& id, const RequestedBands& bands) {
    const bool is_empty = bits_.read(1) == 0;
    for (uint32_t index = 0; index < resolution_.get_band_count(); ++index) {
      const RequestedBand& band = bands[index];
      if (bits_.get_used_bit_count() > 8) bits_.refill();
      // Most subbands of a small tile take this path.
      if (band.is_single_block && !is_empty && bits_.peek() >> 63 != 0) {
        bits_.skip(1);
        if (!read_block(bits_.read_zero_run(), band, &sink_.add_single_block(band))) return nullptr;
        continue;
      }
      const Box blocks = resolution_.get_precinct_blocks(id.x, id.y, index);
      if (blocks.empty()) continue;
      const Box requested = intersect(blocks, band.blocks);
      if (is_empty || bits_.read(1) == 0) {
        if (!requested.empty()) sink_.add_excluded_blocks(band, resolution_, requested);
      } else if (!(blocks.area() == 1 ? read_only_block(band, requested) : read_band(band, blocks, requested))) {
        return nullptr;
      }
    }
    return bits_.finish();
  }

  [[nodiscard]] uint64_t get_body_size() const { return body_size_; }

 private:
  using Block = typename Sink::Block;

  bool read_only_block(const RequestedBand& band, Box requested) {
    const int zero_bit_planes = bits_.read_zero_run();
    return read_block(
        zero_bit_planes, band,
        requested.empty() ? nullptr : &sink_.add_block(band, resolution_, requested.x.begin, requested.y.begin));
  }

  // The root's inclusion bit has been read.
  bool read_band(const RequestedBand& band, Box blocks, Box requested) {
    const int depth = get_tag_tree_depth(blocks);
    nodes_[0] = 0;
    nodes_[1] = kNodeWithoutZeroBitPlanes;
    for (uint32_t y = blocks.y.begin; y < blocks.y.end; ++y) {
      for (uint32_t x = blocks.x.begin; x < blocks.x.end; ++x) {
        const uint32_t leaf = (1U << depth) + x - blocks.x.begin;
        // The nodes up to this level have the code-block as their first leaf.
        const int first_level = std::countr_zero(leaf | (y - blocks.y.begin) | (1U << (depth - 1)));
        Block* const job =
            requested.x.contains(x) && requested.y.contains(y) ? &sink_.add_block(band, resolution_, x, y) : nullptr;
        bits_.refill();
        if (read_inclusion(leaf, first_level)) {
          if (!read_block(read_zero_bit_planes(leaf), band, job)) return false;
        } else if (job != nullptr) {
          sink_.exclude_block(x == requested.x.begin);
        }
      }
    }
    return true;
  }

  bool read_inclusion(uint32_t leaf, int first_level) {
    bool is_included = nodes_[leaf >> (first_level + 1)] != kExcludedNode;
    for (int level = first_level; level != 0; --level) {
      is_included = is_included && bits_.read(1) != 0;
      nodes_[leaf >> level] = is_included ? kNodeWithoutZeroBitPlanes : kExcludedNode;
    }
    return is_included && bits_.read(1) != 0;
  }

  int read_zero_bit_planes(uint32_t leaf) {
    int level = 1;
    while (nodes_[leaf >> level] == kNodeWithoutZeroBitPlanes) ++level;
    int count = nodes_[leaf >> level];
    while (--level != 0) nodes_[leaf >> level] = static_cast<int16_t>(count += bits_.read_zero_run());
    return count + bits_.read_zero_run();
  }

  // Reads the passes and lengths of an included code-block. `job` is null if the request does not need it.
  bool read_block(int zero_bit_planes, const RequestedBand& band, Block* job) {
    constexpr int kMaxTagTreeBits = 20;
    constexpr int kMaxLblock = 22;
    if (bits_.get_used_bit_count() > kMaxTagTreeBits) bits_.refill();
    const auto [pass_count, pass_bit_count] = decode_pass_count(static_cast<uint32_t>(bits_.peek() >> 48));
    bits_.skip(pass_bit_count);
    const int lblock = 3 + bits_.read_one_run();
    if (lblock > kMaxLblock || zero_bit_planes >= kMaxBitPlanes) return false;
    const auto read_length = [&](uint32_t segment_pass_count) {
      return static_cast<uint32_t>(bits_.read(lblock + floor_log2(segment_pass_count)));
    };
    const uint64_t offset = body_size_;
    const int bit_planes = band.job_template.bit_planes;
    uint32_t length = 0;
    if ((resolution_.block_style & kHtBlocks) == 0) {
      length = read_length(pass_count);
      body_size_ += length;
      if (job == nullptr) return true;
      if (static_cast<int>(pass_count) > (3 * (bit_planes - zero_bit_planes)) - 2) return false;
      job->coder = BlockCoder::classic;
      job->pass_count = static_cast<uint8_t>(pass_count);
    } else {
      // The last cleanup pass starts the only HT set, and all passes before it are placeholders (T.814 B.3).
      uint32_t refinement_pass_count = (pass_count - 1) % 3;
      const uint32_t cleanup_length = read_length(pass_count - refinement_pass_count);
      uint32_t refinement_length = 0;
      if (refinement_pass_count != 0) {
        bits_.refill();
        refinement_length = read_length(refinement_pass_count);
      }
      if (cleanup_length < 2 || cleanup_length > UINT16_MAX) return false;
      body_size_ += cleanup_length + refinement_length;
      if (job == nullptr) return true;
      zero_bit_planes += static_cast<int>((pass_count - 1) / 3);
      if (zero_bit_planes >= bit_planes) return false;
      if (refinement_length == 0 || zero_bit_planes + 1 == bit_planes) refinement_pass_count = refinement_length = 0;
      job->pass_count = static_cast<uint8_t>(1 + refinement_pass_count);
      job->cleanup_length = static_cast<uint16_t>(cleanup_length);
      length = cleanup_length + refinement_length;
    }
    job->length = static_cast<decltype(job->length)>(length);
    job->zero_bit_planes = static_cast<uint8_t>(zero_bit_planes);
    sink_.set_offset(*job, offset);
    // A BlockRecord has only 16 bits for the length.
    return job->length == length;
  }

  HeaderWindow bits_;
  const Resolution& resolution_;
  TagTreeRow& nodes_;
  Sink& sink_;
  uint64_t body_size_ = 0;
};

template <class Sink>
bool read_single_layer_packets(std::span<const uint8_t> file, std::span<const ByteInterval> bodies,
                               const SingleLayerPackets& packets, Sink sink) {
  ByteInterval remaining;
  const auto skip_empty_bodies = [&] {
    for (; remaining.size() == 0 && !bodies.empty(); bodies = bodies.subspan(1)) remaining = bodies.front();
  };
  const auto skip_marker = [&](uint16_t code, uint64_t size) {
    if (remaining.size() < size || load_big_endian<uint16_t>(&file[remaining.begin]) != code) return false;
    remaining.begin += size;
    return true;
  };
  TagTreeRow nodes;
  // The general parser continues through a run of empty packets, to detect data that was overwritten with zeros.
  bool is_last_packet_empty = false;
  for (size_t index = 0; const PacketId& id : packets.sequence) {
    if (index++ >= packets.needed_count && !is_last_packet_empty) return true;
    skip_empty_bodies();
    if (remaining.size() == 0) return false;
    is_last_packet_empty = file[remaining.begin] == 0;
    skip_marker(marker::kSop, marker::kSopSize);
    SingleLayerHeaderReader reader(file.data() + remaining.begin, file.data() + remaining.end,
                                   packets.resolutions[id.resolution], nodes, sink);
    const uint8_t* const header_end = reader.read_header(id, packets.bands[id.resolution]);
    if (header_end == nullptr) return false;
    remaining.begin = static_cast<uint64_t>(header_end - file.data());
    if ((packets.uses_eph && !skip_marker(marker::kEph, 2)) || reader.get_body_size() > remaining.size()) return false;
    sink.finish_packet(remaining.begin);
    remaining.begin += reader.get_body_size();
  }
  skip_empty_bodies();
  return remaining.size() == 0;
}

}  // namespace

[[gnu::flatten]] bool add_single_layer_blocks(std::span<const uint8_t> file, std::span<const ByteInterval> bodies,
                                              const SingleLayerPackets& packets, DecodeJobs& plan) {
  return read_single_layer_packets(file, bodies, packets, BlockJobSink(file, plan));
}

void add_empty_blocks(const SingleLayerPackets& packets, DecodeJobs& plan) {
  for (const PacketId& id : packets.sequence) {
    const Resolution& resolution = packets.resolutions[id.resolution];
    for (uint32_t index = 0; index < resolution.get_band_count(); ++index) {
      const RequestedBand& band = packets.bands[id.resolution][index];
      const Box blocks = intersect(resolution.get_precinct_blocks(id.x, id.y, index), band.blocks);
      for (uint32_t y = blocks.y.begin; y < blocks.y.end; ++y) {
        for (uint32_t x = blocks.x.begin; x < blocks.x.end; ++x)
          add_block(plan, band.job_template, get_block_bounds(band, resolution, x, y));
      }
    }
  }
}

[[gnu::flatten]] bool read_single_layer_records(std::span<const uint8_t> file, std::span<const ByteInterval> bodies,
                                                const SingleLayerPackets& packets, std::span<BlockRecord> records) {
  return read_single_layer_packets(file, bodies, packets, BlockRecordSink(records.data(), bodies.front().begin));
}

}  // namespace subband::j2k
