#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>

namespace subband::python {

// Borrows the bytes of a contiguous Python buffer. It is empty for None.
class BufferView {
 public:
  explicit BufferView(nanobind::handle buffer) {
    if (!buffer.is_none() && PyObject_GetBuffer(buffer.ptr(), &view_, PyBUF_SIMPLE) != 0)
      throw nanobind::python_error();
  }
  BufferView(const BufferView&) = delete;
  BufferView& operator=(const BufferView&) = delete;
  ~BufferView() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<const uint8_t> get_bytes() const {
    return {static_cast<const uint8_t*>(view_.buf), static_cast<size_t>(view_.len)};
  }

 private:
  Py_buffer view_{};
};

}  // namespace subband::python
