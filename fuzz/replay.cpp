// Adds the project's own seeds to those of seeds.py, and runs each target on COUNT seeded mutations, without libFuzzer.
#include <iostream>
#include <string>

#include "targets.h"

int main(int count, char** arguments) try {
  using namespace subband::fuzz;
  if (count != 3) throw std::invalid_argument("usage: subband-replay SEEDS COUNT");
  const std::filesystem::path directory = arguments[1];
  write_seeds(directory);
  for (const Target& target : kTargets) {
    std::vector<std::vector<ByteVector>> seed_groups;
    for (const std::string_view seed_directory : target.seed_directories)
      seed_groups.push_back(read_files(directory / seed_directory));
    for (size_t iteration = 0; iteration < std::stoul(arguments[2]); ++iteration) {
      DataProvider provider(iteration);
      const std::vector<ByteVector>& seeds = seed_groups[iteration % seed_groups.size()];
      ByteVector file = seeds.at(provider.draw_below(seeds.size()));
      mutate(file, provider);
      try {
        target.check(file);
      } catch (const std::exception&) {
        const std::filesystem::path path = directory / ("finding-" + std::string(target.name));
        write_file(path, file);
        std::cerr << path.string() << ": ";
        throw;
      }
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
