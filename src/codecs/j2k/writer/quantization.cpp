#include "codecs/j2k/writer/quantization.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.h"

namespace subband::j2k {
namespace {

// No 9/7 coefficient reaches 2^R_b, so one guard bit would suffice. With two, the top bit-plane of a code-block is
// always zero.
constexpr int kGuardBits = 2;
// Smaller steps would be lost in the 24-bit significand of float32.
constexpr int kMaxStepExponent = 26;

struct Band {
  // The DWT decomposition level, which is 1 for the finest subbands.
  int level;
  Orientation orientation;

  [[nodiscard]] int count_highpass_axes() const {
    return (is_high_in_x(orientation) ? 1 : 0) + (is_high_in_y(orientation) ? 1 : 0);
  }
};

Band get_band(int levels, uint32_t band_index) {
  if (band_index == 0) return {levels, Orientation::ll};
  return {levels - static_cast<int>((band_index - 1) / 3), static_cast<Orientation>(((band_index - 1) % 3) + 1)};
}

// The energy gains (squared L2 norms) of the one-dimensional low-pass and high-pass synthesis basis functions, by
// decomposition level.
using EnergyGains = std::array<std::array<double, 2>, kMaxLevels + 1>;

// Iterates the autocorrelation of the low-pass basis function over the levels. `filters` holds the taps of the
// symmetric synthesis filters, center first.
EnergyGains compute_energy_gains(const std::array<std::array<double, 5>, 2>& filters) {
  constexpr int kMaxLag = 8;
  const auto get_symmetric_tap = [](const auto& half, int index) {
    return std::abs(index) < std::ssize(half) ? half[std::abs(index)] : 0;
  };
  EnergyGains energies{{{1, 1}}};
  std::array<double, kMaxLag + 1> correlation{1};
  for (int level = 1; level <= kMaxLevels; ++level) {
    const auto compute_correlation = [&](int high, int lag) {
      double sum = 0;
      for (int i = -4; i <= 4; ++i) {
        for (int j = -4; j <= 4; ++j)
          sum += get_symmetric_tap(filters[high], i) * get_symmetric_tap(filters[high], j) *
                 get_symmetric_tap(correlation, (2 * lag) + i - j);
      }
      return sum;
    };
    energies[level] = {compute_correlation(0, 0), compute_correlation(1, 0)};
    std::array<double, kMaxLag + 1> next{};
    for (int lag = 0; lag <= kMaxLag; ++lag) next[lag] = compute_correlation(0, lag);
    correlation = next;
  }
  return energies;
}

// These are not function-local statics, because a fork could leave the initialization guard locked. The priority
// initializes them before the application's globals, whose constructors may encode.
[[gnu::init_priority(101)]] const EnergyGains kReversibleGains =
    compute_energy_gains({{{1, 0.5}, {0.75, -0.25, -0.125}}});
[[gnu::init_priority(101)]] const EnergyGains kIrreversibleGains =
    compute_energy_gains({{{1.115087052457, 0.591271763114, -0.057543526229, -0.091271763114},
                           {0.602949018236, -0.266864118443, -0.078223266529, 0.016864118443, 0.026748757411}}});

double get_energy_gain(Band band, bool reversible) {
  const std::array<double, 2>& axis = (reversible ? kReversibleGains : kIrreversibleGains)[band.level];
  return axis[is_high_in_x(band.orientation) ? 1 : 0] * axis[is_high_in_y(band.orientation) ? 1 : 0];
}

// The CSF weights of T.800 Table J.25 for a viewing distance of 1700 samples. The indices are the component (Y, Cb,
// Cr), the level (finest first) and the orientation (HL or LH, then HH).
constexpr double kCsfWeights[3][5][2] = {
    {{0.307191, 0.108920}, {0.861593, 0.742342}, {1, 1}, {1, 1}, {1, 1}},
    {{0.097816, 0.031179}, {0.280068, 0.152290}, {0.501652, 0.362279}, {0.689404, 0.579220}, {0.818766, 0.745875}},
    {{0.177435, 0.077130}, {0.388492, 0.248566}, {0.598537, 0.470893}, {0.757626, 0.665951}, {0.860885, 0.803172}}};

double get_csf_weight(const ReferenceGrid& grid, uint32_t component, Band band, const VisualWeighting& weighting) {
  const Component& component_info = grid.components[component];
  const int level = band.level - 1 + (std::min(component_info.subsampling_x, component_info.subsampling_y) > 1 ? 1 : 0);
  if (weighting.strength == 0 || band.count_highpass_axes() == 0 || level >= 5) return 1;
  return std::pow(
      kCsfWeights[weighting.has_chroma && component < 3 ? component : 0][level][band.count_highpass_axes() - 1],
      weighting.strength);
}

// Along one axis, at any level and boundary, the BIBO gain of the 5/3 analysis is below 1.73 for a low-pass subband and
// 2.88 for a high-pass one. Rounding adds less than 2 to the input of each further level.
int compute_reversible_bit_planes(int magnitude_bits, Band band) {
  const double max_magnitude = std::ldexp(1, magnitude_bits);
  if (band.level == 0) return magnitude_bits + 1;
  constexpr std::array kGains{1.73 * 1.73, 1.73 * 2.88, 2.88 * 2.88};
  return static_cast<int>(std::bit_width(
      static_cast<uint64_t>((kGains.at(band.count_highpass_axes()) * (max_magnitude + (2 * (band.level - 1)))) + 2)));
}

Quantization make_reversible_ranges(int magnitude_bits, int levels) {
  constexpr int kMaxExponent = 31;
  Quantization ranges{.step_count = static_cast<uint8_t>((3 * levels) + 1)};
  const int max_bit_planes = compute_reversible_bit_planes(magnitude_bits, {levels, Orientation::hh});
  ranges.guard_bits = static_cast<uint8_t>(std::max(1, max_bit_planes + 1 - kMaxExponent));
  for (uint32_t band_index = 0; band_index < ranges.step_count; ++band_index) {
    const int bit_planes = compute_reversible_bit_planes(magnitude_bits, get_band(levels, band_index));
    ranges.steps[band_index] = static_cast<uint16_t>((bit_planes + 1 - ranges.guard_bits) << 11);
  }
  return ranges;
}

// Selects the step sizes as in T.800 J.2, and encodes them as in equation E-3.
Quantization make_irreversible_steps(const ReferenceGrid& grid, uint32_t component, int levels, double base_step,
                                     const VisualWeighting& weighting) {
  Quantization steps{.guard_bits = kGuardBits, .step_count = static_cast<uint8_t>((3 * levels) + 1)};
  for (uint32_t band_index = 0; band_index < steps.step_count; ++band_index) {
    const Band band = get_band(levels, band_index);
    const double band_step =
        base_step / (std::sqrt(get_energy_gain(band, false)) * get_csf_weight(grid, component, band, weighting));
    int exponent = 0;
    const double mantissa = std::frexp(
        std::clamp(std::ldexp(band_step, -band.count_highpass_axes()), std::ldexp(1, -kMaxStepExponent), 1.0),
        &exponent);
    steps.steps[band_index] = static_cast<uint16_t>((1 - exponent) << 11 | (static_cast<int>(4096 * mantissa) - 2048));
  }
  return steps;
}

// The shift is one more than Maxshift requires, because some decoders compare magnitudes that include their fraction
// bit.
uint8_t compute_roi_shift(const Quantization& quantization) {
  const int bit_planes = quantization.guard_bits + (std::ranges::max(quantization.steps) >> 11) - 1;
  if ((2 * bit_planes) + 1 > kMaxBitPlanes) {
    fail(ErrorCode::unsupported,
         "region_of_interest requires {} bit-planes at this bit depth; at most {} are supported", (2 * bit_planes) + 1,
         kMaxBitPlanes);
  }
  return static_cast<uint8_t>(bit_planes + 1);
}

}  // namespace

void assign_quantization(CodestreamParameters& parameters, double base_step, const VisualWeighting& weighting,
                         bool has_roi) {
  MainHeader& main_header = parameters.main_header;
  const CodingStyle& style = *main_header.defaults.style;
  const auto get_magnitude_bits = [&](uint32_t component) {
    return main_header.grid.components[component].bits - (main_header.tile_style->uses_mct && component < 3 ? 0 : 1);
  };
  const auto make_quantization = [&](uint32_t component) {
    return style.is_reversible
               ? make_reversible_ranges(get_magnitude_bits(component), style.level_count)
               : make_irreversible_steps(main_header.grid, component, style.level_count, base_step, weighting);
  };
  main_header.defaults.quantization = make_quantization(0);
  main_header.by_component.clear();
  for (uint32_t component = 0; component < main_header.grid.components.size(); ++component) {
    const bool differs = style.is_reversible
                             ? main_header.grid.components[component].bits != main_header.grid.components[0].bits
                             : weighting.strength != 0 && weighting.has_chroma && component % 3 != 0 && component < 3;
    if (differs) main_header.by_component[component].quantization = make_quantization(component);
    if (has_roi)
      main_header.by_component[component].roi_shift =
          compute_roi_shift(*resolve_coding(main_header, main_header, component).quantization);
  }
}

double compute_distortion_weight(const CodestreamParameters& parameters, const TileLayout& tile,
                                 const Resolution& resolution, uint32_t band, const VisualWeighting& weighting) {
  // The squared column norms of the inverse ICT and RCT matrices.
  constexpr double kMctEnergyGains[2][3] = {{3, 3.2584, 2.4756}, {3, 0.6875, 0.6875}};
  const uint32_t index = resolution.component;
  const TileComponentCoding& coding = tile.codings[index];
  const Component& component = parameters.main_header.grid.components[index];
  const Band band_id = get_band(coding.style->level_count, get_qcd_band_index(resolution, band));
  const double error = std::ldexp(BandQuantizer(coding, component, resolution, band).step_size, -component.bits) *
                       get_csf_weight(parameters.main_header.grid, index, band_id, weighting);
  const bool reversible = coding.style->is_reversible;
  return error * error * get_energy_gain(band_id, reversible) *
         (tile.style.uses_mct && index < 3 ? kMctEnergyGains[reversible ? 1 : 0][index] : 1);
}

}  // namespace subband::j2k
