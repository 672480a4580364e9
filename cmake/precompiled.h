// The standard headers that most files need. Parsing them takes half of the time of a typical file.
#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <format>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <ranges>
#include <span>
#include <variant>
#include <vector>
