#pragma once

#include <tutti/store_backend.hpp>

#include <mutex>

namespace tutti::test {

/// A stand-in for a user's database, with only the calls that every backend must have.
class MapBackend : public StoreBackend {
 public:
  [[nodiscard]] std::string describe() const override { return "a map"; }

  std::optional<std::string> get(const std::string& key, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    return values_.contains(key) ? std::optional(values_[key]) : std::nullopt;
  }

  void set(const std::string& key, const std::string& value, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
  }

  std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                          const Deadline& limit) override {
    const std::lock_guard lock(mutex_);
    if (get(key, limit).value_or("") == expected) values_[key] = desired;
    return get(key, limit).value_or("");
  }

  bool delete_key(const std::string& key, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    return values_.erase(key) > 0;
  }

 private:
  std::recursive_mutex mutex_;
  std::map<std::string, std::string> values_;
};

}  // namespace tutti::test
