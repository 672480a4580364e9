#include "encoder.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "codecs/j2k/codestream/layout.h"

namespace subband::openjpeg {
namespace {

// A batch of this many samples for each thread fills the SIMD lanes with code-blocks, even if the tiles are small.
constexpr uint64_t kQueuedSamplesPerThread = uint64_t{1} << 20;

// Returns `plane` for the samples in `box`, the first of which is at `data`.
Samples make_tile_plane(Samples plane, Box box, const void* data, uint32_t sample_bytes, int64_t row_length) {
  plane.data = data;
  plane.width = box.x.size();
  plane.height = box.y.size();
  plane.sample_bytes = static_cast<int>(sample_bytes);
  plane.pixel_stride = sample_bytes;
  plane.row_stride = row_length * sample_bytes;
  return plane;
}

}  // namespace

EncodeSettings& OpjEncoder::get_settings() {
  if (!settings_) fail(ErrorCode::invalid_argument, "opj_setup_encoder has not succeeded on this codec");
  return *settings_;
}

const j2k::ReferenceGrid& OpjEncoder::get_grid() {
  if (!encoder_) fail(ErrorCode::invalid_argument, "opj_start_compress has not succeeded, or a later call has failed");
  return encoder_->get_grid();
}

uint32_t OpjEncoder::get_next_tile_index() const {
  return encoder_->get_encoded_tile_count() + static_cast<uint32_t>(queued_tiles_.size());
}

void OpjEncoder::setup_encoder(const opj_cparameters_t& parameters, const opj_image_t& image) {
  encoder_.reset();
  settings_.reset();
  EncodeSettings settings = translate_parameters(parameters, image, *this);
  // Clients expect this function to reject an invalid code-block or tile size.
  j2k::resolve_options(settings.options);
  settings_ = std::move(settings);
}

void OpjEncoder::set_extra_option(std::string_view option) {
  if (encoder_) fail(ErrorCode::invalid_argument, "the extra option {} must be set before opj_start_compress", option);
  if (option == "PLT=YES" || option == "PLT=NO") {
    writes_plt_ = option.ends_with("YES");
  } else if (option == "TLM=YES" || option == "TLM=NO") {
    writes_tlm_ = option.ends_with("YES");
  } else {
    fail(ErrorCode::unsupported, "the extra option {} is not supported; expected PLT or TLM, with YES or NO", option);
  }
}

void OpjEncoder::start_compress(opj_image_t& image) {
  auto& [picture, options, progression_changes] = get_settings();
  encoder_.reset();
  if (get_components(image).size() != picture.planes.size()) {
    fail(ErrorCode::invalid_argument, "the image has {} components, but that of opj_setup_encoder had {}",
         get_components(image).size(), picture.planes.size());
  }
  if (writes_plt_) options.plt = writes_plt_;
  if (writes_tlm_) options.tlm = writes_tlm_;
  components_.resize(picture.planes.size());
  encoder_.emplace(picture, options, progression_changes);
  for (size_t index = 0; opj_image_comp_t& component : get_components(image)) {
    components_[index].samples.reset(std::exchange(component.data, nullptr));
    components_[index++].header = component;
  }
  queued_tiles_.clear();
  queued_buffers_.clear();
  queued_sample_count_ = file_size_ = 0;
}

void OpjEncoder::encode(Stream& stream) {
  const j2k::ReferenceGrid& grid = get_grid();
  if (get_next_tile_index() != 0)
    fail(ErrorCode::invalid_argument, "opj_encode cannot follow opj_encode or opj_write_tile");
  const std::vector<Samples>& planes = get_settings().picture.planes;
  for (size_t index = 0; index < planes.size(); ++index) {
    const opj_image_comp_t& header = components_[index].header;
    if (!components_[index].samples || header.w < planes[index].width || header.h < planes[index].height) {
      fail(ErrorCode::invalid_argument, "component {} has no data for the {} x {} samples within the image's bounds",
           index, planes[index].width, planes[index].height);
    }
  }
  for (uint32_t tile = 0; tile < grid.get_tile_count(); ++tile) {
    std::vector<Samples> tile_planes;
    for (size_t index = 0; index < planes.size(); ++index) {
      const Box image = j2k::subsample({grid.x.image, grid.y.image}, grid.components[index]);
      const Box box = j2k::subsample(grid.get_tile_bounds(tile), grid.components[index]);
      const size_t offset = (size_t{box.y.begin - image.y.begin} * image.x.size()) + (box.x.begin - image.x.begin);
      tile_planes.push_back(make_tile_plane(planes[index], box, &components_[index].samples[box.empty() ? 0 : offset],
                                            sizeof(OPJ_INT32), image.x.size()));
    }
    add_tile(stream, std::move(tile_planes));
  }
}

void OpjEncoder::write_tile(Stream& stream, uint32_t tile_index, std::span<const uint8_t> data) {
  const j2k::ReferenceGrid& grid = get_grid();
  if (tile_index != get_next_tile_index() || tile_index == grid.get_tile_count()) {
    fail(ErrorCode::invalid_argument, "the tile index is {}, but {} of {} tiles have been written in raster order",
         tile_index, get_next_tile_index(), grid.get_tile_count());
  }
  const Box bounds = grid.get_tile_bounds(tile_index);
  double byte_count = 0;
  for (const j2k::Component& component : grid.components)
    byte_count +=
        static_cast<double>(j2k::subsample(bounds, component).area()) * get_packed_sample_bytes(component.bits);
  if (byte_count != static_cast<double>(data.size())) {
    fail(ErrorCode::invalid_argument, "the data size is {}, but tile {} has {:.0f} bytes", data.size(), tile_index,
         byte_count);
  }
  // The copies outlive the client's buffer, and are aligned even after a component with smaller samples.
  std::vector<Samples> planes = get_settings().picture.planes;
  for (size_t index = 0; index < planes.size(); ++index) {
    const Box box = j2k::subsample(bounds, grid.components[index]);
    const uint32_t sample_bytes = get_packed_sample_bytes(grid.components[index].bits);
    const size_t size = box.area() * sample_bytes;
    void* const copy = queued_buffers_.emplace_back(allocate_samples(ceil_div(size, sizeof(OPJ_INT32)))).get();
    std::ranges::copy(data.first(size), static_cast<uint8_t*>(copy));
    data = data.subspan(size);
    planes[index] = make_tile_plane(planes[index], box, copy, sample_bytes, box.x.size());
  }
  add_tile(stream, std::move(planes));
}

void OpjEncoder::add_tile(Stream& stream, std::vector<Samples> planes) {
  // A plane's plan takes the memory of about this many samples, however small the plane is.
  constexpr int64_t kMinPlaneSamples = 1024;
  for (const Samples& plane : planes) queued_sample_count_ += std::max(plane.width * plane.height, kMinPlaneSamples);
  queued_tiles_.push_back(std::move(planes));
  const bool is_last = get_next_tile_index() == get_grid().get_tile_count();
  if (!is_last && queued_sample_count_ < kQueuedSamplesPerThread * thread_count) return;
  try {
    Encoder::State state({.backend = Backend::cpu, .threads = static_cast<int>(thread_count)});
    const auto write_bytes = [&](uint64_t offset, std::span<const uint8_t> bytes) {
      stream.write(offset, bytes);
      file_size_ = std::max(file_size_, offset + bytes.size());
    };
    encoder_->encode_tiles(queued_tiles_, write_bytes, state);
    // After the headers are rewritten, GDAL appends boxes at the stream's position.
    stream.seek(file_size_);
  } catch (const std::exception&) {
    // No later call may report success for the incomplete file.
    encoder_.reset();
    throw;
  }
  queued_tiles_.clear();
  queued_buffers_.clear();
  queued_sample_count_ = 0;
}

void OpjEncoder::end_compress() {
  if (const uint32_t tile_count = get_grid().get_tile_count(); get_next_tile_index() != tile_count)
    fail(ErrorCode::invalid_argument, "only {} of {} tiles have been written", get_next_tile_index(), tile_count);
  components_.clear();
}

}  // namespace subband::openjpeg
