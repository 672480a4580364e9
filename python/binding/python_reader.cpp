#include "python_reader.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "gil.h"

namespace subband::python {
namespace {

// Converts an exception of Python code to the error of the items concerned.
Error to_read_error(nb::handle exception) {
  // This raises KeyboardInterrupt again after the library call returns.
  if (PyErr_GivenExceptionMatches(exception.ptr(), PyExc_KeyboardInterrupt) != 0) PyErr_SetInterrupt();
  if (is_subband_error(exception)) return to_library_error(exception);
  return {ErrorCode::io, format_text("cannot read the file object: {}", nb::repr(exception).c_str())};
}

void call_with_gil(const auto& work) {
  std::optional<Error> read_error;
  {
    const AcquiredGil acquired;
    try {
      work();
    } catch (const nb::python_error& error) {
      read_error = to_read_error(error.value());
    }
  }
  Interrupt::check();
  if (read_error) throw *read_error;
}

// A request can take minutes, so Python polls the interrupt of the enclosing library call while it waits.
bool poll_interrupt() {
  PyThreadState* const thread = PyEval_SaveThread();
  const bool is_interrupted = Interrupt::poll();
  run_unless_exiting([&] { PyEval_RestoreThread(thread); });
  return is_interrupted;
}

class FunctionReader final : public Reader {
 public:
  FunctionReader(nb::handle read, uint64_t size) : read_(read), size_(size) {}

  [[nodiscard]] uint64_t size() const override { return size_; }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    call_with_gil([&] {
      while (!destination.empty()) {
        const nb::bytes data(call_method(read_, "__call__", "kk", offset, destination.size()));
        if (data.size() == 0)
          fail(ErrorCode::io, "the file shrank while it was open: byte {} no longer exists", offset);
        const size_t count = std::min(data.size(), destination.size());
        std::memcpy(destination.data(), data.data(), count);
        offset += count;
        destination = destination.subspan(count);
      }
    });
  }

 private:
  nb::handle read_;
  uint64_t size_;
};

class RangeSourceReader final : public Reader {
 public:
  explicit RangeSourceReader(nb::handle source) : source_(source), is_remote_(nb::bool_(source.attr("is_remote"))) {}

  [[nodiscard]] bool is_remote() const override { return is_remote_; }

  [[nodiscard]] uint64_t size() const override {
    uint64_t size = 0;
    call_with_gil([&] { size = nb::cast<uint64_t>(call_method(source_, "get_size")); });
    return size;
  }

  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    RangeRead range{offset, destination};
    read_ranges({&range, 1});
    if (range.error) std::rethrow_exception(range.error);
  }

  void read_ranges(std::span<RangeRead> ranges) const override {
    call_with_gil([&] {
      nb::list requests;
      for (const RangeRead& range : ranges) requests.append(nb::make_tuple(range.offset, range.destination.size()));
      const nb::list results(call_method(source_, "read_ranges", "(O)", requests.ptr()));
      for (size_t index = 0; index < ranges.size(); ++index) {
        const nb::object result = results[index];
        RangeRead& range = ranges[index];
        if (nb::isinstance<nb::bytes>(result) && nb::len(result) == range.destination.size()) {
          std::copy_n(static_cast<const uint8_t*>(nb::bytes(result).data()), nb::len(result),
                      range.destination.begin());
        } else {
          range.error = std::make_exception_ptr(to_read_error(result));
        }
      }
    });
  }

 private:
  nb::handle source_;
  bool is_remote_;
};

}  // namespace

bool is_subband_error(nb::handle object) {
  return PyExceptionInstance_Check(object.ptr()) &&
         nb::isinstance(object, nb::module_::import_("subband._errors").attr("Error"));
}

Error to_library_error(nb::handle exception) {
  const nb::str code_name(nb::getattr(exception, "code", nb::str("io")));
  const nb::bytes message(nb::str(exception).attr("encode")("utf-8", "backslashreplace"));
  for (int code = 0; code <= static_cast<int>(ErrorCode::device_failure); ++code) {
    if (to_string(static_cast<ErrorCode>(code)) == code_name.c_str())
      return {static_cast<ErrorCode>(code), message.c_str()};
  }
  return {ErrorCode::io, message.c_str()};
}

std::shared_ptr<Reader> make_python_reader(nb::handle source, std::optional<uint64_t> size) {
  if (!size || nb::hasattr(source, "read_ranges")) return std::make_shared<RangeSourceReader>(source);
  return std::make_shared<FunctionReader>(source, *size);
}

void bind_python_reader(nb::module_& module) { module.def("poll_interrupt", poll_interrupt); }

}  // namespace subband::python
