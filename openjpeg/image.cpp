#include "image.h"

#include <utility>

#include "base/host_memory.h"

namespace subband::openjpeg {

MallocPtr<OPJ_INT32> allocate_samples(uint64_t count) {
  if (count > PTRDIFF_MAX / sizeof(OPJ_INT32)) throw std::bad_alloc();
  return MallocPtr<OPJ_INT32>(
      reinterpret_cast<OPJ_INT32*>(allocate_host(std::max<size_t>(count, 1) * sizeof(OPJ_INT32)).release()));
}

void DestroyImage::operator()(opj_image_t* image) const {
  const FreeMemory free_memory;
  for (const opj_image_comp_t& component : get_components(*image)) free_memory(component.data);
  free_memory(image->comps);
  free_memory(image->icc_profile_buf);
  free_memory(image);
}

void pad_samples(OwnedComponent& component, uint64_t min_count) {
  if (min_count <= component.get_sample_count()) return;
  MallocPtr<OPJ_INT32> samples = allocate_zeroed<OPJ_INT32>(min_count);
  std::copy_n(component.samples.get(), component.get_sample_count(), samples.get());
  component.samples = std::move(samples);
}

ImagePtr create_image(std::span<const opj_image_cmptparm_t> parameters, OPJ_COLOR_SPACE color_space, bool has_samples) {
  std::vector<OwnedComponent> components;
  for (const opj_image_cmptparm_t& source : parameters) {
    auto& [header, samples] = components.emplace_back();
    header.dx = source.dx;
    header.dy = source.dy;
    header.w = source.w;
    header.h = source.h;
    header.x0 = source.x0;
    header.y0 = source.y0;
    header.prec = source.prec;
    header.sgnd = source.sgnd;
    if (has_samples) samples = allocate_zeroed<OPJ_INT32>(components.back().get_sample_count());
  }
  ImagePtr image(allocate_zeroed<opj_image_t>(1).release());
  image->color_space = color_space;
  replace_components(*image, std::move(components));
  return image;
}

void replace_components(opj_image_t& image, std::vector<OwnedComponent> components) {
  for (opj_image_comp_t& component : get_components(image)) FreeMemory()(std::exchange(component.data, nullptr));
  if (image.comps == nullptr || image.numcomps != components.size()) {
    opj_image_comp_t* const headers = allocate_zeroed<opj_image_comp_t>(components.size()).release();
    FreeMemory()(std::exchange(image.comps, headers));
    image.numcomps = static_cast<uint32_t>(components.size());
  }
  for (opj_image_comp_t* destination = image.comps; auto& [header, samples] : components) {
    header.data = samples.release();
    *destination++ = header;
  }
}

}  // namespace subband::openjpeg
