// Huffman table specifications (T.81 B.2.4.2), and the decoding tables that are derived from them (Annex C).
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

#include "codecs/jpeg/symbol_decoder.h"

namespace subband::jpeg {

// What the symbols of a table mean.
enum class TableType : uint8_t { dc, ac, lossless };

struct HuffmanSpecification {
  // BITS (16 bytes) and then exactly its HUFFVAL, within the stream or its tables. Empty if the table is undefined.
  std::span<const uint8_t> bytes;
  TableType type = TableType::dc;

  // Compares the contents.
  bool operator==(const HuffmanSpecification& other) const;
};

// The tables that DHT segments have defined so far, indexed by class (0 for DC, 1 for AC) and then by destination.
class HuffmanDestinations {
 public:
  // Starts with the tables of T.81 K.3, which libjpeg-turbo assumes for a stream without DHT (Motion JPEG).
  HuffmanDestinations();

  // Returns false if the segment's `body` is malformed.
  [[nodiscard]] bool read_segment(std::span<const uint8_t> body);
  [[nodiscard]] HuffmanSpecification get_specification(TableType type, uint32_t destination) const;

 private:
  std::array<std::array<std::span<const uint8_t>, 4>, 2> tables_;
};

// The bytes of the T.81 K.3 table for `table_class` and `destination` (0 or 1). libjpeg_decoder.cpp defines this.
std::span<const uint8_t> get_default_huffman_table(uint32_t table_class, uint32_t destination);

// Whether the table is defined, its code lengths form a prefix code, and each symbol is legal for its type.
bool is_valid(const HuffmanSpecification& specification);

// `specification` must be valid.
void build_huffman_table(const HuffmanSpecification& specification, HuffmanTable& table);

// Returns the table from a small cache of the calling thread, so that the tiles of a slide share it.
std::shared_ptr<const HuffmanTable> get_huffman_table(const HuffmanSpecification& specification);

}  // namespace subband::jpeg
