#include "store.hpp"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

namespace tutti::pytorch {
namespace {

std::vector<std::uint8_t> bytes_of(std::string_view text) { return {text.begin(), text.end()}; }

c10::intrusive_ptr<c10d::Store> without_prefixes(const c10::intrusive_ptr<c10d::Store>& store) {
  auto* prefixed = dynamic_cast<c10d::PrefixStore*>(store.get());
  return prefixed != nullptr ? prefixed->getUnderlyingNonPrefixStore() : store;
}

/// Its calls never wait for a key, and are bounded by the PyTorch store's own timeout.
class TorchStore final : public StoreBackend {
 public:
  explicit TorchStore(c10::intrusive_ptr<c10d::Store> store) noexcept : store_(std::move(store)) {}

  [[nodiscard]] std::string describe() const override { return "PyTorch's store"; }

  [[nodiscard]] std::string host() const override {
    const auto* client = dynamic_cast<const c10d::TCPStore*>(without_prefixes(store_).get());
    return client != nullptr ? client->getHost() : "";
  }

  /// PyTorch's `get` waits for the key. A comparison that cannot succeed reads it, and does not.
  std::optional<std::string> get(const std::string& key, const Deadline& /*limit*/) override {
    const std::string impossible("\0tutti: no such key", 19);
    std::string value = exchange(key, impossible, impossible);
    return value == impossible ? std::nullopt : std::optional(std::move(value));
  }

  void set(const std::string& key, const std::string& value, const Deadline& /*limit*/) override {
    store_->set(key, bytes_of(value));
  }

  std::string compare_set(const std::string& key, const std::string& expected, const std::string& desired,
                          const Deadline& /*limit*/) override {
    std::string value = exchange(key, expected, desired);
    return value == expected && value != desired ? "" : std::move(value);
  }

  bool delete_key(const std::string& key, const Deadline& /*limit*/) override { return store_->deleteKey(key); }

 private:
  /// PyTorch's `compareSet`, which gives `expected` for a missing key.
  std::string exchange(const std::string& key, const std::string& expected, const std::string& desired) {
    const std::vector<std::uint8_t> value = store_->compareSet(key, bytes_of(expected), bytes_of(desired));
    return {value.begin(), value.end()};
  }

  c10::intrusive_ptr<c10d::Store> store_;
};

/// A store does not tell its prefixes, so this looks where a key lands. PyTorch puts "default_pg" before a group's own
/// prefixes only in a store that it has made itself.
bool is_jobs_own(c10d::Store& store, c10d::Store& bare) {
  const std::string key = "tutti/probe";
  store.set(key, bytes_of("probe"));
  return bare.check({"default_pg/0//cpu//" + key});
}

}  // namespace

std::shared_ptr<StoreBackend> rendezvous_store(const c10::intrusive_ptr<c10d::Store>& store, bool is_default) {
  const c10::intrusive_ptr<c10d::Store> bare = without_prefixes(store);
  const bool is_tcp = dynamic_cast<const c10d::TCPStore*>(bare.get()) != nullptr;
  return std::make_shared<TorchStore>(is_tcp && is_default && is_jobs_own(*store, *bare) ? bare : store);
}

}  // namespace tutti::pytorch
