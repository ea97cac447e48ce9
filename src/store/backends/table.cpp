#include "store/backends/table.hpp"

#include "base/raise.hpp"
#include "base/text.hpp"
#include "store/backends/protocol.hpp"

namespace tutti::stores {
namespace {

std::size_t cost_of(const std::string& key, const std::string& value) noexcept {
  return 128 + key.size() + value.size();
}

}  // namespace

std::size_t Table::bytes_after(std::size_t added, std::size_t removed) const {
  const std::size_t bytes = bytes_ - removed + added;
  if (bytes > max_store_bytes) raise(errc::exhausted, "the store is full: it holds {} bytes", max_store_bytes);
  return bytes;
}

std::optional<std::string> Table::get(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

void Table::set(const std::string& key, std::string value) {
  const auto found = values_.find(key);
  const std::size_t bytes = bytes_after(cost_of(key, value), found == values_.end() ? 0 : cost_of(key, found->second));
  values_[key].swap(value);  // An assignment could keep the room of a longer value.
  bytes_ = bytes;
}

bool Table::compare_set(const std::string& key, const std::string& expected, const std::string& desired) {
  if (get(key).value_or("") != expected) return false;
  set(key, desired);
  return true;
}

std::int64_t Table::add(const std::string& key, std::int64_t amount) {
  const std::optional<std::int64_t> count = parse_integer<std::int64_t>(get(key).value_or("0"));
  if (!count) reject("the key holds something other than a whole number");
  std::int64_t sum = 0;
  if (__builtin_add_overflow(*count, amount, &sum)) reject("{} + {} does not fit in 64 bits", *count, amount);
  set(key, std::to_string(sum));
  return sum;
}

void Table::append(const std::string& key, const std::string& value) {
  const auto found = values_.find(key);
  if (found == values_.end()) return set(key, value);
  if (const std::size_t length = found->second.size() + value.size(); length > max_value_bytes) {
    raise(errc::exhausted, "a value of {} bytes passes the store's limit of {}", length, max_value_bytes);
  }
  const std::size_t bytes = bytes_after(value.size(), 0);
  found->second += value;
  bytes_ = bytes;
}

bool Table::erase(const std::string& key) {
  const auto found = values_.find(key);
  if (found == values_.end()) return false;
  bytes_ -= cost_of(key, found->second);
  values_.erase(found);
  return true;
}

void Table::push(const std::string& key, std::string value) {
  const std::size_t bytes = bytes_after(cost_of(key, value), 0);
  std::list<std::string> last;  // Made first, so that a failure leaves no empty queue.
  last.push_back(std::move(value));
  std::list<std::string>& queue = queues_[key];
  queue.splice(queue.end(), last);
  bytes_ = bytes;
}

std::string Table::pop(const std::string& key) {
  std::list<std::string>& queue = queues_.at(key);
  std::string value = std::move(queue.front());
  queue.pop_front();
  if (queue.empty()) queues_.erase(key);
  bytes_ -= cost_of(key, value);
  return value;
}

std::size_t Table::queue_length(const std::string& key) const {
  const auto found = queues_.find(key);
  return found == queues_.end() ? 0 : found->second.size();
}

}  // namespace tutti::stores
