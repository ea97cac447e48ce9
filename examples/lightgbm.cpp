// Trains stock LightGBM across the ranks. It takes two collectives from its caller, and here they are Tutti's.
//
//   tutti run -n 3 lightgbm            on Tutti
//   tutti run -n 3 lightgbm sockets    on LightGBM's own sockets, to compare; every rank must be on this host
#include <LightGBM/c_api.h>
#include <tutti/tutti.hpp>

#include <asio/ip/tcp.hpp>
#include <cmath>
#include <random>

namespace {

// LightGBM's network layer.

/// Its callbacks have no argument for a context. They block, so the world has no loop.
const tutti::Group* network = nullptr;

/// Adds the `bytes` at `source` into those at `sink`.
using Reducer = void (*)(const char* source, char* sink, int element_bytes, std::int32_t bytes);

struct Adder {
  static void apply(void* out, const void* left, const void* right, std::int64_t count, const void* context) {
    const auto& self = *static_cast<const Adder*>(context);
    const auto bytes = static_cast<std::int32_t>(count * self.operand_bytes);
    if (out == right) std::swap(left, right);
    std::memmove(out, left, bytes);
    self.reducer(static_cast<const char*>(right), static_cast<char*>(out), self.element_bytes, bytes);
  }

  Reducer reducer;
  int element_bytes;
  int operand_bytes;
};

void reduce_scatter(char* input, std::int32_t input_bytes, int element_bytes, const std::int32_t* /*starts*/,
                    const std::int32_t* lengths, int blocks, char* output, std::int32_t /*room*/,
                    const Reducer& reducer) {
  const std::vector<std::int64_t> splits(lengths, lengths + blocks);
  // A histogram's bins are pairs of elements, and some of LightGBM's reducers take a pair at a time.
  const bool has_pairs =
      std::ranges::all_of(splits, [&](std::int64_t bytes) { return bytes % (2 * element_bytes) == 0; });
  const Adder adder{.reducer = reducer,
                    .element_bytes = element_bytes,
                    .operand_bytes = has_pairs ? 2 * element_bytes : element_bytes};
  const auto bytes_at = [](char* data, std::int64_t bytes) { return std::as_writable_bytes(std::span(data, bytes)); };
  const auto op = tutti::Reduction::of_structs(adder.operand_bytes, Adder::apply, &adder);
  network
      ->reduce_scatter(bytes_at(output, splits[network->rank()]), bytes_at(input, input_bytes),
                       {.op = op, .splits = splits})
      .wait();
}

void all_gather(char* input, std::int32_t input_bytes, const std::int32_t* /*starts*/, const std::int32_t* lengths,
                int blocks, char* output, std::int32_t output_bytes) {
  const std::vector<std::int64_t> splits(lengths, lengths + blocks);
  network->all_gather(std::span(output, output_bytes), std::span(input, input_bytes), {.splits = splits}).wait();
}

/// LightGBM turns an exception, Tutti's too, into a result and a message.
void check(int result) {
  if (result != 0) throw std::runtime_error(LGBM_GetLastError());
}

void connect_through_tutti(const tutti::Group& world) {
  network = &world;
  check(LGBM_NetworkInitWithFunctions(world.size(), world.rank(), reinterpret_cast<void*>(&reduce_scatter),
                                      reinterpret_cast<void*>(&all_gather)));
}

void connect_through_sockets(const tutti::Group& world) {
  asio::io_context context;
  asio::ip::tcp::acceptor free_port(context, {asio::ip::address_v4::loopback(), 0});
  const int port = free_port.local_endpoint().port();
  std::string machines;
  for (const int each : world.all_gather_object(port).wait()) machines += fmt::format("127.0.0.1:{},", each);
  machines.pop_back();
  free_port.close();
  world.barrier().wait();
  check(LGBM_NetworkInit(machines.c_str(), port, /*listen_time_out=*/1, world.size()));
}

// The task: to tell two classes apart, from features of which a few interact.

constexpr int features = 40;
constexpr int rows_per_rank = 20'000;
constexpr int trees = 100;

struct Table {
  explicit Table(int seed) {
    std::mt19937 random(seed);
    std::normal_distribution<float> normal;
    for (int row = 0; row < rows_per_rank; ++row) {
      std::array<float, features> x{};
      std::ranges::generate(x, [&] { return normal(random); });
      values.insert(values.end(), x.begin(), x.end());
      labels.push_back((x[0] * x[1]) + std::sin(2 * x[2]) + (x[3] * x[3]) - 1 + (normal(random) / 2) > 0 ? 1 : 0);
    }
  }

  std::vector<float> values;
  std::vector<float> labels;
};

using Handle = std::unique_ptr<void, int (*)(void*)>;

/// The share of a table's rows that the model gets right, and its mean log loss.
std::pair<double, double> score(const Handle& model, const Table& table) {
  std::vector<double> chances(rows_per_rank);
  std::int64_t length = 0;
  check(LGBM_BoosterPredictForMat(model.get(), table.values.data(), C_API_DTYPE_FLOAT32, rows_per_rank, features,
                                  /*is_row_major=*/1, C_API_PREDICT_NORMAL, 0, -1, "num_threads=1", &length,
                                  chances.data()));
  double right = 0;
  double loss = 0;
  for (int row = 0; row < rows_per_rank; ++row) {
    const double chance = table.labels[row] > 0 ? chances[row] : 1 - chances[row];
    right += chance > 0.5 ? 1 : 0;
    loss -= std::log(chance);
  }
  return {right / rows_per_rank, loss / rows_per_rank};
}

void train(const tutti::Group& world) {
  const std::string settings = fmt::format(
      "objective=binary tree_learner=data pre_partition=true num_machines={} num_threads=1 force_row_wise=true "
      "verbosity=-1",
      world.size());
  const Table own(world.rank() + 1);
  void* made = nullptr;
  check(LGBM_DatasetCreateFromMat(own.values.data(), C_API_DTYPE_FLOAT32, rows_per_rank, features, /*is_row_major=*/1,
                                  settings.c_str(), nullptr, &made));
  const Handle data(made, LGBM_DatasetFree);
  check(LGBM_DatasetSetField(data.get(), "label", own.labels.data(), rows_per_rank, C_API_DTYPE_FLOAT32));
  check(LGBM_BoosterCreate(data.get(), settings.c_str(), &made));
  const Handle model(made, LGBM_BoosterFree);

  const auto start = std::chrono::steady_clock::now();
  for (int tree = 0, is_finished = 0; tree < trees && is_finished == 0; ++tree)
    check(LGBM_BoosterUpdateOneIter(model.get(), &is_finished));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (world.rank() != 0) return;
  const auto [accuracy, loss] = score(model, Table(0));
  fmt::print("accuracy {:.4f}, log loss {:.4f}, {:.2f} s\n", accuracy, loss, taken.count());
}

}  // namespace

int main(int argc, char** argv) try {
  const bool uses_sockets = argc == 2 && std::string_view(argv[1]) == "sockets";
  if (argc > 1 && !uses_sockets) throw std::invalid_argument("the only argument is `sockets`");
  check(LGBM_RegisterLogCallback([](const char* /*line*/) {}));
  const tutti::Group world = tutti::init(tutti::no_loop).wait();
  uses_sockets ? connect_through_sockets(world) : connect_through_tutti(world);
  train(world);
  world.barrier().wait();
  check(LGBM_NetworkFree());
  world.close().wait();
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "lightgbm: {}\n", error.what());
  return 1;
}
