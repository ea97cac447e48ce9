#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <string>
#include <vector>

namespace tutti::control {

/// The news that a rank has heard or made, in that order. Each rank numbers its own from 1. Only recent news is kept.
class NewsLog {
 public:
  struct Item {
    int origin;
    std::uint64_t number;
    std::string body;
  };
  /// For each origin, the number of the latest news that some rank has.
  using Versions = std::vector<std::uint64_t>;

  explicit NewsLog(int size)
      : versions_(size),
        forgotten_versions_(size),
        least_bytes_((256 + versions_.size()) << 10),
        most_bytes_(least_bytes_ + (16 << 20)) {}

  [[nodiscard]] const Versions& versions() const noexcept { return versions_; }
  /// Places count every item that was ever added.
  [[nodiscard]] std::uint64_t first_place() const noexcept { return forgotten_; }
  [[nodiscard]] std::uint64_t end_place() const noexcept { return forgotten_ + items_.size(); }
  [[nodiscard]] const Item& at(std::uint64_t place) const noexcept { return items_[place - forgotten_]; }

  /// Whether the log still has every item that a rank with `known` lacks.
  [[nodiscard]] bool has_all_after(const Versions& known) const noexcept {
    return std::ranges::equal(forgotten_versions_, known, std::less_equal());
  }

  void add(Item item) {
    const Item& added = items_.emplace_back(std::move(item));
    versions_[added.origin] = added.number;
    bytes_ += bytes_of(added);
  }

  /// Forgets items before `needed`, but for some that a new neighbour may lack. If too much is left, as when a
  /// neighbour is frozen, it forgets later ones too.
  void trim(std::uint64_t needed) noexcept {
    while (bytes_ > (forgotten_ < needed ? least_bytes_ : most_bytes_)) {
      bytes_ -= bytes_of(items_.front());
      forgotten_versions_[items_.front().origin] = items_.front().number;
      items_.pop_front();
      ++forgotten_;
    }
  }

 private:
  static std::size_t bytes_of(const Item& item) noexcept { return sizeof item + item.body.size(); }

  Versions versions_;
  Versions forgotten_versions_;
  std::size_t least_bytes_;
  std::size_t most_bytes_;
  std::deque<Item> items_;
  std::uint64_t forgotten_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace tutti::control
