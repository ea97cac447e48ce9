#pragma once

#include <span>
#include <vector>

namespace tutti::algorithms {

/// Which ranks of a group share a host. Hosts are numbered in the order of their lowest ranks.
class Topology {
 public:
  /// How many subtrees meet at each level of the tree of hosts. A power of two, so that each is a subtree of the
  /// binary tree along which values are reduced.
  static constexpr int radix = 8;

  /// Ranks with equal labels share a host.
  explicit Topology(std::span<const int> labels);

  [[nodiscard]] int hosts() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] int host_of(int rank) const noexcept { return host_of_[rank]; }
  /// The ranks on `host`, ascending. The first is the host's leader.
  [[nodiscard]] std::span<const int> members(int host) const noexcept { return members_[host]; }
  /// The size of the fullest host.
  [[nodiscard]] int most_members() const noexcept { return most_members_; }

  /// Whether every rank does best to talk to every other directly.
  [[nodiscard]] bool is_flat() const noexcept { return hosts() == 1 || (most_members_ == 1 && hosts() <= radix); }

 private:
  std::vector<int> host_of_;
  std::vector<std::vector<int>> members_;
  int most_members_ = 0;
};

}  // namespace tutti::algorithms
