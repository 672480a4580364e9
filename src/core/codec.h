// The interface between the runtime and a format. docs/contributing.md explains how to add a codec.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "core/decode_plan.h"
#include "core/decode_task.h"
#include "core/probed_source.h"
#include "device/cuda/device.h"
#include "subband/batch.h"
#include "subband/error.h"

namespace subband {

// An image whose headers have been parsed. It is thread-safe, and keeps its source open.
class ImageReader {
 public:
  ImageReader() = default;
  virtual ~ImageReader() = default;
  ImageReader(const ImageReader&) = delete;
  ImageReader& operator=(const ImageReader&) = delete;

  [[nodiscard]] virtual std::shared_ptr<const Info> get_info() const = 0;

  // Parses what `request` needs. `recycled` is null or a cleared plan of any codec, for `reuse_plan`. Throws Error.
  [[nodiscard]] virtual DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                                DecodePlanPtr recycled) const = 0;

  // Whether a region costs as much as all the rows above it in its tiles. Strips then contain whole tiles.
  [[nodiscard]] virtual bool decodes_tiles_from_top() const { return false; }

  // Implement ImageFile::build_index and ImageFile::use_index. By default a format needs no index.
  [[nodiscard]] virtual std::vector<uint8_t> build_index() const { return {}; }
  virtual void use_index(std::span<const uint8_t> /*index*/) const {}
};

// A source that is not a file and has no signature, such as a level of a TiledImage. The registry lets it open itself.
class ImageSource : public Reader {
 public:
  [[nodiscard]] virtual std::unique_ptr<ImageReader> open_image(const Limits& limits) const = 0;

  // These throw `unsupported`.
  [[nodiscard]] uint64_t size() const final;
  void read(uint64_t offset, std::span<uint8_t> destination) const final;
};

// The tasks of one call whose plans belong to one codec. It is never empty.
using DecodeTasks = std::span<DecodeTask* const>;

// A codec is stateless and thread-safe. Its decode functions record the failure of a single image in its task, and
// throw only if the whole batch fails.
class Codec {
 public:
  // Whether the source starts with this format's signature.
  [[nodiscard]] virtual bool probe(ProbedSource& source) const = 0;

  [[nodiscard]] virtual std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const = 0;

  // Plans an image that is read only once. A codec overrides this if its ImageReader has a cache that would be wasted.
  [[nodiscard]] virtual DecodePlanPtr make_plan(const Source& source, const Request& request, OutputKind kind,
                                                const Limits& limits, DecodePlanPtr recycled) const;

  virtual void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const = 0;

  // Submits sub-batches that write the tasks' outputs in device memory, and returns where each stage runs. The default
  // calls `decode_on_cpu` with pinned memory and uploads the samples.
  virtual Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const;

  virtual void preload_cuda_kernels() const {}

  // Moves the compressed bytes of `plans` to the device (Decoder::prepare_on_device). The default leaves them on the
  // host.
  virtual void upload_sources(std::span<DecodePlan* const> /*plans*/, const ExecutionContext& /*context*/) const {}

  // Describes an error that this codec has passed to TaskStatus::record_error.
  [[nodiscard]] virtual Error format_error(StreamError error) const;

 protected:
  // Codecs are static objects without a destructor, because other threads may still be decoding at exit.
  ~Codec() = default;
};

// The codec of plans whose images are assembled from other plans, such as the tiles of a slide. It is in no registry:
// an ImageSource makes its plans.
class CompositeCodec : public Codec {
 public:
  // Writes the outputs on the context's backend, and returns where each stage ran. It may call `execute_tasks`.
  virtual Route decode_composite(DecodeTasks tasks, const ExecutionContext& context) const = 0;

  [[nodiscard]] bool probe(ProbedSource& /*source*/) const final { return false; }
  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const final;
  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const final;

 protected:
  ~CompositeCodec() = default;
};

// Returns null if `source` is a file, or bytes.
const ImageSource* find_image_source(const Source& source);

// The route of a codec that parses on the host and runs all other stages on the device.
inline constexpr Route kCudaRoute{
    .parse = Backend::cpu, .entropy = Backend::cuda, .transform = Backend::cuda, .store = Backend::cuda};

}  // namespace subband
