#pragma once

#include <memory>
#include <mutex>

#include "base/fork.h"
#include "base/input.h"
#include "codecs/jpeg/headers.h"
#include "codecs/jpeg/plan.h"

namespace subband::jpeg {

class JpegReader final : public ImageReader {
 public:
  JpegReader(const Source& source, const Limits& limits) : input_(source), limits_(limits), headers_(input_, limits) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return headers_.info; }
  [[nodiscard]] bool decodes_tiles_from_top() const override { return true; }

  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    return make_jpeg_plan(request, kind, std::move(recycled));
  }

  // The same with the concrete type, for the transcoder.
  [[nodiscard]] std::unique_ptr<JpegDecodePlan> make_jpeg_plan(const Request& request, OutputKind kind,
                                                               DecodePlanPtr recycled = nullptr) const;

 private:
  // What the first request for part of a large image leaves for later ones.
  struct RetainedStream;
  struct StreamCache {
    std::mutex mutex;
    std::shared_ptr<RetainedStream> stream;
  };
  [[nodiscard]] std::shared_ptr<RetainedStream> get_retained_stream() const;

  Input input_;
  Limits limits_;
  Headers headers_;
  mutable ProcessLocal<StreamCache> stream_cache_;
};

}  // namespace subband::jpeg
