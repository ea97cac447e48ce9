// The calls of a `Store`: each checks its arguments, and hands the worker a request.
#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "base/text.hpp"
#include "store/core.hpp"

namespace tutti {

using detail::StoreCore;
using stores::Attempt;

namespace {

using Keys = std::vector<std::string>;

std::string quoted_key(std::string_view key) {
  constexpr std::size_t longest = 80;
  return fmt::format("'{}{}'", key.substr(0, longest), key.size() > longest ? "..." : "");
}

std::string full_key(const StoreCore& core, std::string_view key) {
  constexpr std::size_t limit = stores::max_key_bytes - 1;  // It travels behind a slash.
  std::string full = std::string(core.prefix).append(key);
  if (full.size() > limit) reject("the key {} has {} bytes, but the limit is {}", quoted_key(full), full.size(), limit);
  return full;
}

Keys full_keys(const StoreCore& core, Keys keys) {
  std::size_t bytes = keys.size();
  for (std::string& key : keys) {
    key = full_key(core, key);
    bytes += key.size();
  }
  if (keys.size() > stores::max_list_keys || bytes > stores::max_message_bytes) {
    reject("{} keys of {} bytes pass the limit of {} keys and {} bytes", keys.size(), bytes, stores::max_list_keys,
           stores::max_message_bytes);
  }
  return keys;
}

std::string checked_value(std::string_view value) {
  if (value.size() <= stores::max_value_bytes) return std::string(value);
  reject("the value has {} bytes, but the limit is {}", value.size(), stores::max_value_bytes);
}

std::string name_request(const StoreCore& core, std::string_view verb, std::span<const std::string> keys) {
  const std::string object = keys.size() == 1 ? quoted_key(keys[0]) : fmt::format("{} keys", keys.size());
  return fmt::format("{}({}) in the store at {}", verb, object, core.backend->describe());
}

/// A call that waits for no key. `act` gets the backend, the full key and the limit.
template <class Act>
auto change_key(const Store& store, std::string_view verb, std::string_view key, Act act) {
  using Result = std::invoke_result_t<Act, StoreBackend&, const std::string&, const Deadline&>;
  const StoreCore& core = StoreCore::of(store);
  const auto keys = std::make_shared<const Keys>(1, full_key(core, key));
  stores::StoreRequest request{
      .name = name_request(core, verb, *keys), .timeout = core.timeout, .keys = keys, .attempt = nullptr};
  const auto result = std::make_shared<detail::Slot<Result>>();
  request.attempt = [backend = core.backend, keys, action = std::move(act), result](Attempt& attempt) {
    result->value = action(*backend, keys->front(), attempt.limit);
    return true;
  };
  return Async<Result>({core.start(std::move(request)), result});
}

std::string name_missing(StoreBackend& backend, const Keys& keys, const Deadline& limit) {
  constexpr std::size_t most = 8;
  Keys missing;
  for (const std::string& key : keys) {
    if (backend.check({&key, 1}, limit)) continue;
    missing.push_back(missing.size() < most ? quoted_key(key) : "and more");
    if (missing.size() > most) break;
  }
  return missing.empty() ? "it came too late" : "nobody set " + joined(missing);
}

/// Repeats `look`, which gets the backend, the full keys and the attempt, until it finds that they are all there.
template <class Look>
detail::Handle await_keys(const Store& store, std::string_view verb, Keys given, Look look) {
  const StoreCore& core = StoreCore::of(store);
  const auto keys = std::make_shared<const Keys>(full_keys(core, std::move(given)));
  const auto look_or_watch = [core, keys, look](Attempt& attempt) {
    if (look(*core.backend, *keys, attempt)) return true;
    if (stores::TcpClient* client = core.client()) attempt.signal = client->start_wait(*keys, attempt.limit);
    return false;
  };
  return core.start(
      {.name = name_request(core, verb, *keys),
       .timeout = core.timeout,
       .keys = keys,
       .is_read_only = true,
       .attempt = look_or_watch,
       .stall_cause = [core, keys](const Deadline& limit) { return name_missing(*core.backend, *keys, limit); }});
}

detail::Future<Keys> await_values(const Store& store, std::string_view verb, Keys keys) {
  const auto result = std::make_shared<detail::Slot<Keys>>();
  const auto look = [result](StoreBackend& backend, const Keys& full, const Attempt& attempt) {
    std::optional<Keys> values = backend.multi_get(full, attempt.limit);
    if (values && values->size() != full.size()) reject("it gave {} values for {} keys", values->size(), full.size());
    if (values) result->value = std::move(*values);
    return values.has_value();
  };
  return {await_keys(store, verb, std::move(keys), look), result};
}

std::int64_t count_in(StoreBackend& backend, const std::string& key, const Deadline& limit) {
  return parse_integer<std::int64_t>(backend.get(key, limit).value_or("")).value_or(0);
}

}  // namespace

Work Store::set(std::string_view key, std::string_view value) const {
  return reporting_shortage([&] {
    auto act = [text = checked_value(value)](StoreBackend& backend, const std::string& full, const Deadline& limit) {
      backend.set(full, text, limit);
      return true;
    };
    return change_key(*this, "set", key, std::move(act)).work();
  });
}

Work Store::append(std::string_view key, std::string_view value) const {
  return reporting_shortage([&] {
    auto act = [text = checked_value(value)](StoreBackend& backend, const std::string& full, const Deadline& limit) {
      backend.append(full, text, limit);
      return true;
    };
    return change_key(*this, "append", key, std::move(act)).work();
  });
}

Async<std::int64_t> Store::add(std::string_view key, std::int64_t amount) const {
  return reporting_shortage([&] {
    return change_key(*this, "add", key,
                      [amount](StoreBackend& backend, const std::string& full, const Deadline& limit) {
                        return backend.add(full, amount, limit);
                      });
  });
}

Async<std::string> Store::compare_set(std::string_view key, std::string_view expected, std::string_view desired) const {
  return reporting_shortage([&] {
    auto act = [from = checked_value(expected), to = checked_value(desired)](
                   StoreBackend& backend, const std::string& full, const Deadline& limit) {
      return backend.compare_set(full, from, to, limit);
    };
    return change_key(*this, "compare_set", key, std::move(act));
  });
}

Async<bool> Store::delete_key(std::string_view key) const {
  return reporting_shortage(
      [&] { return change_key(*this, "delete_key", key, std::mem_fn(&StoreBackend::delete_key)); });
}

Work Store::barrier(std::string_view key, std::int64_t size) const {
  return reporting_shortage([&] {
    const StoreCore& core = StoreCore::of(*this);
    if (size < 1) reject("barrier: size={} must be at least 1", size);
    const std::string full = full_key(core, key);
    auto arrive = [core, full, size, has_arrived = false](Attempt& attempt) mutable {
      if (std::exchange(has_arrived, true)) {
        return attempt.was_signalled || count_in(*core.backend, full, attempt.limit) >= size;
      }
      stores::TcpClient* client = core.client();
      if (client == nullptr || !client->has_barrier(attempt.limit)) {
        return core.backend->add(full, 1, attempt.limit) >= size;
      }
      client->add(full, 0, attempt.limit);  // A server would refuse a key that is no number without saying why.
      attempt.signal = client->start_barrier(full, size, attempt.limit);
      return false;
    };
    const auto count = [core, full, size](const Deadline& limit) {
      return fmt::format("{} of {} came", count_in(*core.backend, full, limit), size);
    };
    return Work({core.start({.name = name_request(core, "barrier", {&full, 1}),
                             .timeout = core.timeout,
                             .keys = std::make_shared<const Keys>(1, full),
                             .attempt = std::move(arrive),
                             .stall_cause = count})});
  });
}

Async<std::string> Store::get(std::string_view key) const {
  return reporting_shortage([&] {
    const auto only = [](Keys values) { return std::move(values.front()); };
    return Async<std::string>(await_values(*this, "get", Keys{std::string(key)}).convert(only));
  });
}

Async<Keys> Store::multi_get(Keys keys) const {
  return reporting_shortage([&] { return Async<Keys>(await_values(*this, "multi_get", std::move(keys))); });
}

Work Store::wait(Keys keys) const {
  return reporting_shortage([&] {
    const auto look = [](StoreBackend& backend, const Keys& full, const Attempt& attempt) {
      try {
        // Even after a signal, since PyTorch's server also sends one for a `compare_set` that created nothing.
        return backend.check(full, attempt.limit);
      } catch (const Error& error) {
        if (attempt.was_signalled && error.code() == errc::peer_lost) return true;  // Its owner set the key and left.
        throw;
      }
    };
    return Work({await_keys(*this, "wait", std::move(keys), look)});
  });
}

Async<bool> Store::check(Keys keys) const {
  return reporting_shortage([&] {
    const auto result = std::make_shared<detail::Slot<bool>>();
    const auto look = [result](StoreBackend& backend, const Keys& full, const Attempt& attempt) {
      result->value = backend.check(full, attempt.limit);
      return true;
    };
    return Async<bool>({await_keys(*this, "check", std::move(keys), look), result});
  });
}

}  // namespace tutti
