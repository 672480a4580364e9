// Decodes images as one batch, and prints the mean of each channel: means INPUT...
#include <subband/decoder.h>

#include <iostream>
#include <numeric>

int main(int argument_count, char** arguments) try {
  char** const names = arguments + 1;
  std::vector<subband::Item> items;
  for (int index = 0; index < argument_count - 1; ++index) items.push_back({std::filesystem::path(names[index]), {}});

  subband::BatchOptions options;
  options.layout = subband::Layout::nchw;
  options.dtype = subband::SampleType::float32;
  const subband::Batch batch = subband::Decoder().decode_batch(items, options);

  for (const subband::Group& group : batch.groups) {
    const int64_t pixel_count = group.tensor.width() * group.tensor.height();
    const auto* plane = static_cast<const float*>(group.tensor.data);
    for (const size_t index : group.indices) {
      std::cout << names[index];
      for (int64_t channel = 0; channel < group.tensor.channels(); ++channel, plane += pixel_count)
        std::cout << ' ' << std::accumulate(plane, plane + pixel_count, 0.0) / static_cast<double>(pixel_count);
      std::cout << '\n';
    }
  }
  for (const subband::ItemError& error : batch.errors) std::cerr << names[error.index] << ": " << error.message << '\n';
  for (const subband::GroupError& error : batch.group_errors) std::cerr << "means: " << error.message << '\n';
  return batch.errors.empty() && batch.group_errors.empty() ? 0 : 1;
} catch (const subband::Error& error) {
  std::cerr << "means: " << error.what() << '\n';
  return 1;
}
