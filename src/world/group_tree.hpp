#pragma once

#include <memory>
#include <vector>

#include "base/list.hpp"

namespace tutti::runtime {

struct Sibling;

/// A group's place in the tree of which open group was made from which. `Group` derives from it.
template <class Group>
class TreeNode : public Hook<Sibling> {
 public:
  /// The nearest ancestor that is open, or null.
  [[nodiscard]] Group* parent() const noexcept { return parent_; }

  /// `parent` may be null.
  void attach_to(Group* parent) noexcept {
    parent_ = parent;
    parent != nullptr ? parent->children_.push_back(static_cast<Group&>(*this)) : Hook<Sibling>::unlink();
  }
  /// Leaves the tree, and hands the children to the parent.
  void detach() noexcept {
    while (!children_.empty()) children_.front().attach_to(parent_);
    attach_to(nullptr);
  }

  /// Every group below this one, parents first. A change to one of them cannot invalidate the list.
  [[nodiscard]] std::vector<std::shared_ptr<Group>> descendants() const {
    std::vector<std::shared_ptr<Group>> found;
    for (std::size_t next = 0; next <= found.size(); ++next) {
      for (Group& child : next == 0 ? children_ : found[next - 1]->children_) found.push_back(child.shared_from_this());
    }
    return found;
  }

 private:
  friend Group;
  TreeNode() = default;

  Group* parent_ = nullptr;
  List<Group, Sibling> children_;
};

}  // namespace tutti::runtime
