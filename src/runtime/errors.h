// Converts exceptions to the errors that the API reports.
#pragma once

#include <exception>
#include <span>

#include "subband/batch.h"
#include "subband/error.h"

namespace subband {

// Converts any exception to an Error.
Error to_error(const std::exception_ptr& exception);

// Throws `out_of_memory` without allocating. Each API function that allocates calls it on std::bad_alloc.
[[noreturn]] void fail_out_of_memory();

// Throws the first of `errors`, if there is one.
void throw_first_error(std::span<const ItemError> errors);

}  // namespace subband
