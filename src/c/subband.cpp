// The functions of subband.h.

#include <cstdio>
#include <deque>
#include <utility>

#include "base/text.h"
#include "c/conversions.h"
#include "c/dlpack.h"
#include "runtime/errors.h"
#include "subband/system.h"

using namespace subband;
using namespace subband::c;

struct subband_decoder {
  Decoder decoder;
};

struct subband_encoder {
  Encoder encoder;
  Device device;
  Limits limits;
};

struct subband_result {
  struct OwnedTensor : subband_tensor {
    Tensor tensor;
  };

  explicit subband_result(size_t count) : outcomes(count, {SUBBAND_OK, "", "", nullptr, 0, nullptr, 0, 0}) {}

  void add_error(size_t index, ErrorCode code, const std::string& message) {
    outcomes[index].status = to_abi_value(code);
    outcomes[index].message = texts.emplace_back(message).c_str();
  }

  void add_warnings(size_t index, const std::vector<std::string>& lines) {
    if (!lines.empty()) outcomes[index].warnings = texts.emplace_back(join_strings(lines, "\n")).c_str();
  }

  void add_batch(const Batch& batch, bool rows_are_indices) {
    for (const Group& group : batch.groups) {
      const Tensor& tensor = group.tensor;
      const auto [images, first, second, third] = tensor.shape;
      tensors.push_back({{tensor.data,
                          {images, first, second, third},
                          to_abi_value(tensor.type),
                          to_abi_value(tensor.layout),
                          to_abi_value(tensor.device.kind),
                          tensor.device.index},
                         tensor});
      for (size_t position = 0; const size_t index : group.indices) {
        subband_outcome& outcome = outcomes[index];
        outcome.tensor = &tensors.back();
        outcome.row = rows_are_indices ? index : position;
        outcome.length = tensor.image_bytes();
        outcome.data = static_cast<std::byte*>(tensor.data) + (outcome.row * outcome.length);
        add_warnings(index, group.warnings[position++]);
      }
    }
    for (const ItemError& error : batch.errors) add_error(error.index, error.code, error.message);
    for (const GroupError& error : batch.group_errors) {
      for (const size_t index : error.indices) add_error(index, error.code, error.message);
    }
  }

  void add_batch(const EncodedBatch& batch) {
    files = batch.outputs;
    for (size_t index = 0; index < files.size(); ++index) {
      outcomes[index].data = const_cast<uint8_t*>(files[index].data.data());
      outcomes[index].length = files[index].data.size();
    }
    for (const ItemError& error : batch.errors) add_error(error.index, error.code, error.message);
  }

  std::vector<subband_outcome> outcomes;
  // The storage that `outcomes` point to. Appending to a deque does not move its elements.
  std::deque<std::string> texts;
  std::deque<OwnedTensor> tensors;
  std::vector<Bytes> files;
};

namespace {

struct OwnedInfo : subband_info {
  std::vector<subband_channel> channel_list;
  std::vector<uint8_t> profile;
};

// A fixed buffer, so that reporting `out_of_memory` allocates nothing. It holds a PATH_MAX path and the cause.
thread_local char last_message[4096 + 512];

subband_status set_last_error(subband_status status, const char* message) noexcept {
  std::snprintf(last_message, sizeof last_message, "%s", message);
  return status;
}

// Sets `*output` to the result of `make`. If that throws, `*output` is null and the exception becomes a status.
template <class T, class Make>
subband_status call_guarded(T** output, const char* name, Make make) noexcept {
  try {
    try {
      require_non_null(output, name) = nullptr;
      *output = make();
      return SUBBAND_OK;
    } catch (const std::exception&) {
      throw to_error(std::current_exception());
    }
  } catch (const Error& error) {
    return set_last_error(to_abi_value(error.code()), error.what());
  } catch (...) {
    // Constructing the Error failed too.
    return set_last_error(SUBBAND_OUT_OF_MEMORY, "out of host memory");
  }
}

template <class Fill>
subband_status run_batch(subband_result** result, size_t count, Fill fill) noexcept {
  const subband_status status = call_guarded(result, "result", [&] {
    if (count > INT32_MAX) fail(ErrorCode::invalid_argument, "`count` is {}, which is more than 2^31 - 1", count);
    auto output = std::make_unique<subband_result>(count);
    fill(*output);
    return output.release();
  });
  if (status != SUBBAND_OK) return status;
  for (const subband_outcome& outcome : (*result)->outcomes) {
    if (outcome.status != SUBBAND_OK) return set_last_error(outcome.status, outcome.message);
  }
  return SUBBAND_OK;
}

template <class Managed>
subband_status export_tensor(const subband_result* result, size_t index, Managed** tensor) noexcept {
  return call_guarded(tensor, "tensor", [&] {
    const subband_outcome* outcome = subband_result_outcome(&require_non_null(result, "result"), index);
    if (outcome == nullptr || outcome->tensor == nullptr)
      fail(ErrorCode::invalid_argument, "the result has no tensor for item {}", index);
    Managed* exported = nullptr;
    export_dlpack(static_cast<const subband_result::OwnedTensor*>(outcome->tensor)->tensor, exported);
    return exported;
  });
}

}  // namespace

const char* subband_error_message() { return last_message; }

// `version()` views a string literal, which is null-terminated.
const char* subband_version() { return version().data(); }  // NOLINT(bugprone-suspicious-stringview-data-usage)

subband_status subband_read_info(const subband_item* item, const subband_info** info) {
  return call_guarded(info, "info", [&] {
    Info cpp_info = subband::info(convert_items(&require_non_null(item, "item"), 1).front().source);
    auto owned = std::make_unique<OwnedInfo>();
    owned->profile = std::move(cpp_info.icc);
    for (const ChannelInfo& channel : cpp_info.channel_info)
      owned->channel_list.push_back({channel.bits, channel.is_signed, to_abi_value(channel.alpha)});
    static_cast<subband_info&>(*owned) = {.format = to_abi_value(cpp_info.format),
                                          .coder = to_abi_value(cpp_info.coder),
                                          .width = cpp_info.width,
                                          .height = cpp_info.height,
                                          .channels = cpp_info.channels,
                                          .type = to_abi_value(cpp_info.type),
                                          .channel = owned->channel_list.data(),
                                          .origin_x = cpp_info.origin_x,
                                          .origin_y = cpp_info.origin_y,
                                          .tile_width = cpp_info.tile_width,
                                          .tile_height = cpp_info.tile_height,
                                          .levels = cpp_info.levels,
                                          .layers = cpp_info.layers,
                                          .reversible = cpp_info.reversible,
                                          .color_space = to_abi_value(cpp_info.color),
                                          .icc = owned->profile.data(),
                                          .icc_length = owned->profile.size()};
    return owned.release();
  });
}

void subband_info_free(const subband_info* info) { delete static_cast<const OwnedInfo*>(info); }

const subband_outcome* subband_result_outcome(const subband_result* result, size_t index) {
  return result != nullptr && index < result->outcomes.size() ? &result->outcomes[index] : nullptr;
}

void subband_result_free(subband_result* result) { delete result; }

subband_status subband_result_dlpack(const subband_result* result, size_t index, DLManagedTensorVersioned** tensor) {
  return export_tensor(result, index, tensor);
}

subband_status subband_result_dlpack_unversioned(const subband_result* result, size_t index, DLManagedTensor** tensor) {
  return export_tensor(result, index, tensor);
}

subband_status subband_decoder_new(const subband_options* options, subband_decoder** decoder) {
  return call_guarded(decoder, "decoder",
                      [&] { return new subband_decoder{Decoder(convert_decoder_options(options))}; });
}

void subband_decoder_free(subband_decoder* decoder) { delete decoder; }

subband_status subband_decode(const subband_decoder* decoder, const subband_item* items, size_t count,
                              const subband_decode_options* options, subband_result** result) {
  subband_result* discarded = nullptr;
  const subband_status status = run_batch(result != nullptr ? result : &discarded, count, [&](subband_result& output) {
    const Decoder& self = require_non_null(decoder, "decoder").decoder;
    const BatchOptions batch = convert_batch_options(options, self.options().device);
    if (!batch.out) require_non_null(result, "result");
    output.add_batch(self.decode_batch(convert_items(items, count), batch), batch.out.has_value());
  });
  delete discarded;
  return status;
}

subband_status subband_encoder_new(const subband_options* options, subband_encoder** encoder) {
  return call_guarded(encoder, "encoder", [&] {
    const auto [device, backend, threads, scratch_bytes, limits] = convert_decoder_options(options);
    return new subband_encoder{Encoder({backend, device.index, threads, scratch_bytes}), device, limits};
  });
}

void subband_encoder_free(subband_encoder* encoder) { delete encoder; }

subband_status subband_encode(const subband_encoder* encoder, const subband_picture* pictures, size_t count,
                              const subband_encode_options* options, subband_result** result) {
  return run_batch(result, count, [&](subband_result& output) {
    const subband_encoder& self = require_non_null(encoder, "encoder");
    output.add_batch(
        self.encoder.encode_batch(convert_pictures(pictures, count, self.device), convert_encode_options(options)));
  });
}

subband_status subband_transcode(const subband_encoder* encoder, const subband_item* items, size_t count,
                                 const subband_transcode_options* options, subband_result** result) {
  return run_batch(result, count, [&](subband_result& output) {
    const subband_encoder& self = require_non_null(encoder, "encoder");
    TranscodeOptions settings = convert_transcode_options(options);
    settings.limits = self.limits;
    const TranscodedBatch batch = self.encoder.transcode_batch(convert_items(items, count), settings);
    output.add_batch(batch);
    for (size_t index = 0; index < count; ++index) {
      output.add_warnings(index, batch.reports[index].notes);
      for (const Loss loss : batch.reports[index].lost) output.outcomes[index].lost |= 1U << (to_abi_value(loss) - 1);
    }
  });
}
