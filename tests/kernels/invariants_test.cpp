// The drivers' debug assertions must stop a plan that would make a kernel write out of bounds.
#include <gtest/gtest.h>

#include "base/assert.h"
#include "kernels/random_plan.h"
#include "kernels/variants.h"

namespace subband::test {
namespace {

#ifdef __SANITIZE_ADDRESS__
static_assert(kAssertionsEnabled, "sanitizer builds must not define NDEBUG");
#endif

TEST(Invariants, DriversAssertThatABlockLiesInItsPlane) {
  if (!kAssertionsEnabled) GTEST_SKIP() << "NDEBUG is defined; `make sanitize` runs this test";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Random random(1);
  std::vector<int64_t> samples;
  J2kDecodePlan plan = make_random_block_plan(random, samples);
  ++plan.blocks.front().x;
  for (const Variant& variant : {get_variants().front(), get_variants().back()})
    EXPECT_DEATH(decode_plans(plan, variant), "Assertion.*plane.box") << variant.name;
}

}  // namespace
}  // namespace subband::test
