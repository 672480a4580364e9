#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "subband/batch.h"
#include "subband/export.h"
#include "subband/request.h"
#include "subband/tensor.h"

namespace subband {

struct DecoderOptions {
  /// The device on which output tensors are allocated. A CUDA device requires the CUDA backend.
  Device device;
  Backend backend = Backend::automatic;
  /// The maximum number of host threads for each call. 0 means all that are available to the process.
  int threads = 0;
  /// The maximum device memory for intermediate data. Outputs do not count, even those that are then downloaded. A
  /// larger batch runs in sub-batches, and a larger image is split. 0 means a quarter of the device's free memory.
  size_t scratch_bytes = 0;
  Limits limits;
};

struct BatchOptions {
  Layout layout = Layout::nhwc;
  /// Caller-owned memory to decode into, on the decoder's device and in `layout`. Row i receives item i. An item that
  /// fails, or whose shape or type differs, is listed in `Batch::errors` and its row is zeroed. Rows after the last
  /// item are not written.
  std::optional<Tensor> out;
  /// A `cudaStream_t`. `out` is written only after the work that is already queued on this stream, or by default on
  /// any stream of the device.
  std::optional<void*> stream;
  /// The output type: `int32`, `float16`, `bfloat16` or `float32`. By default the stored type. An item fails if a
  /// sample within its bit depth could overflow this type.
  std::optional<SampleType> dtype = {};
  /// A floating-point output is `(float(sample) - mean) / std`, computed in `float` and rounded to nearest. Each vector
  /// has one value per channel, or one for all, in the units of the stored samples. If `dtype` is unset, either vector
  /// selects the type of `out`, or `float32` without `out`.
  std::vector<float> mean = {};
  std::vector<float> std = {};
};

/// One decoded image.
struct Image {
  /// One tensor with one image. `decode_planes` returns one single-channel tensor per component instead.
  std::vector<Tensor> tensors;
  /// The decoded rectangle, relative to the top left corner of the reduced image.
  Rect rect;
  std::shared_ptr<const Info> info;
  std::vector<std::string> warnings;
  Route route;

  [[nodiscard]] const Tensor& tensor() const { return tensors.front(); }
};

/// Parsed items that any decoder can decode any number of times. Copies share the parsed data.
class SUBBAND_API Prepared {
 public:
  [[nodiscard]] size_t size() const { return entries_.size(); }
  /// Returns the items at `indices`, in that order; an index may repeat. A batch's indices then refer to the selection.
  /// Throws `invalid_argument` if an index is not below `size()`.
  [[nodiscard]] Prepared select(std::span<const size_t> indices) const;

  struct SUBBAND_PRIVATE Entry;

 private:
  friend class Decoder;
  std::vector<std::shared_ptr<Entry>> entries_;
};

/// A batch that is being decoded asynchronously. It is not thread-safe. The destructor waits until `out` is filled;
/// without `out` it cancels the batch and waits until the work has stopped.
class SUBBAND_API Pending {
 public:
  Pending(Pending&&) noexcept;
  Pending& operator=(Pending&&) noexcept;
  ~Pending();

  /// Waits for the batch and returns it, or throws as `Decoder::decode_batch` does. Throws `invalid_argument` on a
  /// second call, and in a process that was forked after `submit`.
  Batch result();

  class SUBBAND_PRIVATE State;

 private:
  friend class Decoder;
  explicit Pending(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

/// Decodes compressed images into tensors. All methods are thread-safe, and copies share one set of memory pools.
/// Returned tensors own their memory and may outlive the decoder. Any call that allocates may throw `out_of_memory`.
class SUBBAND_API Decoder {
 public:
  /// Initializes CUDA and loads the kernels if `options` require CUDA. Throws `backend_unavailable`,
  /// `unsupported_backend` or `resident_output_requires_cuda` if `device` and `backend` cannot be used, and
  /// `invalid_argument` if `threads` is negative.
  explicit Decoder(const DecoderOptions& options = {});

  /// Decodes `items` and returns when all outputs are complete. Errors of items and groups are returned in the batch.
  /// Only an error of the whole call, such as invalid `options`, is thrown.
  [[nodiscard]] Batch decode_batch(std::span<const Item> items, const BatchOptions& options = {}) const;
  [[nodiscard]] Batch decode_batch(const Prepared& items, const BatchOptions& options = {}) const;

  /// Parses `items` once, for many batches. An item that cannot be parsed fails in each batch that contains it.
  [[nodiscard]] Prepared prepare(std::span<const Item> items) const;

  /// As `prepare`, but uploads the compressed data of JPEG 2000 and of sequential and lossless JPEG to the decoder's
  /// GPU and releases their sources, so that their batches copy none over PCIe. Only decoders on that GPU can decode
  /// those items. Throws `invalid_argument` unless the decoder's device is a GPU.
  [[nodiscard]] Prepared prepare_on_device(std::span<const Item> items) const;

  /// Starts `decode_batch` on a background thread and returns immediately. Invalid `options` throw here. The items'
  /// `Bytes` and the memory of `out` must stay valid until `Pending::result` returns or the `Pending` is destroyed.
  [[nodiscard]] Pending submit(std::vector<Item> items, const BatchOptions& options = {}) const;
  [[nodiscard]] Pending submit(const Prepared& items, const BatchOptions& options = {}) const;

  /// Decodes one item, and throws its error if it fails.
  [[nodiscard]] Image decode(const Item& item, const BatchOptions& options = {}) const;
  /// Decodes each codestream component at its own size and type. It applies the inverse RCT or ICT, but no palette or
  /// channel reordering. Throws as `decode` does, and `invalid_argument` if `options.out` is set.
  [[nodiscard]] Image decode_planes(const Item& item, const BatchOptions& options = {}) const;

  [[nodiscard]] const DecoderOptions& options() const;

  class SUBBAND_PRIVATE Context;

 private:
  friend class ImageFile;
  friend class TiledImage;
  std::shared_ptr<Context> context_;
};

}  // namespace subband
