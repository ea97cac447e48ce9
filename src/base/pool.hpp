#pragma once

#include <memory>
#include <vector>

namespace tutti {

/// Lends out objects and takes them back as they are, so that the memory they hold is used again.
template <class T>
class Pool {
 public:
  T& take() {
    if (idle_.empty()) return *all_.emplace_back(std::make_unique<T>());
    T* item = idle_.back();
    idle_.pop_back();
    return *item;
  }

  void give_back(T& item) { idle_.push_back(&item); }

  /// Every object, lent or not, in the order in which they were made.
  [[nodiscard]] const std::vector<std::unique_ptr<T>>& all() const noexcept { return all_; }

 private:
  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> idle_;
};

}  // namespace tutti
