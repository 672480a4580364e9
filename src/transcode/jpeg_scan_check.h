// Checks that the entropy-coded data of a lossless or 12-bit JPEG stream ends where its samples do.
//
// imagecodecs decodes such streams with libjpeg-turbo, which only warns if a restart interval has too few or too many
// bytes, and it discards those warnings.
#pragma once

#include <cstdint>
#include <span>

namespace subband {

// `tables` is as in `Request`. Throws `invalid_data` if a restart interval has too few bytes or an invalid code, and
// `unsupported` if it has surplus data or the coding process cannot be checked.
void check_jpeg_scans(std::span<const uint8_t> stream, std::span<const uint8_t> tables);

}  // namespace subband
