// Under a launcher: the last rank vanishes while the others' kernels wait for it. They name it, shrink and go on.
#include <fmt/format.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

namespace {

asio::awaitable<void> lose_a_rank(tutti::Group world) {
  const tutti::Group group =
      co_await world.split(0, 0, {.device = world.local_rank() % tutti::cuda::support().devices});
  const int victim = group.size() - 1;
  const std::vector<int> ones(1000, 1);
  const tutti::Tensor tensor = co_await tutti::cuda::to_device(ones, group.device());
  co_await group.all_reduce(tensor);  // The first launch of its kind waits for every rank.
  tutti::Work work;
  if (group.rank() != victim) work = group.all_reduce(tensor);
  co_await tutti::cuda::order_on(work, tensor.stream());
  const std::vector<int> one(1);
  if (group.rank() != victim) co_await world.send(one, victim);
  for (int rank = 0; rank < victim && group.rank() == victim; ++rank) co_await world.recv_tensor(rank);
  if (group.rank() == victim) ::_exit(0);

  std::vector<int> lost;
  try {
    co_await work;
  } catch (const tutti::Error& error) {
    if (error.code() != tutti::errc::peer_lost) throw;
    lost = error.ranks();
  }
  if (lost != std::vector{victim}) throw std::logic_error("the lost rank was not named");
  const tutti::Group rest = co_await group.shrink();
  const tutti::AsyncTensor sum = tutti::all_reduce(tutti::cuda::to_device(ones, rest.device()), rest);
  const tutti::Tensor result = co_await tutti::cuda::to_host(sum);
  if (result.to_vector<int>() != std::vector<int>(ones.size(), victim)) throw std::logic_error("the sum is wrong");
  co_await rest.close();
  co_await group.close();
  fmt::print("rank {} went on without rank {}\n", world.rank(), victim);
}

}  // namespace

int main() { return tutti::run(lose_a_rank, {.timeout = std::chrono::minutes(2)}); }
