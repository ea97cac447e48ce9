#pragma once

#include <cstdint>
#include <new>
#include <unordered_map>

namespace tutti::runtime {

inline constexpr std::int64_t unnumbered = -1;

/// Numbers a group's collectives within each key, from 0, so that ranks can ask each other about one and the same call.
class CallNumbers {
 public:
  /// A program may use a new key for every call, so only this many are counted besides key 0.
  static constexpr std::size_t max_keys = 1024;

  /// The number of a call that starts, or `unnumbered` if its key is not counted.
  std::int64_t take(std::uint64_t key) noexcept { return key == 0 ? made_with_key_0_++ : take_with(key); }

  /// How many have been taken, or `unnumbered` if that is not known.
  [[nodiscard]] std::int64_t made(std::uint64_t key) const noexcept {
    if (key == 0) return made_with_key_0_;
    const auto found = made_.find(key);
    if (found != made_.end()) return found->second;
    return is_full_ ? unnumbered : 0;
  }

 private:
  std::int64_t take_with(std::uint64_t key) noexcept {
    if (const auto found = made_.find(key); found != made_.end()) return found->second++;
    if (is_full_) return unnumbered;
    try {
      made_.emplace(key, 1);
    } catch (const std::bad_alloc&) {
      is_full_ = true;
      return unnumbered;
    }
    is_full_ = made_.size() == max_keys;
    return 0;
  }

  std::int64_t made_with_key_0_ = 0;
  std::unordered_map<std::uint64_t, std::int64_t> made_;
  bool is_full_ = false;  // A key that has been passed over must never be counted later.
};

}  // namespace tutti::runtime
