#pragma once

#include <tutti/error.hpp>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// How long a blocking call may wait. It throws `errc::timeout` at the deadline, and `errc::aborted` if cancelled.
struct Deadline {
  std::chrono::steady_clock::time_point deadline;
  int cancel_fd;  ///< Becomes readable to say: give up. Poll it, but do not read it. -1 if that cannot happen.
};

/// Another name for `Deadline`.
using Patience = Deadline;

/// Where a `Store` keeps its keys. Derive from it to use a database of your own.
///
/// Its members may block, within their `Deadline`, and are called on Tutti's threads, possibly several at once. Each
/// change must be atomic, and visible to every process once the call returns. None waits for a key: Tutti asks again.
/// Report a failure by throwing `Error`.
class TUTTI_API StoreBackend {
 public:
  StoreBackend() = default;
  StoreBackend(const StoreBackend&) = delete;
  StoreBackend& operator=(const StoreBackend&) = delete;
  virtual ~StoreBackend() = default;

  /// Says where the store is, for messages.
  [[nodiscard]] virtual std::string describe() const = 0;

  /// The name or address of the store's server, if it has one. A host with several networks then offers its peers the
  /// address from which it reaches that. By default, empty.
  [[nodiscard]] virtual std::string host() const { return {}; }

  /// Nothing if the key is missing.
  virtual std::optional<std::string> get(const std::string& key, const Deadline& limit) = 0;
  /// Creates the key or replaces its value.
  virtual void set(const std::string& key, const std::string& value, const Deadline& limit) = 0;
  /// Sets the key if it holds `expected`, and returns what it then holds. A missing key counts as empty in both.
  virtual std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                                  const Deadline& limit) = 0;
  /// Returns whether the key was there.
  virtual bool delete_key(const std::string& key, const Deadline& limit) = 0;

  /// Adds to the decimal number in the key, or to 0, and returns the sum. By default `errc::unsupported`.
  virtual std::int64_t add(const std::string& key, std::int64_t amount, const Deadline& limit);
  /// Lengthens the value, or creates the key. By default `errc::unsupported`.
  virtual void append(const std::string& key, const std::string& value, const Deadline& limit);
  /// Whether every key is there. By default it calls `get` for each.
  virtual bool check(std::span<const std::string> keys, const Deadline& limit);
  /// Nothing unless every key is there. By default it calls `get` for each.
  virtual std::optional<std::vector<std::string>> multi_get(std::span<const std::string> keys, const Deadline& limit);
};

/// The rank that is looking for its job's store.
struct RendezvousRequest {
  std::string url;  ///< All of `init_method` or TUTTI_INIT.
  int rank;
  int world_size;
  Deadline patience;  ///< For opening the store.
};

/// The schemes that `init_method` and TUTTI_INIT may use besides env, file and tcp. Pass it in `InitOptions`.
class TUTTI_API RendezvousRegistry {
 public:
  /// Called once by each rank of a world of several, on a thread of Tutti's. It may block, and what it throws fails
  /// `init`. The store is let go before `init` finishes, and needs no `add` or `append`.
  using Open = std::function<std::shared_ptr<StoreBackend>(const RendezvousRequest&)>;

  /// `scheme` is what comes before "://": a lower-case letter, then those, digits or any of "+-.".
  /// Throws `errc::invalid_argument` if it is taken or malformed, or if `open` is empty.
  void add(std::string_view scheme, Open open);

  /// Null if no such scheme was added, in any case of letters.
  [[nodiscard]] const Open* find(std::string_view scheme) const;

 private:
  std::map<std::string, Open> schemes_;
};

}  // namespace tutti
