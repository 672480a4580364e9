// The memory of an opj_image_t. All of it is released with `free`, because libvips allocates images with `calloc` and
// passes them to opj_image_destroy.
#pragma once

#include <openjpeg.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <vector>

#include "base/geometry.h"

namespace subband::openjpeg {

struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }  // NOLINT(*-no-malloc)
};

template <class T>
using MallocPtr = std::unique_ptr<T[], FreeMemory>;

template <class T>
MallocPtr<T> allocate_zeroed(size_t count) {
  MallocPtr<T> memory(static_cast<T*>(std::calloc(std::max<size_t>(count, 1), sizeof(T))));  // NOLINT(*-no-malloc)
  if (!memory) throw std::bad_alloc();
  return memory;
}

// The samples are uninitialized.
MallocPtr<OPJ_INT32> allocate_samples(uint64_t count);

struct DestroyImage {
  void operator()(opj_image_t* image) const;
};

using ImagePtr = std::unique_ptr<opj_image_t, DestroyImage>;

// A component whose `header.data` is not set yet.
struct OwnedComponent {
  opj_image_comp_t header{};
  MallocPtr<OPJ_INT32> samples;

  [[nodiscard]] uint64_t get_sample_count() const { return uint64_t{header.w} * header.h; }
};

// Appends zeros to the samples of `component` until there are at least `min_count`.
void pad_samples(OwnedComponent& component, uint64_t min_count);

// Returns an image whose components have zeroed samples if `has_samples`, and otherwise none.
ImagePtr create_image(std::span<const opj_image_cmptparm_t> parameters, OPJ_COLOR_SPACE color_space, bool has_samples);

// Frees the samples of `image`, and gives it `components`. It keeps the array `comps` if their number is unchanged.
void replace_components(opj_image_t& image, std::vector<OwnedComponent> components);

inline std::span<opj_image_comp_t> get_components(const opj_image_t& image) {
  return {image.comps, image.comps != nullptr ? image.numcomps : 0};
}

inline Box get_bounds(const opj_image_t& image) { return {{image.x0, image.x1}, {image.y0, image.y1}}; }

// Returns the size of a sample in the buffers of opj_decode_tile_data and opj_write_tile.
inline uint32_t get_packed_sample_bytes(uint32_t bits) { return bits > 16 ? 4 : ceil_div(bits, 8U); }

}  // namespace subband::openjpeg
