#include "geo/epsg.h"

#include <algorithm>

#include "geo/epsg_table.h"

namespace subband::geo {
namespace {

// A capital letter means that the first axis points north.
std::optional<EpsgCrs> decode_epsg_kind(char letter) {
  const bool is_north_first = letter >= 'A' && letter <= 'Z';
  switch (is_north_first ? letter - 'A' + 'a' : letter) {
    case 'd': return EpsgCrs{true, is_north_first, Unit::degree};
    case 'g': return EpsgCrs{true, is_north_first, Unit::other};
    case 'm': return EpsgCrs{false, is_north_first, Unit::meter};
    case 'f': return EpsgCrs{false, is_north_first, Unit::foot};
    case 'u': return EpsgCrs{false, is_north_first, Unit::us_survey_foot};
    case 'p': return EpsgCrs{false, is_north_first, Unit::other};
    default: return std::nullopt;
  }
}

}  // namespace

// The table has runs of consecutive codes from 0: each is a decimal length, which is omitted if it is 1, and a letter.
std::optional<EpsgCrs> find_epsg_crs(uint32_t code) {
  uint32_t run_end = 0;
  uint32_t run_length = 0;
  for (const char character : kEpsgRuns) {
    if (character >= '0' && character <= '9') {
      run_length = (10 * run_length) + (character - '0');
      continue;
    }
    run_end += std::max(run_length, 1U);
    if (code < run_end) return decode_epsg_kind(character);
    run_length = 0;
  }
  return std::nullopt;
}

}  // namespace subband::geo
