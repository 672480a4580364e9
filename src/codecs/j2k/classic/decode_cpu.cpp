// The Part 1 (EBCOT Tier-1) block decoder on the CPU. It decodes the coding passes into bit-plane masks, with serial
// code or with one code-block per lane, and reconstructs the coefficients of each code-block as it ends.
#include <span>

#include "base/arena.h"
#include "codecs/j2k/classic/decode.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/classic/decode_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/classic/pass_scheduler-inl.h"
#include "codecs/j2k/classic/serial_passes-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {

void decode_classic_blocks(std::span<BlockTask> blocks) {
#if SUBBAND_VECTORS
  if (blocks.size() >= kMinVectorPasses) {
    ArenaScope arena;
    return PassScheduler(blocks, arena).run();
  }
#endif
  for (BlockTask& task : blocks) {
    ArenaScope arena;
    BlockState& block = BlockState::allocate(BlockState::get_memory_bytes(*task.job), arena);
    block.initialize(task, arena.allocate<uint32_t>(get_codeword_capacity(*task.job)).data(), 0);
    decode_block_serially(block);
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(decode_classic_blocks);

void classic::decode_blocks(std::span<BlockTask> blocks) { HWY_DYNAMIC_DISPATCH(decode_classic_blocks)(blocks); }

}  // namespace subband
#endif
