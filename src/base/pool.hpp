#pragma once

#include <memory>
#include <vector>

namespace tutti {

/// Lends out objects and takes them back as they are, so that the memory they hold is used again.
template <class T>
class Pool {
 public:
  T& take() {
    if (idle_.empty()) [[unlikely]] {
      return make();
    }
    T* item = idle_.back();
    idle_.pop_back();
    return *item;
  }

  void give_back(T& item) noexcept { idle_.push_back(&item); }

  [[nodiscard]] bool is_all_idle() const noexcept { return idle_.size() == all_.size(); }

  /// Every object, lent or not, in the order in which they were made. An `id` member is set to that index.
  [[nodiscard]] const std::vector<std::unique_ptr<T>>& all() const noexcept { return all_; }

 private:
  [[gnu::noinline]] T& make() {
    if (idle_.capacity() == all_.size()) idle_.reserve(2 * all_.size() + 1);  // For `give_back`.
    T& item = *all_.emplace_back(std::make_unique<T>());
    if constexpr (requires { item.id; }) item.id = static_cast<decltype(item.id)>(all_.size() - 1);
    return item;
  }

  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> idle_;
};

}  // namespace tutti
