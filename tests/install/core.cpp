// A user's program for the package tutti-core, which needs no Asio.
#include <tutti/tutti.hpp>

#include <array>

int main() {
  const tutti::Group world = tutti::init(tutti::no_loop).wait();
  std::array ones{1, 1};
  world.all_reduce(ones).wait();
  const bool is_right = ones[1] == world.size();
  world.close().wait();
  return is_right ? 0 : 1;
}
