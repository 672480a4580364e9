#include "runtime/errors.h"

#include <new>

namespace subband {
namespace {

// Copying this error does not allocate. It is never destroyed, because other threads may still be running at exit.
const Error& kOutOfMemory = *new Error(ErrorCode::out_of_memory, "out of host memory");

}  // namespace

void fail_out_of_memory() { throw kOutOfMemory; }

void throw_first_error(std::span<const ItemError> errors) {
  if (!errors.empty()) throw Error(errors.front().code, errors.front().message);
}

Error to_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  } catch (const std::exception& error) {
    // The exception comes from a caller's Reader or from a system call.
    return {ErrorCode::io, error.what()};
  }
}

}  // namespace subband
