// Assertions are for broken invariants. Invalid input is an error (fail.h), in every build.
#pragma once

#include <cassert>

// Checked unless NDEBUG is defined, as in the sanitizer presets. Unlike `assert`, it always compiles its condition.
#ifdef NDEBUG
#define SUBBAND_ASSERT(...) static_cast<void>(false && (__VA_ARGS__))
#else
#define SUBBAND_ASSERT(...) assert((__VA_ARGS__))
#endif

namespace subband {

#ifdef NDEBUG
inline constexpr bool kAssertionsEnabled = false;
#else
inline constexpr bool kAssertionsEnabled = true;
#endif

}  // namespace subband
