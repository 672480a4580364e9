// Input generation for the fuzzers: random values, mutations, random images and seed files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <random>
#include <span>
#include <vector>

#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::fuzz {

using ByteVector = std::vector<uint8_t>;
using ByteSpan = std::span<const uint8_t>;

// Draws values from `bytes`, which the fuzzer controls, and from a seeded generator once those are consumed.
class DataProvider {
 public:
  explicit DataProvider(uint64_t seed, ByteSpan bytes = {}) : script_(bytes), random_(seed) {}

  int64_t draw_in_range(int64_t min_value, int64_t max_value);
  size_t draw_below(size_t end) { return draw_in_range(0, static_cast<int64_t>(end) - 1); }
  bool draw_one_in(int count) { return draw_in_range(1, count) == count; }
  // Returns a value in [1, max_value] whose bit width is roughly uniform.
  int64_t draw_log_uniform(int64_t max_value);
  template <class T>
  T draw_from(std::initializer_list<T> values) {
    return values.begin()[draw_below(values.size())];
  }

 private:
  ByteSpan script_;
  std::mt19937_64 random_;
};

uint64_t compute_hash(ByteSpan data);

// Most mutations preserve the length, because an insertion or deletion invalidates every later offset.
void mutate(ByteVector& file, DataProvider& provider);

// The request may be invalid for the image.
Request draw_request(const Info& info, DataProvider& provider);

// Draws the layout, dtype and normalization of a result.
BatchOptions draw_batch_options(DataProvider& provider);

// An image in host memory, with encoding options that are usually valid.
struct EncodeInput {
  EncodeInput(DataProvider& provider, int64_t max_side);

  Picture picture;
  EncodeOptions options;
  // The values of each component.
  std::vector<std::vector<int64_t>> components;

 private:
  void add_plane(Samples plane, DataProvider& provider);
  void draw_options(DataProvider& provider);

  std::vector<ByteVector> memory_;
};

// Adds files from subband's encoder and the tests' reference writers to the seeds that seeds.py generated.
void write_seeds(const std::filesystem::path& directory);

// Returns the contents of the files, sorted by name.
std::vector<ByteVector> read_files(const std::filesystem::path& directory);
void write_file(const std::filesystem::path& path, ByteSpan data);

}  // namespace subband::fuzz
