#include "store/backends/tcp_client.hpp"

#include <algorithm>

#include "base/raise.hpp"
#include "store/backends/table.hpp"

namespace tutti::stores {

using net::Address;

namespace {

/// How long a look-up stays good. Ranks that wait for a server try often, and must not resolve its name each time.
constexpr Duration lookup_lifetime = std::chrono::milliseconds(500);

/// How long a server has to answer a question about its version, which it may ignore.
constexpr Duration probe_limit = std::chrono::seconds(1);

constexpr Shape one_byte{.number_bytes = 1};
constexpr Shape one_value{.values = 1};
constexpr Shape one_number{.number_bytes = 8};

std::string on_wire(const std::string& key) { return "/" + key; }

Request request_for(Op op, std::span<const std::string> keys) {
  Request request{.op = op};
  for (const std::string& key : keys) request.fields.texts.push_back(on_wire(key));
  return request;
}

/// A table in which a change to `key` meets what it met on the server.
Table table_with(const std::string& key, std::optional<std::string> value) {
  Table table;
  if (value) table.set(key, std::move(*value));
  return table;
}

void require_free_descriptors(std::size_t count) { const std::vector<Doorbell> briefly_held(count); }

/// Whether the server speaks as PyTorch's did before 2.2, with no VALIDATE and so with other opcodes.
bool predates_validation(const Address& address, Deadline limit) {
  constexpr char count_keys = 6;
  limit.deadline = std::min(limit.deadline, Clock::now() + probe_limit);
  try {
    TcpConnection connection(address, limit);
    connection.send({&count_keys, 1}, limit);
    return std::in_range<std::uint32_t>(connection.receive(one_number, limit).number);
  } catch (const Error&) {
    return false;
  }
}

TcpConnection validated_connection(const Address& address, const Deadline& limit) {
  TcpConnection connection(address, limit);
  try {
    connection.deliver(encode({.op = Op::validate, .fields = {.number = validation_magic}}), limit);
  } catch (const Error& error) {
    if (error.code() != errc::peer_lost || !predates_validation(address, limit)) throw;
    raise(errc::unsupported, "the store at {} is that of PyTorch 2.1 or older, but Tutti needs 2.2 or later",
          address.text());
  }
  return connection;
}

}  // namespace

std::vector<Address> TcpClient::candidates(const Deadline& limit) {
  std::unique_lock lock(mutex_);
  if (Clock::now() > located_at_ + lookup_lifetime) {
    lock.unlock();
    std::vector<Address> found;
    std::string why_none;
    try {
      found = locate_(limit);
    } catch (const Error& error) {
      if (error.code() != errc::invalid_argument) throw;  // Other errors say nothing about the name.
      why_none = error.message();
    }
    lock.lock();
    addresses_ = std::move(found);
    why_no_address_ = std::move(why_none);
    located_at_ = Clock::now();
  }
  if (addresses_.empty()) throw Error(errc::peer_lost, why_no_address_);
  // The address that last answered goes first, so that a dead one does not delay every connection.
  const auto known = std::ranges::find(addresses_, answered_.text(), &Address::text);
  if (known != addresses_.end()) std::iter_swap(addresses_.begin(), known);
  return addresses_;
}

std::optional<TcpConnection> TcpClient::take_idle() {
  const std::lock_guard lock(mutex_);
  if (const pid_t process = ::getpid(); std::exchange(idle_process_, process) != process) idle_.clear();
  if (idle_.empty()) return std::nullopt;
  TcpConnection connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

TcpConnection TcpClient::take_connection(const Deadline& limit) {
  if (std::optional<TcpConnection> idle = take_idle()) return std::move(*idle);
  // A server with no descriptor for its end would leave the call to wait out its deadline.
  if (owns_server()) require_free_descriptors(2);
  std::string causes;
  for (const Address& address : candidates(limit)) {
    try {
      TcpConnection connection = validated_connection(address, limit);
      const std::lock_guard lock(mutex_);
      answered_ = address;
      return connection;
    } catch (const Error& error) {
      if (error.code() != errc::peer_lost) throw;
      causes += (causes.empty() ? "" : "; ") + error.message();
    }
  }
  throw Error(errc::peer_lost, causes);
}

void TcpClient::keep(TcpConnection connection) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(connection));
}

Address TcpClient::server() const {
  const std::lock_guard lock(mutex_);
  return answered_ || addresses_.empty() ? answered_ : addresses_.front();
}

Fields TcpClient::round_trip(const Request& request, const Shape& reply, const Deadline& limit) {
  TcpConnection connection = take_connection(limit);
  connection.send(encode(request), limit);
  Fields fields = connection.receive(reply, limit);
  keep(std::move(connection));
  return fields;
}

void TcpClient::send_request(const Request& request, const Deadline& limit) {
  TcpConnection connection = take_connection(limit);
  connection.deliver(encode(request), limit);
  keep(std::move(connection));
}

Descriptor TcpClient::start(const Request& request, const Deadline& limit) {
  TcpConnection connection = take_connection(limit);
  connection.send(encode(request), limit);
  return connection.release();
}

bool TcpClient::check(std::span<const std::string> keys, const Deadline& limit) {
  return round_trip(request_for(Op::check, keys), one_byte, limit).number == all_present;
}

std::optional<std::vector<std::string>> TcpClient::multi_get(std::span<const std::string> keys, const Deadline& limit) {
  if (!check(keys, limit)) return std::nullopt;
  std::vector<std::string> values;
  try {
    values = round_trip(request_for(Op::multi_get, keys), {.values = keys.size()}, limit).texts;
  } catch (const Error& error) {
    if (error.code() != errc::peer_lost) throw;
    // PyTorch's server without libuv hangs up at a key that has been deleted meanwhile, and ours at too long a reply.
    if (!check(keys, limit)) return std::nullopt;
    if (keys.size() < 2) throw;
    raise(errc::exhausted, "the values pass the store's limit of {} bytes for one reply", max_message_bytes);
  }
  // A key that has been deleted meanwhile reads as empty.
  if (std::ranges::any_of(values, &std::string::empty) && !check(keys, limit)) return std::nullopt;
  return values;
}

std::optional<std::string> TcpClient::get(const std::string& key, const Deadline& limit) {
  std::optional<std::vector<std::string>> values = multi_get({&key, 1}, limit);
  return values ? std::optional(std::move(values->front())) : std::nullopt;
}

void TcpClient::set(const std::string& key, const std::string& value, const Deadline& limit) {
  send_request({.op = Op::set, .fields = {.texts = {on_wire(key), value}}}, limit);
}

std::string TcpClient::compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                                   const Deadline& limit) {
  // The server answers `expected` for a missing key, which is ambiguous only where nothing would change.
  if (expected == desired && !expected.empty()) return get(key, limit).value_or("");
  Fields reply =
      round_trip({.op = Op::compare_set, .fields = {.texts = {on_wire(key), expected, desired}}}, one_value, limit);
  return reply.texts[0] == expected ? "" : std::move(reply.texts[0]);
}

bool TcpClient::delete_key(const std::string& key, const Deadline& limit) {
  return round_trip(request_for(Op::delete_key, {&key, 1}), one_number, limit).number != 0;
}

// A server refuses an `add` or `append` by hanging up. Repeating the change here tells that from its death, and why.

std::int64_t TcpClient::add(const std::string& key, std::int64_t amount, const Deadline& limit) {
  try {
    return round_trip({.op = Op::add, .fields = {.texts = {on_wire(key)}, .number = amount}}, one_number, limit).number;
  } catch (const Error& error) {
    if (error.code() == errc::peer_lost) table_with(key, get(key, limit)).add(key, amount);
    throw;
  }
}

void TcpClient::append(const std::string& key, const std::string& value, const Deadline& limit) {
  try {
    send_request({.op = Op::append, .fields = {.texts = {on_wire(key), value}}}, limit);
  } catch (const Error& error) {
    if (error.code() == errc::peer_lost) table_with(key, get(key, limit)).append(key, value);
    throw;
  }
}

void TcpClient::announce(const Deadline& limit) {
  round_trip({.op = Op::add, .fields = {.texts = {"init/"}, .number = 1}}, one_number, limit);
}

// A server hangs up at an opcode that it lacks. The real barrier cannot be the test, since after a hang-up nobody knows
// whether it was counted.
bool TcpClient::has_barrier(const Deadline& limit) {
  if (owns_server()) return true;
  if (const std::lock_guard lock(mutex_); has_barrier_) return *has_barrier_;
  const std::string key = "tutti/barrier-probe";
  reach(limit);
  bool has_answered = true;
  try {
    round_trip({.op = Op::barrier, .fields = {.texts = {on_wire(key)}, .number = 1}}, one_byte, limit);
  } catch (const Error& error) {
    if (error.code() != errc::peer_lost) throw;
    has_answered = false;
  }
  delete_key(key, limit);  // It throws if the server has gone.
  const std::lock_guard lock(mutex_);
  return has_barrier_.emplace(has_answered);
}

Descriptor TcpClient::start_wait(std::span<const std::string> keys, const Deadline& limit) {
  return start(request_for(Op::wait, keys), limit);
}

Descriptor TcpClient::start_barrier(const std::string& key, std::int64_t size, const Deadline& limit) {
  return start({.op = Op::barrier, .fields = {.texts = {on_wire(key)}, .number = size}}, limit);
}

Address server_of(const StoreBackend& store) {
  const auto* client = dynamic_cast<const TcpClient*>(&store);
  return client != nullptr ? client->server() : Address();
}

}  // namespace tutti::stores
