#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "baselines.h"

// Included last, because it defines conflicting macros.
#include <JXRGlue.h>
#undef max

namespace subband::bench {
namespace {

// This yields about the same quality as the other coders' lossy cases.
constexpr U8 kLossyQuantizer = 48;

void check_jxrlib(ERR status) {
  if (Failed(status)) throw std::runtime_error("jxrlib failed with status " + std::to_string(status));
}

PKRect get_full_rect(const HostImage& image) {
  return {0, 0, static_cast<I32>(image.width), static_cast<I32>(image.height)};
}

class Jxrlib final : public BaselineDecoder {
 public:
  void decode(std::span<const uint8_t> stream, const Request& request, const HostImage& layout, uint8_t* out) override {
    WMPStream* source = nullptr;
    check_jxrlib(CreateWS_Memory(&source, const_cast<uint8_t*>(stream.data()), stream.size()));
    PKImageDecode* decoder = nullptr;
    check_jxrlib(PKImageDecode_Create_WMP(&decoder));
    check_jxrlib(decoder->Initialize(decoder, source));
    CWMImageInfo& image = decoder->WMP.wmiI;
    if (request.reduce != 0) {
      image.cThumbnailWidth = layout.width;
      image.cThumbnailHeight = layout.height;
    }
    image.cROILeftX = static_cast<size_t>(request.region.value_or(Rect{}).x);
    image.cROITopY = static_cast<size_t>(request.region.value_or(Rect{}).y);
    image.cROIWidth = layout.width;
    image.cROIHeight = layout.height;
    PKPixelInfo format{};
    format.pGUIDPixFmt = &decoder->guidPixFormat;
    check_jxrlib(PixelFormatLookup(&format, LOOKUP_FORWARD));
    if ((format.grBit & PK_pixfmtHasAlpha) != 0) decoder->WMP.wmiSCP.uAlphaMode = 2;
    // Some formats pad their pixels.
    const size_t row_bytes = std::max(layout.get_row_bytes(), layout.width * image.cBitsPerUnit / 8);
    if (row_bytes > layout.get_row_bytes()) padded_.resize(row_bytes * layout.height);
    const PKRect rect = get_full_rect(layout);
    check_jxrlib(decoder->Copy(decoder, &rect, row_bytes > layout.get_row_bytes() ? padded_.data() : out,
                               static_cast<U32>(row_bytes)));
    decoder->Release(&decoder);
    source->Close(&source);
  }

 private:
  std::vector<uint8_t> padded_;
};

}  // namespace

std::unique_ptr<BaselineDecoder> make_jxrlib() { return std::make_unique<Jxrlib>(); }

// Uses the defaults of JxrEncApp, except for spatial order, which microscopes write.
Codestream encode_with_jxrlib(const HostImage& image, const CodingParameters& coding) {
  Codestream stream((2 * image.bytes.size()) + 4096);
  WMPStream* sink = nullptr;
  check_jxrlib(CreateWS_Memory(&sink, stream.data(), stream.size()));
  CWMIStrCodecParam parameters{};
  parameters.cfColorFormat = image.channels == 1 ? Y_ONLY : YUV_444;
  parameters.bdBitDepth = BD_LONG;
  parameters.olOverlap = OL_ONE;
  parameters.uiDefaultQPIndex = coding.lossless ? 1 : kLossyQuantizer;
  PKImageEncode* encoder = nullptr;
  check_jxrlib(PKImageEncode_Create_WMP(&encoder));
  check_jxrlib(encoder->Initialize(encoder, sink, &parameters, sizeof parameters));
  const PKPixelFormatGUID& rgb = image.sample_bytes == 1 ? GUID_PKPixelFormat24bppRGB : GUID_PKPixelFormat48bppRGB;
  check_jxrlib(encoder->SetPixelFormat(encoder, image.channels == 1 ? GUID_PKPixelFormat16bppGray : rgb));
  const PKRect rect = get_full_rect(image);
  check_jxrlib(encoder->SetSize(encoder, rect.Width, rect.Height));
  std::vector<uint8_t> pixels = image.bytes;
  check_jxrlib(encoder->WritePixels(encoder, rect.Height, pixels.data(), static_cast<U32>(image.get_row_bytes())));
  stream.resize(encoder->WMP.nOffImage + encoder->WMP.nCbImage);
  stream.shrink_to_fit();
  encoder->Release(&encoder);
  return stream;
}

}  // namespace subband::bench
