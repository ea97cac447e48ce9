#pragma once

#include "algorithms/builder.hpp"

namespace tutti::algorithms {

/// One rank's place in a tree that depends on nothing but the topology, and the small calls that run along it.
///
/// A host's ranks hang from its leader, and up to `Topology::radix` leaders from the first of them, level by level.
/// The last few, the roots, all talk to each other. With H hosts, a way up and down takes 2 ceil(log8 H) + 1 rounds.
class HostTree {
 public:
  explicit HostTree(Builder& builder);

  void all_reduce();
  void reduce();
  void broadcast();

  /// Passes a signal up and down. Every sparse schedule uses every branch, so calls that differ meet on one of them,
  /// and the signal comes down only if none do.
  void agree();

 private:
  static constexpr int none = -1;

  /// A neighbour, and the hosts at or below it if it is a leader.
  struct Branch {
    int rank;
    int first_host = 0;
    int end_host = 0;
  };

  /// The rank of the branch that leads to the call's root, or `none`.
  [[nodiscard]] int towards_call_root(const std::vector<Branch>& branches) const noexcept;
  void reduce_up();
  void to_each(const std::vector<Branch>& branches, int except = none);
  void from_each(const std::vector<Branch>& branches, int except = none);

  Builder& build_;
  const Topology& topology_;
  int me_;
  int parent_ = none;
  std::vector<Branch> children_;
  std::vector<std::vector<Branch>> levels_;  // The children that lead other hosts, lowest level first.
  std::vector<Branch> roots_;                // The tree's roots, if this rank is one of them.
};

}  // namespace tutti::algorithms
