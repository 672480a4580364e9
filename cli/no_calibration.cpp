// Highway's shared library calls this at load time to calibrate timers that the CLI does not use, which takes half of
// the CLI's startup time. The dynamic loader prefers this definition.
#include <cstdint>

namespace hwy::platform {

[[gnu::weak, gnu::visibility("default")]] uint64_t TimerResolution() { return 1; }

}  // namespace hwy::platform
