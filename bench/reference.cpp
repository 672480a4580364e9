#include "reference.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "measure.h"
#include "subband/decoder.h"

#ifdef SUBBAND_BENCH_CUDA
#include "base/text.h"
#include "device.h"
#endif

namespace subband::bench {
namespace {

const uint8_t* get_image_data(const Tensor& tensor, size_t row) {
  return static_cast<const uint8_t*>(tensor.data) + (row * tensor.image_bytes());
}

Batch decode_on_cpu(const Workload& workload) {
  DecoderOptions options;
  options.backend = Backend::cpu;
  return Decoder(options).decode_batch(workload.make_items());
}

}  // namespace

void require_success(const Batch& batch) {
  if (!batch.errors.empty()) {
    const ItemError& error = batch.errors.front();
    throw std::runtime_error(
        format_text("{} items failed, first {}: {}", batch.errors.size(), error.index, error.message));
  }
  if (!batch.group_errors.empty()) throw std::runtime_error(batch.group_errors.front().message);
}

Reference::Reference(const Workload& workload) : workload_(workload) {
  const CodingParameters& coding = workload.coding;
  if (coding.lossless && !coding.ycbcr422 && !coding.is_external && workload.is_full_image()) return;
  decoded_.assign(workload.images.begin(), workload.images.end());
  if (!workload.is_comparable()) {
    set_expected(decode_on_cpu(workload));
    return;
  }
  origin_ = get_baseline_name(coding);
  // An error of 1 in luma and 1 in chroma causes an error of up to 3 in blue.
  tolerance_ = coding.lossless ? int{coding.ycbcr422} : (coding.ycbcr422 ? 3 : 1);
  if (coding.jxr || coding.jpeg) tolerance_ = 0;
  parallel_for(workload.size(), get_core_count(), [&](size_t i, size_t) {
    make_baseline_decoder(coding, get_threads_per_job(workload.size()))
        ->decode(workload.streams[i], workload.request, workload.images[i], decoded_[i].bytes.data());
  });
}

void Reference::require_cpu_equality() {
  if (tolerance_ == 0) return;
  const Batch batch = decode_on_cpu(workload_);
  try {
    check(batch);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(format_text("on the CPU, {}", error.what()));
  }
  set_expected(batch);
}

void Reference::set_expected(const Batch& batch) {
  require_success(batch);
  for (const Group& group : batch.groups) {
    for (size_t row = 0; row < group.indices.size(); ++row) {
      std::copy_n(get_image_data(group.tensor, row), group.tensor.image_bytes(),
                  decoded_[group.indices[row]].bytes.data());
    }
  }
  origin_ = "subband on the CPU";
  tolerance_ = 0;
}

void Reference::check(size_t index, const uint8_t* samples, int extra_tolerance) const {
  const HostImage& expected_image = get_expected(index);
  if (std::memcmp(samples, expected_image.bytes.data(), expected_image.bytes.size()) == 0) return;
  const int tolerance = decoded_.empty() ? 0 : tolerance_ + extra_tolerance;
  size_t mismatch_count = 0;
  size_t first_mismatch = 0;
  int max_difference = 0;
  for (size_t i = 0; i < expected_image.get_sample_count(); ++i) {
    const int difference =
        std::abs(expected_image.read_sample(samples, i) - expected_image.read_sample(expected_image.bytes.data(), i));
    if (difference <= tolerance) continue;
    if (mismatch_count++ == 0) first_mismatch = i;
    max_difference = std::max(max_difference, difference);
  }
  if (mismatch_count == 0) return;
  const size_t pixel = first_mismatch / expected_image.channels;
  throw std::runtime_error(format_text(
      "image {} ({}x{}) has {} at x {}, y {}, channel {}, where {} has {}; {} samples are wrong, by up to {}", index,
      expected_image.width, expected_image.height, expected_image.read_sample(samples, first_mismatch),
      pixel % expected_image.width, pixel / expected_image.width, first_mismatch % expected_image.channels, origin_,
      expected_image.read_sample(expected_image.bytes.data(), first_mismatch), mismatch_count, max_difference));
}

void Reference::check(size_t index, const Tensor& tensor, size_t row) const {
  const HostImage& expected_image = get_expected(index);
  if (std::cmp_not_equal(tensor.width(), expected_image.width) ||
      std::cmp_not_equal(tensor.height(), expected_image.height) ||
      tensor.image_bytes() != expected_image.bytes.size()) {
    throw std::runtime_error(format_text("image {} has the wrong shape or type", index));
  }
#ifdef SUBBAND_BENCH_CUDA
  if (tensor.device.kind == Device::Kind::cuda) {
    check(index, download(get_image_data(tensor, row), tensor.image_bytes()).data());
    return;
  }
#endif
  check(index, get_image_data(tensor, row));
}

void Reference::check(const Batch& batch, size_t rotation) const {
  require_success(batch);
  struct BatchPosition {
    const Tensor* tensor = nullptr;
    size_t row = 0;
  };
  size_t count = 0;
  for (const Group& group : batch.groups) count += group.indices.size();
  std::vector<BatchPosition> positions(std::max(count, workload_.get_call_size()));
  for (const Group& group : batch.groups) {
    // No item failed, so `row` is also correct for a batch that was decoded into `out`.
    for (size_t row = 0; row < group.indices.size(); ++row) {
      positions[group.indices[row]] = {.tensor = &group.tensor, .row = row};
    }
  }
  parallel_for(positions.size(), get_core_count(), [&](size_t i, size_t) {
    if (positions[i].tensor == nullptr) throw std::runtime_error(format_text("image {} is in no group", i));
    check((i + rotation) % workload_.size(), *positions[i].tensor, positions[i].row);
  });
}

}  // namespace subband::bench
