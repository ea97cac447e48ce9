#pragma once

#include <memory>
#include <vector>

namespace tutti {

/// Lends out objects and takes them back as they are, so that the memory they hold is used again.
template <class T>
class Pool {
 public:
  T& take() {
    if (idle_count_ == 0) [[unlikely]] {
      return make();
    }
    return *idle_[--idle_count_];
  }

  void give_back(T& item) noexcept { idle_[idle_count_++] = &item; }

  /// Every object, lent or not, in the order in which they were made. An `id` member is set to that index.
  [[nodiscard]] const std::vector<std::unique_ptr<T>>& all() const noexcept { return all_; }

 private:
  [[gnu::noinline]] T& make() {
    idle_.resize(all_.size() + 1);  // For `give_back`.
    T& item = *all_.emplace_back(std::make_unique<T>());
    if constexpr (requires { item.id; }) item.id = static_cast<decltype(item.id)>(all_.size() - 1);
    return item;
  }

  std::vector<std::unique_ptr<T>> all_;
  std::vector<T*> idle_;
  std::size_t idle_count_ = 0;
};

}  // namespace tutti
