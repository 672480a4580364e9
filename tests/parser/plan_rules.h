#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "codecs/j2k/plan/plans.h"
#include "codecs/j2k/reader.h"
#include "stream_writer.h"
#include "subband/error.h"

namespace subband::test {

using j2k::J2kDecodePlan;

// Returns the first invariant of jobs.h and plans.h that `plan` violates, or an empty string.
std::string find_violated_invariant(const J2kDecodePlan& plan);

// Returns the code-blocks that have coding passes, sorted.
std::vector<ExpectedBlock> get_coded_blocks(const J2kDecodePlan& plan);

// Must be called within a RapidCheck property.
uint32_t generate_seed();

// Returns a random request that is valid for `info`.
Request make_random_request(const Info& info, std::mt19937& random);

// Throws std::bad_cast if `plan` belongs to another codec.
inline J2kDecodePlan to_j2k_plan(const DecodePlanPtr& plan) { return std::move(dynamic_cast<J2kDecodePlan&>(*plan)); }

// Plans without a parse cache.
inline J2kDecodePlan make_j2k_plan(const Source& source, const Request& request, OutputKind kind,
                                   const Limits& limits = {}) {
  return to_j2k_plan(j2k::make_uncached_plan(source, request, kind, limits, nullptr));
}

inline J2kDecodePlan make_j2k_plan(const ByteString& bytes, const Request& request = {}, const Limits& limits = {}) {
  return make_j2k_plan(Bytes{bytes, nullptr}, request, OutputKind::image, limits);
}

// Plans with the parse cache of `image`.
inline J2kDecodePlan make_cached_plan(const ImageReader& image, const Request& request,
                                      OutputKind kind = OutputKind::image) {
  return to_j2k_plan(image.make_plan(request, kind, nullptr));
}

inline Info read_j2k_info(const Source& source, const Limits& limits = {}) {
  return *j2k::open_reader(source, limits)->get_info();
}

// Returns "code: message" for the `Error` that `call` throws, or an empty string.
template <class Call>
std::string capture_error(Call&& call) {
  try {
    call();
  } catch (const Error& error) {
    return std::string(to_string(error.code())) + ": " + error.what();
  }
  return {};
}

inline std::string get_plan_error(const ByteString& bytes, const Request& request = {}, const Limits& limits = {}) {
  return capture_error([&] { make_j2k_plan(bytes, request, limits); });
}

}  // namespace subband::test
