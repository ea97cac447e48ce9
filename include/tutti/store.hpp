#pragma once

#include <tutti/async.hpp>
#include <tutti/loop_ref.hpp>
#include <tutti/options.hpp>
#include <tutti/store_backend.hpp>

namespace tutti {

namespace detail {
struct StoreCore;
}

/// For making a `Store`, or reaching one.
struct StoreOptions {
  Timeout timeout{};  ///< For connecting and for every call. The default is 10 minutes.
  /// For `Store::connect`: count as one of the `world_size` workers that a PyTorch server waits for.
  bool is_worker = false;
};
static_assert(detail::are_trivially_destructible<StoreOptions>);

/// A copyable handle to keys and values that processes share. Both are any bytes: a key has up to 8,191 with its
/// prefixes, and a value up to 8 MiB. It needs no group, and may be used from any thread.
///
/// Every call starts at once and copies its arguments. The calls of a store and of its copies are carried out in
/// order, but one that waits for a key steps aside. A bad argument throws from the call. No failure affects a later
/// call, and a change that fails with `timeout` or `peer_lost` may or may not have been made.
///
/// Handlers run on the executor that it was made with. Destroying that context aborts what is pending.
/// With `no_loop`, they run one at a time, on a thread of the store's own.
class TUTTI_API Store {
 public:
  /// No store. Every call on it throws.
  Store() noexcept = default;
  /// A store in a database of your own.
  Store(LoopRef loop, std::shared_ptr<StoreBackend> backend, const StoreOptions& options = {});

  /// A new store, which only the copies of this handle share.
  static Store in_memory(LoopRef loop, const StoreOptions& options = {});
  /// The store in a file, which exists while it has keys. A file that holds something else fails every call.
  static Store in_file(LoopRef loop, std::string_view path, const StoreOptions& options = {});
  /// A new store, served in PyTorch's `TCPStore` protocol until its last handle has gone and its calls have ended.
  /// Anyone who can reach the port may read and change it. `host` is a name or an address of this host, or "::" or
  /// "0.0.0.0" for all. Port 0 takes a free one.
  [[nodiscard]] static Async<Store> serve(LoopRef loop, std::string_view host, int port,
                                          const StoreOptions& options = {});
  /// The store that `serve` or PyTorch serves there. It waits for the server to appear.
  [[nodiscard]] static Async<Store> connect(LoopRef loop, std::string_view host, int port,
                                            const StoreOptions& options = {});

  /// The same store, with `prefix` and a slash before each key, as PyTorch's `PrefixStore` has.
  [[nodiscard]] Store with_prefix(std::string_view prefix) const;
  /// The same store, with another limit for each call.
  [[nodiscard]] Store with_timeout(Timeout timeout) const;

  /// False for no store.
  explicit operator bool() const noexcept { return core_ != nullptr; }
  /// The server's port, or 0 if this is not a TCP store.
  [[nodiscard]] int port() const;

  // A change is atomic, is visible to all once it has finished, and is made even if its handle is dropped.
  // NOLINTBEGIN(modernize-use-nodiscard)

  /// Creates the key or replaces its value.
  Work set(std::string_view key, std::string_view value) const;
  /// Lengthens the value, or creates the key.
  Work append(std::string_view key, std::string_view value) const;
  /// Adds to the decimal number in the key, or to 0, and gives the sum. Other text is `errc::invalid_argument`.
  Async<std::int64_t> add(std::string_view key, std::int64_t amount) const;
  /// Sets the key if it holds `expected`, and gives what it then holds. A missing key counts as empty in both.
  Async<std::string> compare_set(std::string_view key, std::string_view expected, std::string_view desired) const;
  /// Gives whether the key was there.
  Async<bool> delete_key(std::string_view key) const;
  /// Adds 1 to the key, and waits until it has reached `size`. Each barrier needs a key of its own.
  Work barrier(std::string_view key, std::int64_t size) const;

  // NOLINTEND(modernize-use-nodiscard)

  // These only read. Dropping the last handle of one withdraws it.

  /// Waits for the key, and gives its value.
  [[nodiscard]] Async<std::string> get(std::string_view key) const;
  /// Waits for all the keys, and gives their values in the same order.
  [[nodiscard]] Async<std::vector<std::string>> multi_get(std::vector<std::string> keys) const;
  /// Waits until all the keys are there.
  [[nodiscard]] Work wait(std::vector<std::string> keys) const;
  /// Gives whether they all are, without waiting for them.
  [[nodiscard]] Async<bool> check(std::vector<std::string> keys) const;

  /// `wait` and `check` for one key. As templates, they cannot take `{"a", "b"}` for the two ends of a string.
  template <std::convertible_to<std::string_view> Key>
  [[nodiscard]] Work wait(const Key& key) const {
    return wait(std::vector{std::string(key)});
  }
  template <std::convertible_to<std::string_view> Key>
  [[nodiscard]] Async<bool> check(const Key& key) const {
    return check(std::vector{std::string(key)});
  }

 private:
  friend struct detail::StoreCore;

  std::shared_ptr<const detail::StoreCore> core_;
};

}  // namespace tutti
