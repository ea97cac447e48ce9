#include "algorithms/topology.hpp"

#include <algorithm>
#include <unordered_map>

namespace tutti::algorithms {

Topology::Topology(std::span<const int> labels) {
  std::unordered_map<int, int> host_by_label;
  for (const int label : labels) {
    const auto [known, is_new] = host_by_label.try_emplace(label, hosts());
    std::vector<int>& ranks = is_new ? members_.emplace_back() : members_[known->second];
    ranks.push_back(static_cast<int>(host_of_.size()));
    host_of_.push_back(known->second);
    most_members_ = std::max(most_members_, static_cast<int>(ranks.size()));
  }
}

}  // namespace tutti::algorithms
