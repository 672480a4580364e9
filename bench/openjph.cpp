#include <dlfcn.h>
#include <ojph_arch.h>
#include <ojph_codestream.h>
#include <ojph_file.h>
#include <ojph_mem.h>
#include <ojph_params.h>
#include <ojph_version.h>

#include <algorithm>
#include <array>
#include <limits>

#include "base/text.h"
#include "baselines.h"

namespace {
int max_simd_level = std::numeric_limits<int>::max();
}  // namespace

// OpenJPH has no option for its instruction set, so interpose its CPU detection: the dynamic linker prefers the
// executable's definition to the shared library's.
[[gnu::visibility("default")]] int ojph::get_cpu_ext_level() {
  static const int kDetected = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "_ZN4ojph17get_cpu_ext_levelEv"))();
  return std::min(kDetected, max_simd_level);
}

namespace subband::bench {
namespace {

class OpenJph final : public BaselineDecoder {
 public:
  explicit OpenJph(const CodingParameters& coding) : coding_(coding) {}

  void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout, uint8_t* out) override {
    ojph::mem_infile file;
    file.open(stream.data(), stream.size());
    codestream_.restart();
    codestream_.read_headers(&file);
    const auto reduce = static_cast<ojph::ui32>(request.reduce);
    codestream_.restrict_input_resolution(reduce, reduce);
    codestream_.set_planar(coding_.is_external ? !codestream_.access_cod().is_using_color_transform()
                                               : layout.channels == 1);
    codestream_.create();
    ojph::ui32 component = 0;
    if (coding_.is_external) {
      const ojph::param_siz siz = codestream_.access_siz();
      for (ojph::ui32 c = 0; c < siz.get_num_components(); ++c) {
        for (ojph::ui32 y = 0; y < siz.get_recon_height(c); ++y) codestream_.pull(component);
      }
      return;
    }
    const Rect region = request.region.value_or(Rect{});
    for (size_t row = 0; row < static_cast<size_t>(region.y) * layout.channels; ++row) codestream_.pull(component);
    std::array<const int32_t*, kMaxChannels> storage{};
    const auto rows = std::span(storage).first(layout.channels);
    for (size_t y = 0; y < layout.height; ++y, out += layout.get_row_bytes()) {
      for (const int32_t*& row : rows) row = codestream_.pull(component)->i32 + region.x;
      coding_.ycbcr422 ? convert_ycbcr422(rows, layout.width, out) : interleave(rows, layout.width, layout, out);
    }
  }

 private:
  CodingParameters coding_;
  ojph::codestream codestream_;
};

ojph::size make_square(int side) { return ojph::size(static_cast<ojph::ui32>(side), static_cast<ojph::ui32>(side)); }

void configure_codestream(const HostImage& image, const CodingParameters& coding, float step,
                          ojph::codestream& codestream) {
  ojph::param_siz siz = codestream.access_siz();
  siz.set_image_extent(ojph::point(static_cast<ojph::ui32>(image.width), static_cast<ojph::ui32>(image.height)));
  siz.set_num_components(static_cast<ojph::ui32>(image.channels));
  for (ojph::ui32 channel = 0; channel < image.channels; ++channel) {
    const ojph::point step(coding.ycbcr422 && channel != 0 ? 2 : 1, 1);
    siz.set_component(channel, step, static_cast<ojph::ui32>(image.get_bit_depth()), false);
  }
  if (coding.tile != 0) siz.set_tile_size(make_square(coding.tile));
  ojph::param_cod cod = codestream.access_cod();
  if (ojph::size precinct = make_square(coding.precinct); precinct.w != 0) cod.set_precinct_size(1, &precinct);
  cod.set_num_decomposition(kLevels);
  cod.set_block_dims(static_cast<ojph::ui32>(coding.block), static_cast<ojph::ui32>(coding.block));
  cod.set_color_transform(image.channels == 3 && !coding.ycbcr422);
  cod.set_reversible(coding.lossless);
  if (!coding.lossless) codestream.access_qcd().set_irrev_quant(step);
  codestream.set_planar(image.channels == 1);
}

}  // namespace

std::string get_openjph_version() {
  return format_text("{}.{}.{}", OPENJPH_VERSION_MAJOR, OPENJPH_VERSION_MINOR, OPENJPH_VERSION_PATCH);
}

std::unique_ptr<BaselineDecoder> make_openjph(const CodingParameters& coding) {
  return std::make_unique<OpenJph>(coding);
}

Codestream encode_with_openjph(const HostImage& image, const CodingParameters& coding, float step) {
  ojph::mem_outfile file;
  file.open();
  ojph::codestream codestream;
  configure_codestream(image, coding, step, codestream);
  codestream.write_headers(&file);
  ojph::ui32 channel = 0;
  ojph::line_buf* line = codestream.exchange(nullptr, channel);
  for (size_t row = 0; row < image.height * image.channels; ++row) {
    read_coded_row(image, coding, row / image.channels, channel, line->i32);
    line = codestream.exchange(line, channel);
  }
  codestream.flush();
  return {file.get_data(), file.get_data() + file.tell()};
}

Codestream encode_with_openjph(const JpegPlanes& planes, size_t width, size_t height, float step) {
  ojph::mem_outfile file;
  file.open();
  ojph::codestream codestream;
  configure_codestream({width, height, 3, 1, {}}, {.lossless = step == 0, .ycbcr422 = true}, step, codestream);
  for (const ojph::ui32 chroma : {1U, 2U}) codestream.access_siz().set_component(chroma, ojph::point(2, 2), 8, false);
  codestream.set_planar(true);
  codestream.write_headers(&file);
  ojph::ui32 channel = 0;
  ojph::line_buf* line = codestream.exchange(nullptr, channel);
  for (size_t c = 0; c < planes.size(); ++c) {
    const size_t columns = c == 0 ? width : width / 2;
    for (size_t start = 0; start < planes[c].size(); start += columns) {
      std::copy_n(&planes[c][start], columns, line->i32);
      line = codestream.exchange(line, channel);
    }
  }
  codestream.flush();
  return {file.get_data(), file.get_data() + file.tell()};
}

void limit_openjph_to_avx2() { max_simd_level = ojph::X86_CPU_EXT_LEVEL_AVX2FMA; }

}  // namespace subband::bench
