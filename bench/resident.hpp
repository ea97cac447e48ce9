#pragma once

#include <fstream>
#include <stdexcept>
#include <string>

namespace bench {

/// The most memory that this process has had resident.
inline double peak_mebibytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == "VmHWM:" && status >> kibibytes) return kibibytes / 1024;
  }
  throw std::runtime_error("there is no VmHWM in /proc/self/status");
}

}  // namespace bench
