#pragma once

#include <tutti/store_backend.hpp>

#include <mutex>

#include "store/backends/table.hpp"

namespace tutti::stores {

/// A store for the threads of one process.
class MemoryStore final : public StoreBackend {
 public:
  [[nodiscard]] std::string describe() const override { return "this process's memory"; }

  std::optional<std::string> get(const std::string& key, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    return table_.get(key);
  }

  void set(const std::string& key, const std::string& value, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    table_.set(key, value);
  }

  std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                          const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    table_.compare_set(key, expected, desired);
    return table_.get(key).value_or("");
  }

  bool delete_key(const std::string& key, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    return table_.erase(key);
  }

  std::int64_t add(const std::string& key, std::int64_t amount, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    return table_.add(key, amount);
  }

  void append(const std::string& key, const std::string& value, const Deadline& /*limit*/) override {
    const std::lock_guard lock(mutex_);
    table_.append(key, value);
  }

 private:
  std::mutex mutex_;
  Table table_;
};

}  // namespace tutti::stores
