#include "codecs/jpeg/huffman_tables.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "codecs/jpeg/recent_cache.h"

namespace subband::jpeg {
namespace {

Symbol make_symbol(TableType type, uint32_t value, uint32_t code_length) {
  const uint32_t extra_bits = value & 15;
  uint32_t advance = (value >> 4) + 1;
  // Like libjpeg, this takes, in a sequential scan, every run without a coefficient for EOB, except ZRL.
  if (type == TableType::ac && extra_bits == 0 && advance != 16) advance = Symbol::kEndOfBlock + (value >> 4);
  if (type == TableType::lossless && value == 16) advance = Symbol::kMaxDifference;
  return {static_cast<uint16_t>((advance << 9) | (extra_bits << 5) | (code_length + extra_bits))};
}

struct CachedTable {
  explicit CachedTable(const HuffmanSpecification& specification)
      : bytes(specification.bytes.begin(), specification.bytes.end()), type(specification.type) {
    build_huffman_table(specification, table);
  }

  std::vector<uint8_t> bytes;
  TableType type;
  HuffmanTable table;
};

}  // namespace

bool HuffmanSpecification::operator==(const HuffmanSpecification& other) const {
  return type == other.type && std::ranges::equal(bytes, other.bytes);
}

HuffmanDestinations::HuffmanDestinations() {
  for (uint32_t table_class = 0; table_class < 2; ++table_class) {
    for (uint32_t destination = 0; destination < 2; ++destination)
      tables_[table_class][destination] = get_default_huffman_table(table_class, destination);
  }
}

bool HuffmanDestinations::read_segment(std::span<const uint8_t> body) {
  while (body.size() > kMaxCodeLength) {
    const auto code_counts = body.subspan<1, kMaxCodeLength>();
    const size_t symbol_count = std::accumulate(code_counts.begin(), code_counts.end(), size_t{0});
    if ((body[0] & ~0x13) != 0 || symbol_count > 256 || kMaxCodeLength + symbol_count >= body.size()) return false;
    tables_[body[0] >> 4][body[0] & 3] = body.subspan(1, kMaxCodeLength + symbol_count);
    body = body.subspan(1 + kMaxCodeLength + symbol_count);
  }
  return body.empty();
}

HuffmanSpecification HuffmanDestinations::get_specification(TableType type, uint32_t destination) const {
  if (destination >= 4) return {{}, type};
  return {tables_[type == TableType::ac ? 1 : 0][destination], type};
}

bool is_valid(const HuffmanSpecification& specification) {
  const auto bytes = specification.bytes;
  if (bytes.empty()) return false;
  uint32_t code_space = 0;
  for (uint32_t i = 0; i < kMaxCodeLength; ++i) code_space += uint32_t{bytes[i]} << (kMaxCodeLength - 1 - i);
  // T.81 reserves the code of all ones, but some lossless encoders use it.
  const bool is_lossless = specification.type == TableType::lossless;
  if (code_space >= (1U << kMaxCodeLength) + (is_lossless ? 1 : 0)) return false;
  return specification.type == TableType::ac || std::ranges::all_of(bytes.subspan(kMaxCodeLength), [&](uint8_t size) {
           return size <= (is_lossless ? 16 : 15);
         });
}

void build_huffman_table(const HuffmanSpecification& specification, HuffmanTable& table) {
  const auto values = specification.bytes.subspan(kMaxCodeLength);
  table = {};
  uint32_t code = 0;
  uint32_t index = 0;
  for (uint32_t length = 1; length <= kMaxCodeLength; ++length, code *= 2) {
    table.index_offsets[length - 1] = static_cast<uint8_t>(index - code);
    // The second and third conditions hold for a valid specification, unless its caller has since overwritten it.
    for (uint32_t count = specification.bytes[length - 1]; count != 0 && index < values.size() && code >> length == 0;
         --count, ++code, ++index) {
      const Symbol symbol = table.symbols[index] = make_symbol(specification.type, values[index], length);
      if (length > HuffmanTable::kLookupBits) continue;
      const uint32_t free_bits = HuffmanTable::kLookupBits - length;
      std::fill_n(table.lookup + (code << free_bits), 1U << free_bits, symbol);
    }
    table.limits[length - 1] = code << (kMaxCodeLength - length);
  }
}

std::shared_ptr<const HuffmanTable> get_huffman_table(const HuffmanSpecification& specification) {
  thread_local RecentCache<const CachedTable, 12> cache;
  auto entry = cache.find_or_insert(
      [&](const CachedTable& cached) { return specification == HuffmanSpecification{cached.bytes, cached.type}; },
      [&] { return std::make_shared<const CachedTable>(specification); });
  const HuffmanTable* const table = &entry->table;
  return {std::move(entry), table};
}

}  // namespace subband::jpeg
