#include "store/backends/server_core.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/shortage.hpp"
#include "base/text.hpp"

namespace tutti::stores {
namespace {

template <class Number>
void put_number(std::string& output, Number number) {
  output += ByteWriter().value(number).bytes();
}

void put_text(std::string& output, std::string_view text) {
  if (output.size() + text.size() > max_message_bytes + ServerCore::backlog_bytes + 8 * max_list_keys) {
    raise(errc::exhausted, "a reply passes the store's limit of {} bytes", max_message_bytes);
  }
  put_number<std::uint64_t>(output, text.size());
  output += text;
}

}  // namespace

void ServerCore::receive(Client& client, std::string_view& input) {
  while (!input.empty() && client.output.size() < backlog_bytes) {
    if (!client.is_validated_ && client.parser_.is_between_requests() && Op(input.front()) != Op::validate) {
      reject("a client must start with the store's magic number");
    }
    if (std::optional<Request> request = client.parser_.feed(input)) serve(client, *request);
  }
}

void ServerCore::serve(Client& client, Request& request) {
  std::vector<std::string>& texts = request.fields.texts;
  const std::int64_t number = request.fields.number;
  std::string& output = client.output;
  switch (request.op) {
    case Op::validate:
      if (number != validation_magic) reject("a client sent the wrong magic number");
      client.is_validated_ = true;
      return;
    case Op::ping: return put_number(output, static_cast<std::uint32_t>(number));
    case Op::set:
    case Op::multi_set:
      for (std::size_t at = 0; at < texts.size(); at += 2) set(texts[at], std::move(texts[at + 1]));
      return;
    case Op::compare_set:
      if (table_.compare_set(texts[0], texts[1], texts[2])) wake(texts[0]);
      return put_text(output, table_.get(texts[0]).value_or(texts[1]));  // For a missing key, as PyTorch does.
    case Op::get:
    case Op::multi_get:
      for (const std::string& key : texts) put_text(output, table_.get(key).value_or(""));
      return;
    case Op::add: {
      const std::int64_t sum = table_.add(texts[0], number);
      wake(texts[0]);
      return put_number(output, sum);
    }
    case Op::append: table_.append(texts[0], texts[1]); return wake(texts[0]);
    case Op::delete_key: return put_number<std::int64_t>(output, table_.erase(texts[0]) ? 1 : 0);
    case Op::check: {
      const bool has_all = std::ranges::all_of(texts, [this](const std::string& key) { return table_.contains(key); });
      return put_number(output, has_all ? all_present : not_present);
    }
    case Op::wait: return wait(client, texts);
    case Op::barrier: return arrive(client, texts[0], number);
    case Op::cancel_wait: forget(client); return put_number(output, not_present);
    case Op::count_keys: return put_number<std::uint64_t>(output, table_.values().size());
    case Op::list_keys:
      put_number<std::uint64_t>(output, table_.values().size());
      for (const auto& [key, value] : table_.values()) put_text(output, key);
      return;
    case Op::queue_push: table_.push(texts[0], std::move(texts[1])); return wake(texts[0]);
    case Op::queue_length: return put_number<std::uint64_t>(output, table_.queue_length(texts[0]));
    case Op::queue_pop:
      put_number<std::uint64_t>(output, table_.queue_length(texts[0]));
      if (table_.queue_length(texts[0]) > 0) put_text(output, table_.pop(texts[0]));
      return;
  }
}

void ServerCore::set(const std::string& key, std::string value) {
  table_.set(key, std::move(value));
  wake(key);
}

void ServerCore::wait(Client& client, const std::vector<std::string>& keys) {
  if (!client.awaited_.empty()) reject("a client may have only one wait at a time");
  client.barrier_size_.reset();
  for (const std::string& key : keys) {
    if (table_.contains(key)) continue;
    client.awaited_.insert(key);
    waiters_[key].insert(&client);
  }
  if (client.awaited_.empty()) client.output += all_present;
}

void ServerCore::arrive(Client& client, const std::string& key, std::int64_t size) {
  if (!client.awaited_.empty()) reject("a client may have only one wait at a time");
  client.barrier_size_ = size;
  client.awaited_.insert(key);
  waiters_[key].insert(&client);
  table_.add(key, 1);
  wake(key);
}

// The key has changed by now, so to fail here would leave its waiters asleep.
void ServerCore::wake(const std::string& key) noexcept {
  const auto found = waiters_.find(key);
  if (found == waiters_.end()) return;
  const auto held = table_.values().find(key);
  const auto count = held == table_.values().end() ? std::nullopt : parse_integer<std::int64_t>(held->second);
  std::erase_if(found->second, [&](Client* client) {
    if (client->barrier_size_ && (!count || *count < *client->barrier_size_)) return false;
    client->awaited_.erase(key);
    if (client->awaited_.empty()) {
      retry_while_out_of_memory([&] { client->output += all_present; });
      retry_while_out_of_memory([&] { woken_.push_back(client->id_); });
    }
    return true;
  });
  if (found->second.empty()) waiters_.erase(found);
}

void ServerCore::forget(Client& client) {
  for (const std::string& key : std::exchange(client.awaited_, {})) {
    const auto found = waiters_.find(key);
    if (found == waiters_.end()) continue;
    found->second.erase(&client);
    if (found->second.empty()) waiters_.erase(found);
  }
}

std::vector<int> ServerCore::take_woken() noexcept { return std::exchange(woken_, {}); }

}  // namespace tutti::stores
