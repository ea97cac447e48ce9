// A backend from outside the library, chosen by name like the built-in ones.
//
//   tutti run -n 3 build/examples/custom_backend
#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

namespace {

/// Sums integers by sending every rank's to every other.
///
/// A real backend would use `all_gather` once, to swap addresses, and then its own connections. This one has none.
class Postcards final : public tutti::Backend {
 public:
  explicit Postcards(tutti::BackendContext context) : context_(std::move(context)) {}

  // A launch must not block, so the work goes to a thread. The previous launch's has already called its `done`.
  void launch(const tutti::Collective& call, Done done) override {
    thread_ = std::jthread([this, &call, finish = std::move(done)] {
      std::optional<tutti::Error> outcome;
      try {
        sum(call);
      } catch (const tutti::Error& error) {
        outcome = error;
      }
      finish(outcome);
    });
  }

  // The only wait is in `all_gather`, which throws by itself once the group has failed.
  void abort() noexcept override {}

 private:
  // The call may be several of the user's laid end to end, with any strides; `read` and `write` hide that.
  void sum(const tutti::Collective& call) const {
    std::string mine(call.count * sizeof(std::uint64_t), '\0');
    call.input.read(0, call.count, reinterpret_cast<std::byte*>(mine.data()));

    std::vector<std::uint64_t> sums(call.count);  // Unsigned, so that they wrap.
    for (const std::string& postcard : context_.all_gather(mine)) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        std::uint64_t value = 0;
        std::memcpy(&value, &postcard[i * sizeof value], sizeof value);
        sums[i] += value;
      }
    }
    call.output.write(0, call.count, reinterpret_cast<const std::byte*>(sums.data()));
  }

  tutti::BackendContext context_;
  std::jthread thread_;
};

tutti::BackendInfo postcards() {
  return {.name = "postcards",
          .can_run =
              [](tutti::CallKind kind, tutti::DType dtype, tutti::ReduceOp op) {
                return kind == tutti::CallKind::all_reduce && dtype == tutti::DType::i64 && op == tutti::ReduceOp::sum;
              },
          .create = [](const tutti::BackendContext& context) { return std::make_unique<Postcards>(context); }};
}

void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(what);
}

asio::awaitable<void> program(tutti::Group world) {
  const std::int64_t n = world.size();
  expect(world.backend() == "postcards", "the world has another backend");

  // Tutti matches, orders and fuses the calls; the backend only moves their data.
  std::vector<std::int64_t> ranks(3, world.rank());
  std::vector<std::int64_t> debts(2, -7);
  const tutti::Work first = world.all_reduce(ranks);
  const tutti::Work second = world.all_reduce(debts);
  co_await first;
  co_await second;
  expect(ranks == std::vector<std::int64_t>(3, n * (n - 1) / 2), "the sum of the ranks is wrong");
  expect(debts == std::vector<std::int64_t>(2, -7 * n), "the sum of the debts is wrong");

  // What `can_run` denies is refused before it reaches the backend.
  bool refused = false;
  try {
    co_await world.all_reduce(ranks, {.op = tutti::ReduceOp::max});
  } catch (const tutti::Error& error) {
    refused = error.code() == tutti::errc::unsupported;
    if (world.rank() == 0) fmt::print("As expected: {}\n", error.what());
  }
  expect(refused, "max was not refused");

  if (world.rank() == 0) fmt::print("The postcards backend summed {} ranks to {}.\n", n, ranks[0]);
}

}  // namespace

int main() {
  tutti::BackendRegistry registry;
  registry.add(postcards());
  return tutti::run(program, {.backend = "postcards", .registry = &registry});
}
