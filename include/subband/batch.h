#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "subband/error.h"
#include "subband/export.h"
#include "subband/info.h"
#include "subband/request.h"
#include "subband/tensor.h"

namespace subband {

/// The processor that runs the kernels. `automatic` selects the faster one for each call. There is no Metal backend:
/// `metal` fails with `unsupported_backend`.
enum class Backend : uint8_t { automatic, cpu, cuda, metal };

/// Returns "auto", "cpu", "cuda" or "metal".
SUBBAND_API std::string_view to_string(Backend backend);

/// The backend that ran each stage: header and packet parsing, entropy decoding, the inverse DWT or DCT, and output.
struct Route {
  Backend parse = Backend::cpu;
  /// It is `cpu` if host threads did any of the entropy decoding.
  Backend entropy = Backend::cpu;
  Backend transform = Backend::cpu;
  Backend store = Backend::cpu;
};

/// Items with equal shape, type and color space, in input order. Entry i of each vector describes image i of `tensor`.
struct Group {
  Tensor tensor;
  /// The index of each image among the call's items.
  std::vector<size_t> indices;
  /// The decoded rectangle, relative to the top left corner of the reduced image.
  std::vector<Rect> rects;
  std::vector<std::shared_ptr<const Info>> info;
  std::vector<std::vector<std::string>> warnings;
};

/// The failure of the item at `index`. It does not affect the other items.
struct ItemError {
  size_t index = 0;
  ErrorCode code = ErrorCode::invalid_data;
  std::string message;
};

/// A failure that affects all items of one group, such as a failed allocation of its tensor.
struct GroupError {
  std::vector<size_t> indices;
  ErrorCode code = ErrorCode::device_failure;
  std::string message;
};

/// The result of a batch call. With `BatchOptions::out` there is at most one group, whose tensor has a row of `out` for
/// every item. Its vectors list only the items that succeeded, and item i is in row i.
struct Batch {
  std::vector<Group> groups;
  /// Sorted by `index`.
  std::vector<ItemError> errors;
  std::vector<GroupError> group_errors;
  Route route;

  /// Returns the tensor of the only group. Throws the first item or group error if there is one, and `invalid_argument`
  /// unless there is exactly one group.
  [[nodiscard]] SUBBAND_API const Tensor& tensor() const;
};

}  // namespace subband
