#include "transcode/jpeg_scan_check.h"

#include <vector>

#include "base/fail.h"
#include "codecs/jpeg/cpu/scan_decoder.h"
#include "codecs/jpeg/headers.h"

namespace subband {
namespace {

void check_scan(std::span<const uint8_t> stream, const jpeg::Scan& scan) {
  std::vector<uint8_t> buffer(stream.size() + jpeg::kReadPadding);
  const jpeg::EntropyData data = jpeg::unstuff_scan(stream, scan, buffer.data());
  if (data.error != jpeg::ScanError::none)
    fail(ErrorCode::invalid_data, "a JPEG scan has a wrong restart marker at byte {}", data.error_offset);
  const jpeg::ScanInput input(scan, data);
  const jpeg::ScanStatus status = jpeg::decode_scan(input, {}, [](std::span<const jpeg::UnitRun>) {});
  if (status.error == jpeg::ScanError::surplus_bytes)
    fail(ErrorCode::unsupported, "a JPEG scan has data beyond its last sample, and may be corrupt");
  if (status.error != jpeg::ScanError::none) {
    fail(ErrorCode::invalid_data, "restart interval {} of a JPEG scan is corrupt: it does not hold its {} MCUs",
         status.interval, scan.restart_interval);
  }
}

}  // namespace

void check_jpeg_scans(std::span<const uint8_t> stream, std::span<const uint8_t> tables) {
  jpeg::DecodeJob job = jpeg::Headers(Input(Bytes{stream, nullptr}), {}).job;
  job.bytes = stream;
  job.tables = tables;
  if (job.needs_libjpeg()) fail(ErrorCode::unsupported, "its JPEG stream is progressive or arithmetic-coded");
  for (const jpeg::Component& component : std::span(job.components, job.component_count)) {
    if (job.is_lossless() && job.component_count > 1 && component.factor_x * component.factor_y != 1) {
      fail(ErrorCode::unsupported, "its lossless JPEG stream is subsampled by {} x {}", component.factor_x,
           component.factor_y);
    }
  }
  const jpeg::ScanLayout layout(job);
  for (const jpeg::Scan& scan : layout.get_scans()) check_scan(stream, scan);
  if (layout.error) throw Error(*layout.error);
}

}  // namespace subband
