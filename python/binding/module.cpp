// subband._core: the codec, with the GIL released while it works. _core.pyi declares its interface.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "base/limit_names.h"
#include "embedded_stream.h"
#include "options.h"
#include "python_reader.h"
#include "results.h"
#include "sources.h"
#include "subband/decoder.h"
#include "subband/system.h"

namespace subband::python {
namespace {

using namespace nb::literals;

void translate_exception(const std::exception_ptr& exception, void*) {
  const auto set_python_error = [](ErrorCode code, std::string_view message) {
    PyErr_SetObject(get_exception_type(code).ptr(), to_text(message).ptr());
  };
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    set_python_error(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    set_python_error(ErrorCode::out_of_memory, "out of host memory");
  }
}

Batch with_conversion_errors(Batch batch, const std::map<size_t, Error>& failures) {
  restore_conversion_errors(batch.errors, failures);
  return batch;
}

struct PreparedWrapper {
  std::shared_ptr<const Sources> sources;
  Prepared prepared;
  std::map<size_t, Error> failures;

  [[nodiscard]] PreparedWrapper select(const std::vector<size_t>& indices) const {
    PreparedWrapper selection{sources, prepared.select(indices), {}};
    for (size_t index = 0; index < indices.size() && !failures.empty(); ++index) {
      if (const auto failure = failures.find(indices[index]); failure != failures.end()) {
        selection.failures.emplace(index, failure->second);
      }
    }
    return selection;
  }
};

// Keeps the sources and `out` alive until the work has finished.
class PendingWrapper {
 public:
  PendingWrapper(Pending pending, std::shared_ptr<const Sources> sources, std::map<size_t, Error> failures,
                 nb::object out)
      : sources_(std::move(sources)),
        failures_(std::move(failures)),
        out_(std::move(out)),
        pending_(std::move(pending)) {}
  PendingWrapper(const PendingWrapper&) = delete;
  PendingWrapper& operator=(const PendingWrapper&) = delete;
  ~PendingWrapper() {  // NOLINT(bugprone-exception-escape): this wait runs no signal handler
    call_without_gil([&] { pending_.reset(); });
  }

  Batch result() {
    return with_conversion_errors(call_without_gil([&] { return pending_->result(); }), failures_);
  }

 private:
  std::shared_ptr<const Sources> sources_;
  std::map<size_t, Error> failures_;
  nb::object out_;
  std::optional<Pending> pending_;
};

void make_decoder(Decoder* storage, std::optional<int> cuda_index, nb::handle backend, nb::handle threads,
                  nb::handle scratch_bytes, nb::handle limits) {
  DecoderOptions options;
  options.device = cuda_index ? Device::cuda(*cuda_index) : Device::cpu();
  options.backend = to_backend(backend);
  options.threads = to_thread_count(threads);
  if (!scratch_bytes.is_none()) options.scratch_bytes = to_integer<size_t>(scratch_bytes, "scratch_bytes");
  options.limits = to_limits(limits);
  call_without_gil([&] { new (storage) Decoder(options); });
}

nb::dict read_info(nb::handle source, nb::handle overrides) {
  const Limits limits = to_limits(overrides);
  Sources sources(1);
  sources.add(source);
  return to_fields(call_without_gil([&] { return info(sources.items[0].source, limits); }));
}

nb::dict resolve_limits(nb::handle overrides) {
  const Limits limits = to_limits(overrides);
  nb::dict values;
  for (const auto& [name, field] : kLimitFields) values[to_text(name)] = limits.*field;
  return values;
}

nb::tuple decode(const Decoder& decoder, nb::handle item, nb::handle out, std::optional<uintptr_t> stream) {
  const BatchOptions options = to_batch_options(decoder, Layout::nhwc, out, stream);
  Sources sources(1);
  sources.add(item);
  const Image image = call_without_gil([&] { return decoder.decode(sources.items[0], options); });
  return to_result(image, !options.out);
}

nb::tuple decode_planes(const Decoder& decoder, nb::handle item, nb::handle target) {
  const BatchOptions options = to_batch_options(decoder, Layout::nhwc, target, std::nullopt);
  Sources sources(1);
  sources.add(item);
  const Image image = call_without_gil([&] { return decoder.decode_planes(sources.items[0], options); });
  nb::list planes;
  for (const Tensor& plane : image.tensors) planes.append(to_image_array(plane));
  return nb::make_tuple(planes, to_texts(image.warnings));
}

Batch decode_batch(const Decoder& decoder, nb::handle items, nb::handle layout, nb::handle out,
                   std::optional<uintptr_t> stream) {
  const BatchOptions options = to_batch_options(decoder, to_layout(layout), out, stream);
  if (nb::isinstance<PreparedWrapper>(items)) {
    const auto& wrapper = nb::cast<const PreparedWrapper&>(items);
    return with_conversion_errors(call_without_gil([&] { return decoder.decode_batch(wrapper.prepared, options); }),
                                  wrapper.failures);
  }
  const Sources sources(items);
  return with_conversion_errors(call_without_gil([&] { return decoder.decode_batch(sources.items, options); }),
                                sources.failures);
}

PreparedWrapper prepare_sources(const Decoder& decoder, const std::shared_ptr<Sources>& sources,
                                bool on_device = false) {
  const auto prepare = on_device ? &Decoder::prepare_on_device : &Decoder::prepare;
  PreparedWrapper wrapper{sources, call_without_gil([&] { return (decoder.*prepare)(sources->items); }),
                          sources->failures};
  sources->release_mutable_buffers();
  return wrapper;
}

PreparedWrapper prepare(const Decoder& decoder, nb::handle items, bool on_device) {
  return prepare_sources(decoder, std::make_shared<Sources>(items, true), on_device);
}

PendingWrapper* submit(const Decoder& decoder, nb::handle items, nb::handle layout, nb::handle out,
                       std::optional<uintptr_t> stream) {
  const BatchOptions options = to_batch_options(decoder, to_layout(layout), out, stream);
  const auto submit_prepared = [&](const PreparedWrapper& wrapper) {
    Pending pending = call_without_gil([&] { return decoder.submit(wrapper.prepared, options); });
    return new PendingWrapper(std::move(pending), wrapper.sources, wrapper.failures, nb::borrow(out));
  };
  if (nb::isinstance<PreparedWrapper>(items)) return submit_prepared(nb::cast<const PreparedWrapper&>(items));
  const auto sources = std::make_shared<Sources>(items, true);
  if (sources->has_mutable_buffers()) return submit_prepared(prepare_sources(decoder, sources));
  Pending pending = call_without_gil([&] { return decoder.submit(std::move(sources->items), options); });
  return new PendingWrapper(std::move(pending), sources, sources->failures, nb::borrow(out));
}

void bind_module(nb::module_& module) {
  // Daemon threads and module globals hold decoders until exit, which nanobind would report as leaks.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_exception);
  bind_batch(module);
  bind_image_file(module);
  bind_encoder(module);
  bind_dicom(module);
  bind_files(module);
  bind_python_reader(module);
  bind_scenes(module);
  bind_transcode_command(module);
  bind_frames(module);
  bind_probe(module);
  bind_embedded_stream(module);

  module.def("version", version);
  module.def("simd_target", simd_target);
  module.def("cuda_unavailable_reason", [] { return call_without_gil(cuda_unavailable_reason); });
  module.def("cuda_allocation_count", cuda_allocation_count);
  module.def("describe_capsule", make_array_interface);
  module.def("info", read_info, "source"_a.none(), "limits"_a.none());
  module.def("resolve_limits", resolve_limits, "limits"_a.none());

  nb::class_<PreparedWrapper>(module, "Prepared")
      .def("__len__", [](const PreparedWrapper& wrapper) { return wrapper.prepared.size(); })
      .def("select", &PreparedWrapper::select);
  nb::class_<PendingWrapper>(module, "Pending").def("result", &PendingWrapper::result);
  nb::class_<Decoder>(module, "Decoder")
      .def("__init__", make_decoder, "cuda_index"_a.none(), "backend"_a.none(), "threads"_a.none(),
           "scratch_bytes"_a.none(), "limits"_a.none())
      .def("decode", decode, "item"_a.none(), "out"_a.none(), "stream"_a.none())
      .def("decode_planes", decode_planes, "item"_a.none(), "target"_a.none())
      .def("decode_batch", decode_batch, "items"_a, "layout"_a.none(), "out"_a.none(), "stream"_a.none())
      .def("prepare", prepare)
      .def("submit", submit, "items"_a, "layout"_a.none(), "out"_a.none(), "stream"_a.none());
}

}  // namespace
}  // namespace subband::python

NB_MODULE(_core, module) { subband::python::bind_module(module); }
