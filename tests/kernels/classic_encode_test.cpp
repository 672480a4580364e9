// Tests each variant of the classic (EBCOT Tier-1) block encoder against the T.800 reference writer, the decoder and
// the scalar variant.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "codecs/j2k/classic/symbols.h"
#include "kernels/classic_writer.h"
#include "kernels/coded_blocks.h"
#include "kernels/random_plan.h"

namespace subband::test {
namespace {

using Values = std::vector<int64_t>;

struct Case {
  BlockInput block;
  // The coefficients, including `job.fraction_bits` fractional bits.
  Values values;
};

template <class T, class From>
std::vector<std::byte> serialize_as(const std::vector<From>& values) {
  const std::vector<T> converted(values.begin(), values.end());
  const std::span<const std::byte> bytes = std::as_bytes(std::span(converted));
  return {bytes.begin(), bytes.end()};
}

Case make_case(const BlockJob& job, CoefficientType coefficient_type, const Values& values) {
  constexpr decltype(&serialize_as<float, int64_t>) kSerializers[] = {serialize_as<int16_t>, serialize_as<int32_t>,
                                                                      serialize_as<float>, serialize_as<int64_t>};
  return {{job, coefficient_type, kSerializers[static_cast<int>(coefficient_type)](values), true}, values};
}

BlockJob make_job(uint32_t width, uint32_t height, uint32_t bit_planes, Orientation orientation = Orientation::ll) {
  BlockJob job{};
  job.coder = BlockCoder::classic;
  job.width = width;
  job.height = height;
  job.bit_planes = bit_planes;
  job.orientation = orientation;
  return job;
}

Case make_random_case(Random& random, uint32_t area_bits, uint32_t max_planes) {
  const uint32_t width_bits = random.draw_in_range(2, area_bits - 2);
  const auto draw_side = [&](uint32_t bits) {
    return random.draw_one_in(2) ? 1U << bits : random.draw_in_range(1, 1U << bits);
  };
  const uint32_t planes = random.draw_in_range(1, random.draw_one_in(6) ? max_planes : 9);
  BlockJob job = make_job(draw_side(width_bits), 1, planes + random.draw_in_range(0, 2),
                          static_cast<Orientation>(random.draw_bits(2)));
  job.height = draw_side(area_bits - width_bits);
  job.fraction_bits = random.draw_one_in(2) ? 0 : random.draw_in_range(1, 7);
  if (random.draw_one_in(5)) job.roi_shift = random.draw_in_range(1, std::min(max_planes + 3 - job.bit_planes, 8U));
  job.bit_planes += job.roi_shift;
  const uint32_t bits = planes + job.fraction_bits;
  const CoefficientType narrowest =
      bits > 31 ? CoefficientType::int64 : (bits > 24 ? CoefficientType::int32 : CoefficientType::float32);
  const CoefficientType coefficient_type = bits <= 15 && !random.draw_one_in(8)
                                               ? static_cast<CoefficientType>(random.draw_in_range(0, 2))
                                               : (random.draw_one_in(2) ? narrowest : CoefficientType::int64);
  Case test_case = make_case(job, coefficient_type, make_random_samples(random, size_t{job.width} * job.height, bits));
  test_case.block.needs_truncation_points = !random.draw_one_in(4);
  return test_case;
}

std::vector<Case> make_random_cases(uint64_t seed, size_t count, uint32_t area_bits, uint32_t max_planes) {
  Random random(seed);
  std::vector<Case> cases(count);
  for (Case& test_case : cases) test_case = make_random_case(random, area_bits, max_planes);
  return cases;
}

std::vector<BlockOutput> encode_cases(const std::vector<Case>& cases) {
  std::vector<BlockInput> blocks(cases.size());
  std::ranges::transform(cases, blocks.begin(), &Case::block);
  return encode_on_all_variants(blocks);
}

// Returns the values that the coding passes represent: without fractional bits, and with the ROI shift applied.
Values get_coded_values(const Case& test_case) {
  Values values = test_case.values;
  for (int64_t& value : values)
    value = value / (int64_t{1} << test_case.block.job.fraction_bits) * (int64_t{1} << test_case.block.job.roi_shift);
  return values;
}

BlockJob make_decode_job(const Case& test_case, const BlockOutput& coded, uint32_t passes) {
  BlockJob job = test_case.block.job;
  job.fraction_bits = std::min<uint8_t>(job.fraction_bits, 1);
  job.zero_bit_planes = coded.zero_bit_planes;
  job.pass_count = passes;
  return job;
}

J2kDecodePlan make_truncated_plan(const BlockJob& job, const BlockOutput& coded, uint32_t length) {
  return make_block_plan(job, {coded.bytes.begin(), coded.bytes.begin() + length});
}

std::vector<Values> decode(std::span<const J2kDecodePlan> plans) {
  std::vector<Values> decoded;
  for (const DecodeResult& result : decode_plans(plans, {"best", get_best_target()})) {
    Values& values = decoded.emplace_back(result.bytes.size() / sizeof(int64_t));
    std::memcpy(values.data(), result.bytes.data(), result.bytes.size());
  }
  return decoded;
}

void expect_round_trips(const std::vector<Case>& cases) {
  const std::vector<BlockOutput> coded = encode_cases(cases);
  std::vector<J2kDecodePlan> plans;
  std::vector<Values> expected;
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(i);
    const Values values = get_coded_values(cases[i]);
    const auto planes =
        static_cast<int>(std::bit_width<uint64_t>(std::max(std::ranges::max(values), -std::ranges::min(values))));
    ASSERT_EQ(coded[i].status, BlockError::none);
    ASSERT_EQ(coded[i].pass_count, std::max((3 * planes) - 2, 0));
    if (planes == 0) continue;
    ASSERT_EQ(coded[i].zero_bit_planes, cases[i].block.job.bit_planes - planes);
    const BlockJob job = make_decode_job(cases[i], coded[i], coded[i].pass_count);
    const ClassicWriter reference_writer(job, values);
    // Where the standard's MQ coder propagates a carry into a stuffed bit, ours may need one more stuffed bit.
    ASSERT_LE(coded[i].bytes.size(), reference_writer.data().size() + 1);
    ASSERT_NE(coded[i].bytes.back(), 0xFF);
    plans.push_back(make_truncated_plan(job, coded[i], coded[i].bytes.size()));
    expected.push_back(reference_writer.compute_midpoints());
  }
  const std::vector<Values> decoded = decode(plans);
  for (size_t i = 0; i < plans.size(); ++i) ASSERT_EQ(decoded[i], expected[i]) << "plan " << i;
}

// The example of T.800 J.10.4. The last byte depends on the encoder's termination, so it is not compared.
TEST(ClassicEncoder, MatchesT800Example) {
  const std::vector<BlockOutput> coded =
      encode_cases({make_case(make_job(1, 5, 6), CoefficientType::int32, {-26, -22, -30, -32, -19}),
                    make_case(make_job(1, 4, 7, Orientation::lh), CoefficientType::int16, {1, 5, 1, 0})});
  const auto drop_last_byte = [](const BlockOutput& block) {
    return std::vector(block.bytes.begin(), block.bytes.end() - 1);
  };
  EXPECT_EQ(drop_last_byte(coded[0]), (std::vector<uint8_t>{0x01, 0x8F, 0x0D, 0xC8, 0x75}));
  EXPECT_EQ(drop_last_byte(coded[1]), (std::vector<uint8_t>{0x0F, 0xB1}));
}

TEST(ClassicEncoder, RoundTripsFullSizeBlocksOfEveryShape) { expect_round_trips(make_random_cases(1, 120, 12, 20)); }

TEST(ClassicEncoder, RoundTripsSmallBlocks) { expect_round_trips(make_random_cases(2, 600, 8, 20)); }

TEST(ClassicEncoder, RoundTripsBlocksWithManyBitPlanes) {
  std::vector<Case> cases = make_random_cases(3, 150, 7, 54);
  Random random(4);
  for (const uint32_t planes : {26, 27, 30, 31, 32, 33, 61, kMaxBitPlanes})
    cases.push_back(make_case(make_job(9, 7, planes), CoefficientType::int64, make_random_samples(random, 63, planes)));
  expect_round_trips(cases);
}

// Full-range noise and run-length columns that all end in their top row produce the most symbols. One large sample
// among equal ones produces the longest significance propagation chain.
TEST(ClassicEncoder, RoundTripsWorstCaseBlocks) {
  Random random(5);
  std::vector<Case> cases;
  for (const uint32_t width : {4, 64, 1024}) {
    for (const uint32_t planes : {1, 2, 12}) {
      const int64_t top_bit = int64_t{1} << (planes - 1);
      Values noise(4096);
      Values dots(4096);
      Values chain(4096, top_bit / 2);
      chain[0] = top_bit;
      for (size_t i = 0; i < noise.size(); ++i) {
        noise[i] = (top_bit + static_cast<int64_t>(random.draw_bits(planes - 1))) * (random.draw_one_in(2) ? 1 : -1);
        dots[i] = i % 2 == 0 && i / width % 4 == 0 ? noise[i] : 0;
      }
      for (const Values& values : {noise, dots, chain})
        cases.push_back(make_case(make_job(width, 4096 / width, planes), CoefficientType::int16, values));
    }
  }
  expect_round_trips(cases);
}

double compute_squared_error(const Case& test_case, const Values& decoded) {
  const int fraction_bits = test_case.block.job.fraction_bits;
  double sum = 0;
  for (size_t i = 0; i < decoded.size(); ++i)
    sum += std::pow(
        std::ldexp(test_case.values[i], -fraction_bits) - std::ldexp(decoded[i], -std::min(fraction_bits, 1)), 2);
  return sum;
}

// At each truncation point, the prefix must decode like the full codeword, and one byte fewer must not.
void check_truncation_points(const Case& test_case, const BlockOutput& coded) {
  std::vector<J2kDecodePlan> plans;
  for (uint32_t passes = 0, before = 1; const uint32_t end : coded.pass_ends) {
    EXPECT_GE(end, std::exchange(before, end));
    EXPECT_NE(coded.bytes.at(end - 1), 0xFF);
    const BlockJob job = make_decode_job(test_case, coded, ++passes);
    for (const uint32_t length : {coded.pass_ends.back(), end, std::max(end - 1, 1U)})
      plans.push_back(make_truncated_plan(job, coded, length));
  }
  const std::vector<Values> decoded = decode(plans);
  Values before(test_case.values.size());
  for (size_t pass = 0; pass < coded.pass_ends.size(); ++pass) {
    const Values& after = decoded[3 * pass];
    EXPECT_EQ(decoded[(3 * pass) + 1], after) << "pass " << pass;
    const int plane = ((coded.pass_count - 1 - static_cast<int>(pass)) / 3) - test_case.block.job.roi_shift;
    // The bit-planes that the ROI shift adds do not affect the decoded samples.
    if (plane >= 0 && coded.pass_ends[pass] > 1) {
      EXPECT_NE(decoded[(3 * pass) + 2], after) << "pass " << pass;
    }
    // The encoder estimates the distortion reduction from the next four bit-planes, which is accurate to a tenth of the
    // squared step size for each changed sample.
    const double changed =
        std::inner_product(before.begin(), before.end(), after.begin(), 0.0, std::plus(), std::not_equal_to());
    const bool is_exact = plane + test_case.block.job.fraction_bits <= 4;
    const double distortion_reduction =
        compute_squared_error(test_case, before) - compute_squared_error(test_case, after);
    EXPECT_NEAR(coded.distortion_reductions[pass], distortion_reduction,
                is_exact ? 0 : std::ldexp(changed / 10, 2 * plane))
        << "pass " << pass;
    before = after;
  }
}

TEST(ClassicEncoder, ReportsMinimalTruncationLengthsAndDistortionReductions) {
  const std::vector<Case> cases = make_random_cases(6, 250, 9, 12);
  const std::vector<BlockOutput> coded = encode_cases(cases);
  size_t points = 0;
  for (size_t i = 0; i < cases.size(); ++i) {
    if (coded[i].pass_ends.empty()) continue;
    SCOPED_TRACE(i);
    EXPECT_EQ(coded[i].pass_ends.back(), coded[i].bytes.size());
    points += coded[i].pass_ends.size();
    check_truncation_points(cases[i], coded[i]);
  }
  EXPECT_GT(points, 2000U);
}

TEST(ClassicEncoder, RejectsMagnitudesThatExceedTheBitPlanes) {
  using Limits = std::numeric_limits<float>;
  for (const uint32_t planes : {7U, 15U, 26U, 30U, 31U, uint32_t{kMaxBitPlanes}}) {
    const BlockJob job = make_job(3, 1, planes);
    std::vector<BlockInput> blocks = {make_case(job, CoefficientType::int64, {0, 1, int64_t{1} << planes}).block,
                                      make_case(job, CoefficientType::int64, {INT64_MIN, 0, 0}).block};
    if (planes <= 15) blocks.push_back(make_case(job, CoefficientType::int16, {1, INT16_MIN, 0}).block);
    if (planes <= 31) blocks.push_back(make_case(job, CoefficientType::int32, {1, INT32_MIN, 0}).block);
    for (const float value : {std::ldexp(-1.0F, static_cast<int>(planes)), Limits::infinity(), Limits::quiet_NaN()})
      blocks.push_back({job, CoefficientType::float32, serialize_as<float>(std::vector{0.5F, value, 2.0F}), true});
    for (const BlockOutput& block : encode_on_all_variants(blocks)) {
      EXPECT_EQ(block.status, BlockError::too_many_bit_planes) << planes;
      EXPECT_EQ(block.pass_count, 0);
      EXPECT_EQ(block.bytes.size(), 0U);
    }
  }
}

// The encoder overwrites its symbol buffer with the codeword. That is safe only if no sequence of MQ decisions outputs
// more bits than the symbols consumed so far occupy.
TEST(ClassicEncoder, CodewordNeverOverwritesUnreadSymbols) {
  using namespace classic;
  std::vector<int> min_saved_bits(47, 1000);
  for (uint32_t context = 0; context < symbol::kIdle; ++context) min_saved_bits[symbol::get_initial_state(context)] = 0;
  for (bool changed = true; std::exchange(changed, false);) {
    for (size_t state = 0; state < min_saved_bits.size(); ++state) {
      const uint32_t estimate = kEstimates[state];
      const auto relax_transition = [&](uint32_t next, int shifts) {
        const int saved = min_saved_bits[state] + static_cast<int>(kMaxBitsPerSymbol) - shifts;
        changed |= saved < min_saved_bits[next % kMpsSense];
        min_saved_bits[next % kMpsSense] = std::min(min_saved_bits[next % kMpsSense], saved);
      };
      // An MPS leaves at least half of the interval, and an LPS at least the smaller subinterval.
      relax_transition(estimate, 1);
      relax_transition(estimate >> 8, std::countl_zero(std::min(estimate, 0x80000000U - (estimate & kQeBits))));
    }
    ASSERT_GE(std::ranges::min(min_saved_bits), 0);
  }
}

}  // namespace
}  // namespace subband::test
