#include <doctest/doctest.h>

#include <set>
#include <vector>

#include "transport/shm/bounce_buffers.hpp"

namespace tutti::transport::shm {
namespace {

constexpr std::size_t full_bytes = 4096;

struct BufferPair {
  /// Sends a payload of `bytes`, and returns the buffer that carried it.
  static int send(BounceBuffers& from, BounceBuffers& to, std::size_t bytes) {
    const int reserved = from.next(bytes);
    REQUIRE(from.take(bytes) == reserved);
    REQUIRE(from.data(reserved) == to.data(reserved));
    to.note_arrival(reserved, bytes);
    to.give_back(reserved);
    return reserved;
  }

  std::vector<std::byte> lows = std::vector<std::byte>(BounceBuffers::per_rank * full_bytes);
  std::vector<std::byte> highs = lows;
  BounceBuffers lower{lows.data(), highs.data(), /*is_lower=*/true, full_bytes};
  BounceBuffers higher{highs.data(), lows.data(), /*is_lower=*/false, full_bytes};
};

TEST_CASE("a bounce buffer goes back with a payload like the one that it brought") {
  BufferPair pair;
  const int full = BufferPair::send(pair.lower, pair.higher, full_bytes);
  const int slight = BufferPair::send(pair.lower, pair.higher, 256);
  CHECK(BufferPair::send(pair.higher, pair.lower, full_bytes - 64) == full);
  CHECK(BufferPair::send(pair.higher, pair.lower, 256) == slight);
  const int other = BufferPair::send(pair.lower, pair.higher, 1024);
  CHECK(other != full);
  CHECK(other != slight);
}

TEST_CASE("one-way traffic uses each of the sender's bounce buffers once") {
  BufferPair pair;
  CHECK_FALSE(pair.lower.can_carry(full_bytes + 1));
  std::set<int> used;
  for (std::size_t bytes = 100; pair.lower.can_carry(bytes); bytes += 100) {
    REQUIRE(used.insert(BufferPair::send(pair.lower, pair.higher, bytes)).second);
  }
  CHECK(used.size() == BounceBuffers::per_rank);
}

}  // namespace
}  // namespace tutti::transport::shm
