#include "codecs/jpeg/cpu/step_table.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "codecs/jpeg/recent_cache.h"

namespace subband::jpeg {

constinit const StepTable kStopTable = [] {
  StepTable table{};
  std::ranges::fill(table.steps, kUnusableStep);
  return table;
}();

namespace {

struct Code {
  uint32_t bits;
  uint32_t length;
  Symbol symbol;
};

// The codes of a table that fit in the index, by increasing length.
class ShortCodes {
 public:
  ShortCodes(const HuffmanTable& table, uint32_t index_bits) {
    for (uint32_t length = 1, bits = 0; length <= index_bits; ++length, bits *= 2) {
      for (; bits < table.limits[length - 1] >> (kMaxCodeLength - length); ++bits)
        codes_[count_++] = {bits, length, table.symbols[(bits + table.index_offsets[length - 1]) & 255]};
    }
  }

  [[nodiscard]] std::span<const Code> get_codes() const { return {codes_, count_}; }

 private:
  Code codes_[256];
  size_t count_ = 0;
};

// Fills a table from the shortest steps to the longest, so that a longer step overwrites part of its prefix's range.
class StepTableBuilder {
 public:
  // `ac_codes` may follow the first symbol. If it is empty, each step has one symbol.
  StepTableBuilder(StepTable& table, uint32_t index_bits, std::span<const Code> ac_codes)
      : table_(table), index_bits_(index_bits), ac_codes_(ac_codes) {
    const auto found = std::ranges::find_if(ac_codes, [](const Code& code) { return code.symbol.is_end_of_block(); });
    if (found != ac_codes.end()) end_of_block_ = &*found;
  }

  void build(const HuffmanTable& symbols, TableType type) {
    table_.symbols = &symbols;
    max_step_bits_ = type == TableType::lossless ? Step::kMaxLosslessBits : Step::kMaxDctBits;
    const ShortCodes codes(symbols, index_bits_);
    fill(0, 0, kUnusableStep);
    Step start{};
    start.index_mask = kBlockCoefficients - 1;
    start.slot_advance = type == TableType::ac ? 0 : sizeof(TableSlot);
    for (const Code& code : codes.get_codes()) {
      if (type == TableType::ac && code.symbol.is_end_of_block()) {
        // It stores a zero after the last coefficient.
        Step step{};
        step.advance = step.first_advance = 1;
        fill(code.bits, code.length, end_block(step, code.bits, code.length, 0));
        continue;
      }
      Step step = start;
      if (type == TableType::ac) step.advance = static_cast<uint8_t>(code.symbol.get_advance());
      step.first_advance = step.advance;
      add_last_value(step, code.bits, code.length, code.symbol);
      add_pairs(step, code);
    }
  }

 private:
  static int32_t extend(Symbol symbol, uint32_t extra_bits) {
    return decode_value(symbol, extra_bits << (32 - symbol.get_total_bits()));
  }

  // Completes `step` for `bit_count` bits that end in EOB and are all known.
  static Step end_block(Step step, uint32_t bits, uint32_t bit_count, int32_t value) {
    step.bit_count = static_cast<uint8_t>(bit_count);
    step.index_mask = 0;
    step.slot_advance += sizeof(TableSlot);
    step.value_bias = static_cast<uint16_t>(static_cast<uint32_t>(value) - bits);
    return step;
  }

  void fill(uint32_t prefix, uint32_t prefix_length, Step step) {
    const uint32_t free_bits = index_bits_ - prefix_length;
    // As one word, because the compiler would store each field separately.
    const auto word = std::bit_cast<uint64_t>(step);
    Step* const first = table_.steps + (prefix << free_bits);
    for (size_t i = 0; i < size_t{1} << free_bits; ++i) std::memcpy(static_cast<void*>(first + i), &word, sizeof word);
  }

  // `prefix` ends with the code of `symbol`, whose value becomes the step's second one.
  void add_last_value(Step step, uint32_t prefix, uint32_t prefix_length, Symbol symbol) {
    const uint32_t size = symbol.get_extra_bits();
    const uint32_t bit_count = prefix_length + size;
    if (bit_count > max_step_bits_ || prefix_length + std::min(size, 1U) > index_bits_) return;
    step.bit_count = static_cast<uint8_t>(bit_count);
    step.value_bias =
        static_cast<uint16_t>((symbol.get_advance() == Symbol::kMaxDifference ? 32768 : 0) - (prefix << size));
    if (size == 0) {
      fill(prefix, prefix_length, step);
    } else {
      fill((2 * prefix) + 1, prefix_length + 1, step);
      step.value_bias -= (1U << size) - 1;
      fill(2 * prefix, prefix_length + 1, step);
    }
    if (end_of_block_ == nullptr || bit_count + end_of_block_->length > index_bits_) return;
    const uint32_t length = bit_count + end_of_block_->length;
    for (uint32_t extra_bits = 0; extra_bits < 1U << size; ++extra_bits) {
      const uint32_t bits = (((prefix << size) | extra_bits) << end_of_block_->length) | end_of_block_->bits;
      fill(bits, length, end_block(step, bits, length, extend(symbol, extra_bits)));
    }
  }

  // Adds the steps in which an AC coefficient follows `first`.
  void add_pairs(Step step, const Code& first) {
    const uint32_t size = first.symbol.get_extra_bits();
    const uint32_t length = first.symbol.get_total_bits();
    // `first_value` has 8 bits.
    if (size > 7) return;
    for (const Code& second : ac_codes_) {
      if (length + second.length >= index_bits_) break;
      if (second.symbol.is_end_of_block()) continue;
      step.advance = static_cast<uint8_t>(step.first_advance + second.symbol.get_advance());
      for (uint32_t extra_bits = 0; extra_bits < 1U << size; ++extra_bits) {
        step.first_value = static_cast<int8_t>(extend(first.symbol, extra_bits));
        const uint32_t prefix = (((first.bits << size) | extra_bits) << second.length) | second.bits;
        add_last_value(step, prefix, length + second.length, second.symbol);
      }
    }
  }

  StepTable& table_;
  uint32_t index_bits_;
  uint32_t max_step_bits_ = 0;
  std::span<const Code> ac_codes_;
  const Code* end_of_block_ = nullptr;
};

struct CachedTables : ComponentTables {
  CachedTables(const ScanComponent& component, uint32_t index_bits)
      : dc_bytes(component.dc_table.bytes.begin(), component.dc_table.bytes.end()),
        ac_bytes(component.ac_table.bytes.begin(), component.ac_table.bytes.end()),
        dc_type(component.dc_table.type) {
    dc_table = get_huffman_table(component.dc_table);
    if (dc_type == TableType::lossless) {
      StepTableBuilder(dc_steps, index_bits, {}).build(*dc_table, dc_type);
      return;
    }
    ac_table = get_huffman_table(component.ac_table);
    const ShortCodes following_codes(*ac_table, index_bits == kSmallStepIndexBits ? 0 : index_bits);
    StepTableBuilder(dc_steps, index_bits, following_codes.get_codes()).build(*dc_table, dc_type);
    StepTableBuilder(ac_steps, index_bits, following_codes.get_codes()).build(*ac_table, TableType::ac);
  }

  std::vector<uint8_t> dc_bytes;
  std::vector<uint8_t> ac_bytes;
  TableType dc_type;
  size_t decoded_size = 0;
};

template <uint32_t kIndexBits>
std::shared_ptr<CachedTables> get_cached_tables(const ScanComponent& component) {
  thread_local RecentCache<CachedTables, 2 * kMaxComponents> cache;
  return cache.find_or_insert(
      [&](const CachedTables& cached) {
        return component.dc_table == HuffmanSpecification{cached.dc_bytes, cached.dc_type} &&
               std::ranges::equal(component.ac_table.bytes, cached.ac_bytes);
      },
      [&] { return std::make_shared<CachedTables>(component, kIndexBits); });
}

}  // namespace

ScanTables::ScanTables(const Scan& scan, size_t data_size) {
  constexpr size_t kMinSizeForFullTables = 3072;
  if (data_size < kMinSizeForFullTables) {
    for (uint32_t i = 0; i < scan.component_count; ++i) {
      auto tables = get_cached_tables<kSmallStepIndexBits>(scan.components[i]);
      tables->decoded_size += ceil_div<size_t>(data_size, scan.component_count);
      if (tables->decoded_size < kMinSizeForFullTables) index_bits = kSmallStepIndexBits;
      components[i] = std::move(tables);
    }
  }
  if (index_bits == kSmallStepIndexBits) return;
  for (uint32_t i = 0; i < scan.component_count; ++i)
    components[i] = get_cached_tables<kStepIndexBits>(scan.components[i]);
}

}  // namespace subband::jpeg
