#include "encode_parameters.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <tuple>

#include "base/fail.h"
#include "base/icc.h"
#include "codecs/j2k/codestream/layout.h"
#include "image.h"

namespace subband::openjpeg {
namespace {

// The bits of `csty`, which are those of Scod (T.800 Table A.13).
constexpr int kHasPrecincts = 1;
constexpr int kHasSop = 2;
constexpr int kHasEph = 4;

void check_field(const char* name, int64_t value, int64_t min_value, int64_t max_value) {
  if (value < min_value || value > max_value)
    fail(ErrorCode::invalid_argument, "{} is {}; expected {} to {}", name, value, min_value, max_value);
}

void reject_field(bool is_set, const char* description) {
  if (is_set) fail(ErrorCode::unsupported, "opj_cparameters_t::{} is not supported", description);
}

void reject_unsupported_fields(const opj_cparameters_t& parameters) {
  reject_field(parameters.mode != 0, "mode (a code-block style other than the default)");
  reject_field(parameters.roi_compno >= 0 && parameters.roi_shift != 0, "roi_compno (a component as the ROI)");
  reject_field(parameters.cp_fixed_alloc != 0, "cp_fixed_alloc (layers from cp_matrice)");
  reject_field(parameters.tcp_mct == 2 || parameters.mct_data != nullptr, "mct_data (opj_set_MCT, tcp_mct 2)");
  reject_field(parameters.jpip_on != 0, "jpip_on");
  reject_field(parameters.jpwl_epc_on != 0, "jpwl_epc_on");
  reject_field(parameters.index_on != 0, "index_on");
}

// Returns the enumeration's value without loading it as its type, since the client may have stored any integer.
template <class Enum>
int get_raw_value(const Enum& field) {
  return std::bit_cast<int>(field);
}

ProgressionOrder to_progression_order(const char* name, const OPJ_PROG_ORDER& order) {
  check_field(name, get_raw_value(order), OPJ_LRCP, OPJ_CPRL);
  return static_cast<ProgressionOrder>(order);
}

class ParameterTranslator {
 public:
  ParameterTranslator(const opj_cparameters_t& parameters, const opj_image_t& image, const OpjCodec& codec)
      : parameters_(parameters), image_(image), components_(get_components(image)), codec_(codec) {}

  EncodeSettings translate() && {
    reject_unsupported_fields(parameters_);
    add_planes();
    if (codec_.is_jp2) set_color();
    set_coding_options();
    if (const uint16_t profile = get_profile(); profile == OPJ_PROFILE_CINEMA_2K || profile == OPJ_PROFILE_CINEMA_4K) {
      set_cinema_options(profile);
    } else {
      if (profile > OPJ_PROFILE_1)
        fail(ErrorCode::unsupported, "opj_cparameters_t::rsiz {:#06x} (the profile) is not supported", profile);
      reject_field(parameters_.max_comp_size > 0, "max_comp_size outside the cinema profiles");
      options_.profile = profile;
      set_tiles();
      set_precincts();
      set_progression_changes();
      set_layer_targets();
    }
    return std::move(settings_);
  }

 private:
  [[nodiscard]] double get_pixel_count() const { return static_cast<double>(get_bounds(image_).area()); }

  // The size of a plane follows from the image's bounds, because libvips does not subsample `w` and `h`.
  void add_planes() {
    check_field("numcomps", std::ssize(components_), 1, j2k::kMaxComponents);
    check_field("the image's x1", image_.x1, int64_t{image_.x0} + 1, UINT32_MAX);
    check_field("the image's y1", image_.y1, int64_t{image_.y0} + 1, UINT32_MAX);
    const Box bounds = get_bounds(image_);
    for (const opj_image_comp_t& component : components_) {
      check_field("a component's dx", component.dx, 1, UINT8_MAX);
      check_field("a component's dy", component.dy, 1, UINT8_MAX);
      check_field("a component's prec", component.prec, 1, 31);
      settings_.picture.planes.push_back({.width = j2k::subsample(bounds.x, component.dx).size(),
                                          .height = j2k::subsample(bounds.y, component.dy).size(),
                                          .sample_bytes = sizeof(OPJ_INT32),
                                          .is_signed = component.sgnd != 0,
                                          .bits = static_cast<int>(component.prec),
                                          .subsampling_x = static_cast<int>(component.dx),
                                          .subsampling_y = static_cast<int>(component.dy)});
    }
    options_.origin_x = image_.x0;
    options_.origin_y = image_.y0;
    options_.image_size = Size{bounds.x.size(), bounds.y.size()};
  }

  void set_color() {
    Picture& picture = settings_.picture;
    if (image_.icc_profile_buf != nullptr)
      picture.icc.assign(image_.icc_profile_buf, image_.icc_profile_buf + image_.icc_profile_len);
    const int space = get_raw_value(image_.color_space);
    if (!picture.icc.empty()) {
      picture.color = get_profile_color_space(picture.icc);
    } else if (space == OPJ_CLRSPC_GRAY) {
      picture.color = ColorSpace::gray;
    } else if (components_.size() >= 3) {
      if (space == OPJ_CLRSPC_EYCC) fail(ErrorCode::unsupported, "the color_space OPJ_CLRSPC_EYCC is not supported");
      if (space == OPJ_CLRSPC_SRGB) picture.color = ColorSpace::rgb;
      if (space == OPJ_CLRSPC_SYCC) picture.color = ColorSpace::ycbcr;
      if (space == OPJ_CLRSPC_CMYK) picture.color = ColorSpace::cmyk;
    }
    const auto alpha_count = std::ranges::count_if(components_, &opj_image_comp_t::alpha);
    if (alpha_count == 1 && components_.size() > 1 && components_.back().alpha != 0) {
      picture.alpha = components_.back().alpha == 2 ? Alpha::premultiplied : Alpha::straight;
    } else if (alpha_count != 0) {
      codec_.warning_handler.report("`alpha` is not written, since only the last of several components may set it");
    }
  }

  void set_irreversible() {
    // The step is one least significant bit, as in OpenJPEG.
    options_.step = std::ldexp(1, -std::ranges::max(settings_.picture.planes, {}, &Samples::bits).bits);
  }

  void set_coding_options() {
    check_field("numresolution", parameters_.numresolution, 1, OPJ_J2K_MAXRLVLS);
    check_field("csty", parameters_.csty, 0, kHasPrecincts | kHasSop | kHasEph);
    check_field("tcp_mct", parameters_.tcp_mct, 0, 1);
    options_.coder = Coder::classic;
    options_.format = codec_.is_jp2 ? Format::jp2 : Format::j2k;
    options_.levels = parameters_.numresolution - 1;
    options_.block = {parameters_.cblockw_init, parameters_.cblockh_init};
    options_.progression = to_progression_order("prog_order", parameters_.prog_order);
    options_.sop = (parameters_.csty & kHasSop) != 0;
    options_.eph = (parameters_.csty & kHasEph) != 0;
    options_.comment = parameters_.cp_comment != nullptr ? parameters_.cp_comment : "Created by subband";
    if (parameters_.irreversible != 0) set_irreversible();

    const auto get_key = [&](size_t index) {
      return std::tie(components_[index].dx, components_[index].dy, components_[index].prec, components_[index].sgnd);
    };
    const bool allows_mct = components_.size() >= 3 && get_key(0) == get_key(1) && get_key(0) == get_key(2);
    options_.color_transform = parameters_.tcp_mct != 0 && allows_mct;
    if (parameters_.tcp_mct != 0 && !allows_mct)
      codec_.warning_handler.report("tcp_mct is disabled, since it requires three components of equal size and depth");
  }

  void set_tiles() {
    options_.tile_origin_x = parameters_.cp_tx0;
    options_.tile_origin_y = parameters_.cp_ty0;
    options_.tile = parameters_.tile_size_on != 0
                        ? Size{parameters_.cp_tdx, parameters_.cp_tdy}
                        : Size{int64_t{image_.x1} - parameters_.cp_tx0, int64_t{image_.y1} - parameters_.cp_ty0};
    if (parameters_.tp_on == 0) return;
    switch (parameters_.tp_flag) {
      case 'R': options_.tile_parts = TileParts::resolution; break;
      case 'L': options_.tile_parts = TileParts::layer; break;
      case 'C': options_.tile_parts = TileParts::component; break;
      default: reject_field(true, "tp_flag other than R, L or C");
    }
  }

  // Each resolution after the first `res_spec` has precincts of half the size of the previous one.
  void set_precincts() {
    if ((parameters_.csty & kHasPrecincts) == 0) return;
    check_field("res_spec", parameters_.res_spec, 1, OPJ_J2K_MAXRLVLS);
    for (int reduction = 0; reduction < parameters_.numresolution; ++reduction) {
      const int index = std::min(reduction, parameters_.res_spec - 1);
      const auto get_side = [&](int64_t side) {
        return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(side >> (reduction - index), 2)));
      };
      options_.precincts.push_back({get_side(parameters_.prcw_init[index]), get_side(parameters_.prch_init[index])});
    }
  }

  [[nodiscard]] size_t get_layer_count() const {
    check_field("tcp_numlayers", parameters_.tcp_numlayers, 0, std::ssize(parameters_.tcp_rates));
    return std::max(parameters_.tcp_numlayers, 1);
  }

  void set_progression_changes() {
    check_field("numpocs", parameters_.numpocs, 0, std::ssize(parameters_.POC));
    const bool has_one_tile = options_.tile_origin_x + options_.tile->width >= image_.x1 &&
                              options_.tile_origin_y + options_.tile->height >= image_.y1;
    for (const opj_poc_t& change : std::span(parameters_.POC, parameters_.numpocs)) {
      reject_field(!has_one_tile || change.tile != 1, "POC with more than one tile");
      const Range resolutions = intersect(Range{change.resno0, change.resno1}, {0, OPJ_J2K_MAXRLVLS});
      const Range components = intersect(Range{change.compno0, change.compno1}, {0, image_.numcomps});
      if (resolutions.empty() || components.empty() || change.layno1 == 0)
        fail(ErrorCode::invalid_argument, "POC[{}] contains no packet", settings_.progression_changes.size());
      settings_.progression_changes.push_back(
          {resolutions, components, static_cast<uint16_t>(std::min<size_t>(change.layno1, get_layer_count())),
           static_cast<j2k::PacketOrder>(to_progression_order("POC.prg1", change.prg1))});
    }
  }

  void set_layer_targets() {
    // A rate is a compression ratio against components that all have the depth and size of the first.
    const opj_image_comp_t& first = components_.front();
    const double uncompressed_bpp = 1.0 * image_.numcomps * first.prec / (first.dx * first.dy);
    std::vector<LayerTarget> targets(get_layer_count());
    for (int layer = 0; layer < parameters_.tcp_numlayers; ++layer) {
      // libvips sets both flags, and means the PSNR.
      if (parameters_.cp_fixed_quality != 0) {
        if (parameters_.tcp_distoratio[layer] > 0) targets[layer].psnr = parameters_.tcp_distoratio[layer];
      } else if (parameters_.tcp_rates[layer] > 1) {
        targets[layer].bpp = uncompressed_bpp / parameters_.tcp_rates[layer];
      }
    }
    if (parameters_.max_cs_size > 0) {
      for (LayerTarget& target : targets)
        target.bpp = std::min(target.bpp.value_or(HUGE_VAL), 8.0 * parameters_.max_cs_size / get_pixel_count());
    }
    // One unlimited layer needs no PCRD optimization.
    if (targets.size() > 1 || targets.front().bpp || targets.front().psnr) options_.layer_targets = std::move(targets);
  }

  // `cp_rsiz` and `cp_cinema` are the deprecated forms of `rsiz`.
  [[nodiscard]] uint16_t get_profile() const {
    if (parameters_.rsiz != OPJ_PROFILE_NONE) return parameters_.rsiz;
    if (const int profile = get_raw_value(parameters_.cp_rsiz); profile != OPJ_STD_RSIZ) return profile;
    const int mode = get_raw_value(parameters_.cp_cinema);
    if (mode == OPJ_OFF) return OPJ_PROFILE_NONE;
    return mode == OPJ_CINEMA4K_24 ? OPJ_PROFILE_CINEMA_4K : OPJ_PROFILE_CINEMA_2K;
  }

  // The digital cinema profiles (T.800 Table A.46) determine the layout and the maximum size.
  void set_cinema_options(uint16_t profile) {
    codec_.warning_handler.report(
        "the cinema profile (rsiz) overrides the tile, layer, rate, code-block, precinct and progression parameters");
    const bool is_4k = profile == OPJ_PROFILE_CINEMA_4K;
    const int levels = std::clamp(*options_.levels, is_4k ? 1 : 0, is_4k ? 6 : 5);
    options_.levels = levels;
    options_.block = {32, 32};
    options_.precincts.assign(levels, {256, 256});
    options_.precincts.push_back({128, 128});
    options_.progression = ProgressionOrder::cprl;
    options_.tile = Size{image_.x1, image_.y1};
    options_.tile_parts = TileParts::component;
    options_.tlm = true;
    set_irreversible();
    if (const auto last = static_cast<uint32_t>(levels); is_4k) {
      for (const Range resolutions : {Range{0, last}, Range{last, last + 1}})
        settings_.progression_changes.push_back({resolutions, {0, image_.numcomps}, 1, j2k::PacketOrder::cprl});
    }

    // Rate control has no limit for a component, so the whole frame must meet it.
    int max_bytes = get_raw_value(parameters_.cp_cinema) == OPJ_CINEMA2K_48 ? OPJ_CINEMA_48_COMP : OPJ_CINEMA_24_COMP;
    for (const int limit : {parameters_.max_cs_size, parameters_.max_comp_size})
      max_bytes = limit > 0 ? std::min(max_bytes, limit) : max_bytes;
    options_.layer_targets = {{.bpp = 8.0 * max_bytes / get_pixel_count()}};
    if (const float psnr = parameters_.tcp_distoratio[0]; parameters_.cp_fixed_quality != 0 && psnr > 0)
      options_.layer_targets.front().psnr = psnr;

    const uint32_t scale = is_4k ? 2 : 1;
    const auto is_compliant = [](const opj_image_comp_t& component) {
      return component.prec == 12 && component.sgnd == 0 && component.dx == 1 && component.dy == 1;
    };
    if (components_.size() == 3 && std::ranges::all_of(components_, is_compliant) && (image_.x0 | image_.y0) == 0 &&
        image_.x1 <= 2048 * scale && image_.y1 <= 1080 * scale) {
      options_.profile = profile;
    } else {
      codec_.warning_handler.report(
          "rsiz is not written: a cinema profile requires three unsigned 12-bit components within its frame size");
    }
  }

  const opj_cparameters_t& parameters_;
  const opj_image_t& image_;
  std::span<const opj_image_comp_t> components_;
  const OpjCodec& codec_;
  EncodeSettings settings_;
  EncodeOptions& options_ = settings_.options;
};

}  // namespace

EncodeSettings translate_parameters(const opj_cparameters_t& parameters, const opj_image_t& image,
                                    const OpjCodec& codec) {
  return ParameterTranslator(parameters, image, codec).translate();
}

}  // namespace subband::openjpeg
