// Readers that call Python from the library's threads. The thread that waits for those must release the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "subband/error.h"
#include "subband/source.h"

namespace subband::python {

// `source` is a `subband._storage.range_source.RangeSource` or, with a `size`, a function `read(offset, count)`. It
// must outlive the reader, which holds no reference.
std::shared_ptr<Reader> make_python_reader(nanobind::handle source, std::optional<uint64_t> size = std::nullopt);

bool is_subband_error(nanobind::handle object);
// Returns the code and the message of a `subband.Error`.
Error to_library_error(nanobind::handle exception);

void bind_python_reader(nanobind::module_& module);

}  // namespace subband::python
