#include "transport/core_cache.hpp"

#include <algorithm>
#include <bit>

#include "base/text.hpp"
#include "bootstrap/system_file.hpp"

namespace tutti::transport {
namespace {

constexpr std::size_t least_core_cache_bytes = 256 << 10;

/// The kernel's account of one cache. Whatever it leaves out reads as nothing.
class CacheEntry {
 public:
  CacheEntry(int cpu, int index) : folder_(fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}/", cpu, index)) {}

  [[nodiscard]] int level() const { return parse_integer<int>(word("level")).value_or(0); }
  [[nodiscard]] bool holds_data() const { return word("type") != "Instruction"; }

  [[nodiscard]] std::size_t bytes() const {
    const std::string size = word("size");
    if (!size.ends_with('K')) return 0;
    return std::size_t{parse_integer<unsigned>(size.substr(0, size.size() - 1)).value_or(0)} << 10U;
  }

  /// How many CPUs use it, from a mask such as "00000001,00000001".
  [[nodiscard]] int users() const {
    int count = 0;
    for (const char digit : word("shared_cpu_map")) {
      const std::size_t value = std::string_view("0123456789abcdef").find(digit);
      if (value != std::string_view::npos) count += std::popcount(value);
    }
    return count;
  }

 private:
  [[nodiscard]] std::string word(const char* name) const { return bootstrap::read_system_file(folder_ + name); }

  std::string folder_;
};

}  // namespace

std::size_t core_cache_bytes(int cpu) {
  int threads = 1;
  for (int index = 0;; ++index) {
    const CacheEntry cache(cpu, index);
    const int level = cache.level();
    if (level == 0) return usual_core_cache_bytes;
    if (level == 1) threads = std::max(threads, cache.users());
    if (level != 2 || !cache.holds_data()) continue;
    const std::size_t share = cache.bytes() / std::max(cache.users() / threads, 1);
    return share > 0 ? std::max(share, least_core_cache_bytes) : usual_core_cache_bytes;
  }
}

}  // namespace tutti::transport
