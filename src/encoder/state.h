// The state that an Encoder's copies share.
#pragma once

#include "runtime/context.h"
#include "subband/encoder.h"

namespace subband {

class Encoder::State {
 public:
  explicit State(const EncoderOptions& encoder_options)
      : options(encoder_options),
        context({.device = {.kind = Device::Kind::cpu, .index = encoder_options.device_index},
                 .backend = encoder_options.backend,
                 .threads = encoder_options.threads,
                 .scratch_bytes = encoder_options.scratch_bytes,
                 .limits = {}}) {}

  const EncoderOptions options;
  Decoder::Context context;
};

}  // namespace subband
