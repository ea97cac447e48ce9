// One layer of a mixture of experts. Each rank holds an expert, and tokens travel to theirs and back.
//
//   tutti run -n 4 build/examples/expert_routing
//
// No rank knows beforehand how many tokens it will get, and it may be none.
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

using tutti::Tensor;

constexpr int features = 16;

/// A row for each token. The ranks have different numbers of them, and rank 1 has none.
Tensor tokens_of(int rank) {
  std::mt19937 random(rank);
  std::uniform_real_distribution<float> uniform(0, 1);
  Tensor tokens = Tensor::empty({rank == 1 ? 0 : 100 + 30 * rank, features}, tutti::DType::f32);
  for (float& value : tokens.span<float>()) value = uniform(random);
  return tokens;
}

/// The gate. Like a real one it has favourites: the lower experts get more.
int choose_expert(const Tensor& token, int experts) {
  const float score = token.at<float>(0) * token.at<float>(1);
  return std::min(static_cast<int>(score * static_cast<float>(experts)), experts - 1);
}

/// Stands for an expert's network. It works in place, on one token or on many.
void apply_expert(int expert, const Tensor& tokens) {
  for (float& value : tokens.span<float>()) value = (value + 1) * static_cast<float>(expert + 2);
}

/// Gives each token's result, in the order of `tokens`.
asio::awaitable<Tensor> mixture_of_experts(tutti::Group world, Tensor tokens) {
  // Sort the tokens by expert, so that each rank's part is in one piece.
  std::vector<int> experts;
  std::vector<std::int64_t> sent(world.size());
  for (int i = 0; i < tokens.size(0); ++i) {
    experts.push_back(choose_expert(tokens.select(0, i), world.size()));
    ++sent[experts.back()];
  }
  std::vector<int> order(experts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int token) { return experts[token]; });
  const Tensor sorted = tokens.new_empty(tokens.shape());
  for (int i = 0; i < tokens.size(0); ++i) sorted.select(0, i).copy_from(tokens.select(0, order[i]));

  // Dispatch. The call learns how much comes from each rank, so there is no exchange of counts before it.
  const tutti::Concatenation arrived = co_await world.all_to_all_uneven(sorted, sent);
  fmt::print("expert {} got {} tokens, {} of them from rank 0\n", world.rank(), arrived.tensor.size(0),
             arrived.splits[0]);
  apply_expert(world.rank(), arrived.tensor);

  // Combine. Now both sides know the counts, which are those of the dispatch in reverse.
  co_await world.all_to_all(sorted, arrived.tensor, {.output_splits = sent, .input_splits = arrived.splits});
  Tensor results = tokens.new_empty(tokens.shape());
  for (int i = 0; i < tokens.size(0); ++i) results.select(0, order[i]).copy_from(sorted.select(0, i));
  co_return results;
}

asio::awaitable<void> expert_routing(tutti::Group world) {
  const Tensor tokens = tokens_of(world.rank());
  const Tensor results = co_await mixture_of_experts(world, tokens);

  for (int i = 0; i < tokens.size(0); ++i) {
    const Tensor expected = tokens.select(0, i).clone();
    apply_expert(choose_expert(expected, world.size()), expected);
    if (!std::ranges::equal(results.select(0, i).span<float>(), expected.span<float>())) {
      throw std::logic_error(fmt::format("token {} came back as {}, not {}", i, results.select(0, i), expected));
    }
  }
  co_await world.barrier();
  if (world.rank() == 0) fmt::print("Every token came back as a rank with all the experts computes it\n");
}

}  // namespace

int main() { return tutti::run(expert_routing); }
