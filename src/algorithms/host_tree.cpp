#include "algorithms/host_tree.hpp"

namespace tutti::algorithms {

HostTree::HostTree(Builder& builder) : build_(builder), topology_(*builder.key.topology), me_(builder.key.rank) {
  const int host = topology_.host_of(me_);
  const auto leader = [&](int of) { return topology_.members(of).front(); };
  if (me_ != leader(host)) {
    parent_ = leader(host);
    return;
  }
  for (const int rank : topology_.members(host).subspan(1)) children_.push_back({.rank = rank});
  const auto branches = [&](int first, int end, int stride) {
    std::vector<Branch> found;
    for (int at = first; at < std::min(end, topology_.hosts()); at += stride) {
      found.push_back({.rank = leader(at), .first_host = at, .end_host = at + stride});
    }
    return found;
  };
  int stride = 1;
  for (int span = Topology::radix; span < topology_.hosts(); stride = span, span *= Topology::radix) {
    if (host % span != 0) {
      parent_ = leader(host - (host % span));
      return;
    }
    const std::vector<Branch> level = branches(host + stride, host + span, stride);
    children_.insert(children_.end(), level.begin(), level.end());
    if (!level.empty()) levels_.push_back(level);
  }
  roots_ = branches(0, topology_.hosts(), stride);
}

int HostTree::towards_call_root(const std::vector<Branch>& branches) const noexcept {
  const int root = build_.key.root;
  const int host = topology_.host_of(root);
  const auto found = std::ranges::find_if(branches, [&](const Branch& branch) {
    return branch.rank == root || (branch.first_host <= host && host < branch.end_host);
  });
  return found == branches.end() ? none : found->rank;
}

void HostTree::to_each(const std::vector<Branch>& branches, int except) {
  for (const Branch& branch : branches) {
    if (branch.rank != except) build_.to(branch.rank);
  }
}

void HostTree::from_each(const std::vector<Branch>& branches, int except) {
  for (const Branch& branch : branches) {
    if (branch.rank != except) build_.from(branch.rank);
  }
}

/// Reduces this rank's subtree, and leaves the last step without sinks.
void HostTree::reduce_up() {
  const std::int64_t count = build_.key.count;
  const std::span<const int> local_ranks = topology_.members(topology_.host_of(me_));
  if (me_ != local_ranks.front()) {
    build_.step(Action::contribute, count).from_input();
    return;
  }
  build_.step(Action::begin_reduction, count);
  for (const int rank : local_ranks) build_.from_contribution(rank, 0);
  for (const std::vector<Branch>& level : levels_) {
    build_.to(me_).step(Action::continue_reduction, count).from(me_);
    from_each(level);
  }
}

void HostTree::all_reduce() {
  const std::int64_t count = build_.key.count;
  reduce_up();
  if (parent_ != none) {
    build_.to(parent_).step(Action::copy, count).from(parent_);
  } else {
    to_each(roots_);
    build_.step(Action::end_reduction, count);
    from_each(roots_);
  }
  build_.to_output();
  to_each(children_);
}

void HostTree::reduce() {
  const std::int64_t count = build_.key.count;
  if (count == 0) return;
  reduce_up();
  build_.to(parent_ != none ? parent_ : towards_call_root(roots_));
  const bool is_root = me_ == build_.key.root;
  const int child = towards_call_root(children_);
  if (!is_root && child == none) return;
  if (parent_ != none) {
    build_.step(Action::copy, count).from(parent_);
  } else {
    build_.step(Action::end_reduction, count);
    from_each(roots_);
  }
  is_root ? build_.to_output() : build_.to(child);
}

void HostTree::broadcast() {
  const PlanKey& key = build_.key;
  if (key.count == 0) return;
  const bool is_root = me_ == key.root;
  const int child = towards_call_root(children_);
  const int above = parent_ != none ? parent_ : towards_call_root(roots_);
  if (is_root && !key.is_in_place) build_.copy_locally(build_.whole(), 0);
  build_.step(Action::copy, key.count);
  is_root ? build_.from_input() : build_.from(child != none ? child : above).to_output();
  to_each(children_, child);
  if (!is_root && child == none) return;
  to_each(roots_, me_);
  if (parent_ != none) build_.to(parent_);
}

void HostTree::agree() {
  build_.begin_agreement();
  build_.step(Action::copy, 0);
  if (children_.empty()) build_.from_input();
  from_each(children_);
  to_each(roots_, me_);
  if (parent_ != none) build_.to(parent_);

  build_.step(Action::copy, 0, build_.last_step());
  from_each(roots_, me_);
  if (parent_ != none) build_.from(parent_);
  to_each(children_);
}

}  // namespace tutti::algorithms
