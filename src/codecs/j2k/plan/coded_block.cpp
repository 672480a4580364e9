#include "codecs/j2k/plan/coded_block.h"

#include <algorithm>
#include <utility>

namespace subband {

std::shared_ptr<const void> compact_coded_blocks(std::span<CodedBlock* const> blocks) {
  size_t point_count = 0;
  size_t byte_count = 0;
  for (const CodedBlock* block : blocks) {
    point_count += block->truncation_points != nullptr ? block->pass_count : 0;
    byte_count += block->length;
  }
  auto memory = std::make_shared_for_overwrite<CodedPass[]>(point_count + ceil_div(byte_count, sizeof(CodedPass)));
  CodedPass* next_point = memory.get();
  auto* next_byte = reinterpret_cast<uint8_t*>(next_point + point_count);
  const auto relocate = [](auto*& source, size_t count, auto*& destination) {
    auto* const end = std::copy_n(source, count, destination);
    source = std::exchange(destination, end);
  };
  for (CodedBlock* block : blocks) {
    relocate(block->data, block->length, next_byte);
    if (block->truncation_points != nullptr) relocate(block->truncation_points, block->pass_count, next_point);
  }
  return memory;
}

}  // namespace subband
