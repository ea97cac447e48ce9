#pragma once

#include "support/pair.hpp"

namespace tutti::test {

/// Every rank of a world, none of which moves but when this thread drives it.
struct ManualWorld {
  explicit ManualWorld(int size, InitOptions options = {}) {
    const std::string address = "file://" + scratch.path();
    options.init_method = address;
    options.world_size = size;
    options.backend = "native";
    std::vector<Async<Group>> joining;
    for (int rank = 0; rank < size; ++rank) {
      options.rank = rank;
      joining.push_back(init(loop.get_executor(), options));
    }
    for (const Async<Group>& group : joining) ranks.push_back(group.wait());
  }

  Scratch scratch;
  asio::io_context loop;
  std::vector<Group> ranks;
};

inline void drive(const std::vector<Work>& calls) {
  REQUIRE(eventually([&] { return std::ranges::count_if(calls, &Work::ready) == std::ssize(calls); }));
}

}  // namespace tutti::test
