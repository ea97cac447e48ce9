#pragma once

#include <vector>

namespace tutti::cli {

/// Logical CPUs, by the kernel's numbers.
using Cpus = std::vector<int>;

/// The physical cores that this process may run on, socket by socket, each as its hardware threads.
std::vector<Cpus> allowed_cores();

/// Each rank's share of `cores`: a run of whole cores if there is one for each rank, otherwise a run of hardware
/// threads. With fewer threads than ranks every share is empty.
std::vector<Cpus> share_cores(const std::vector<Cpus>& cores, int ranks);

/// Confines this process to `cpus`. It only affects speed, so a refusal is ignored, and so is an empty list.
void bind_to(const Cpus& cpus) noexcept;

}  // namespace tutti::cli
