#pragma once

#include <tutti/dtype.hpp>
#include <tutti/reduction.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace tutti::cli {

enum class Collective : std::uint8_t { all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all };

/// Where the data lives: in a `std::vector`, or in storage from `Group::zeros`.
enum class Memory : std::uint8_t { vector, zeros };

// The values that `tutti bench` takes.
inline constexpr std::array bench_collectives{Collective::all_reduce,     Collective::reduce,
                                              Collective::broadcast,      Collective::all_gather,
                                              Collective::reduce_scatter, Collective::all_to_all};
inline constexpr std::array bench_memories{Memory::vector, Memory::zeros};
inline constexpr std::array bench_dtypes{DType::i8,  DType::u8,  DType::i16, DType::u16,  DType::i32, DType::u32,
                                         DType::i64, DType::u64, DType::f16, DType::bf16, DType::f32, DType::f64};
inline constexpr std::array bench_ops{ReduceOp::sum, ReduceOp::avg, ReduceOp::min, ReduceOp::max};

constexpr std::string_view name_of(Collective collective) noexcept {
  constexpr std::array names{"all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all"};
  return names[static_cast<std::size_t>(collective)];
}

constexpr std::string_view name_of(Memory memory) noexcept { return memory == Memory::vector ? "vector" : "zeros"; }

/// What `tutti bench` was asked to measure.
struct BenchOptions {
  Collective collective = Collective::all_reduce;
  std::vector<std::int64_t> sizes{8, 1 << 10, 16 << 10, 256 << 10, 4 << 20, 64 << 20};  ///< In bytes.
  DType dtype = DType::f32;
  ReduceOp op = ReduceOp::sum;
  Memory memory = Memory::vector;
  int burst = 1;         ///< Calls that are started together and then awaited.
  double seconds = 0.1;  ///< About how long to time each size.
  bool timer = false;    ///< Also measure how late a timer on the same loop fires.
  bool json = false;
  std::optional<std::int64_t> fusion_bytes;  ///< Goes to `InitOptions`.
};

}  // namespace tutti::cli
