#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <vector>

namespace subband {

// Removes the elements that satisfy `predicate` and returns them. Both vectors keep their order.
//
// std::ranges::stable_partition must not replace this: in libstdc++ 16.2 it returns a wrong subrange if its temporary
// buffer cannot be allocated.
template <class T, class Predicate>
std::vector<T> extract_if(std::vector<T>& elements, Predicate predicate) {
  std::vector<T> extracted;
  std::ranges::copy_if(elements, std::back_inserter(extracted), predicate);
  std::erase_if(elements, [&](const T& element) { return std::invoke(predicate, element); });
  return extracted;
}

}  // namespace subband
