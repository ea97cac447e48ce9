#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"

namespace tutti::transport {

/// The CPUs on which this thread may run, by the kernel's numbers and in order. Empty if the kernel will not say.
std::vector<int> allowed_cpus();

/// The cores on which a rank may run. Containers of one machine share them, though not their memory.
struct CpuInfo {
  static CpuInfo read(ByteReader& reader);
  void write(ByteWriter& writer) const;

  std::string machine;               ///< The kernel's boot id.
  std::vector<std::uint64_t> cores;  ///< A bit for each CPU, from the lowest bit of the first word.
  std::size_t cache_bytes;           ///< The second-level cache of the first of `cores`.
};

/// The `CpuInfo` of the calling thread.
CpuInfo own_cpu_info();

/// For each rank, whether the ranks that share a core with it, itself among them, outnumber the cores that they have
/// between them. Only different sets of cores on one machine are compared with each other.
std::vector<bool> find_oversubscribed(const std::vector<CpuInfo>& ranks);

}  // namespace tutti::transport
