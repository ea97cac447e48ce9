#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace tutti::stores {

/// All that one store holds, counting 128 bytes of overhead for each entry.
inline constexpr std::size_t max_store_bytes = std::size_t{1} << 30;

/// Keys and values in memory, with the meaning that `StoreBackend` gives each change. One that is refused throws
/// and changes nothing.
class Table {
 public:
  [[nodiscard]] const std::map<std::string, std::string>& values() const noexcept { return values_; }
  [[nodiscard]] std::optional<std::string> get(const std::string& key) const;
  /// Whether the key has a value, or a queue with something in it.
  [[nodiscard]] bool contains(const std::string& key) const { return values_.contains(key) || queues_.contains(key); }

  void set(const std::string& key, std::string value);
  /// Returns whether it set the key.
  bool compare_set(const std::string& key, const std::string& expected, const std::string& desired);
  std::int64_t add(const std::string& key, std::int64_t amount);
  void append(const std::string& key, const std::string& value);
  bool erase(const std::string& key);

  // PyTorch's queues, whose keys are apart from those of values.
  void push(const std::string& key, std::string value);
  /// Removes and returns the front of a queue, which must not be empty.
  std::string pop(const std::string& key);
  [[nodiscard]] std::size_t queue_length(const std::string& key) const;

 private:
  [[nodiscard]] std::size_t bytes_after(std::size_t added, std::size_t removed) const;

  // Ordered, so that no choice of keys can make a search slow.
  std::map<std::string, std::string> values_;
  std::map<std::string, std::list<std::string>> queues_;
  std::size_t bytes_ = 0;
};

}  // namespace tutti::stores
