#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "backend/gloo/collectives.hpp"
#include "gloo/ranks.hpp"
#include "kernels/reduce.hpp"
#include "unit/reference.hpp"

namespace tutti::gloo_test {
namespace {

using reference::Bytes;
using Counts = std::vector<std::int64_t>;

constexpr std::array kinds{CallKind::broadcast,      CallKind::all_reduce, CallKind::reduce, CallKind::all_gather,
                           CallKind::reduce_scatter, CallKind::all_to_all, CallKind::gather, CallKind::scatter};

/// Composes the maps x -> a * x + b on bytes, which is associative and not commutative.
std::uint16_t compose(std::uint16_t left, std::uint16_t right) {
  const int a = (left >> 8) | 1, b = left & 255, c = (right >> 8) | 1, d = right & 255;
  return static_cast<std::uint16_t>((a * c << 8) | ((c * b + d) & 255));
}

Bytes bytes_of(const FlatTensors& tensors, DType dtype) {
  Bytes bytes(tensors.count() * size_of(dtype));
  tensors.read(0, tensors.count(), bytes.data());
  return bytes;
}

/// One random call on every rank, and what a serial program would make of it.
class Trial {
 public:
  Trial(std::mt19937_64& random, int size, CallKind kind, DType dtype, ReduceOp op, std::int64_t most)
      : random_(random), size_(size), kind_(kind), dtype_(dtype), op_(op), root_(static_cast<int>(pick(size - 1))) {
    choose_counts(most);
    for (int rank = 0; rank < size; ++rank) {
      calls_.push_back(call_for(rank));
      inputs_.push_back(bytes_of(calls_.back().input, dtype));
    }
  }

  void check(Ranks& ranks) const {
    INFO(name_of(kind_), " ", name_of(dtype_), " ", name_of(op_), " of ", count_, " on ", size_, " ranks");
    ranks.run(calls_);
    for (int rank = 0; rank < size_; ++rank) {
      CAPTURE(rank);
      const Collective& call = calls_[rank];
      REQUIRE((bytes_of(call.output, dtype_) == expected(rank)));
      if (!call.input.may_overlap(call.output)) REQUIRE((bytes_of(call.input, dtype_) == inputs_[rank]));
    }
  }

 private:
  std::int64_t pick(std::int64_t most) { return std::uniform_int_distribution<std::int64_t>(0, most)(random_); }

  /// Fills `sent_[from][to]`, the elements of `from` that reach `to`.
  void choose_counts(std::int64_t most) {
    count_ = most - pick(most < 100 ? most : 100);
    uneven_ = !has_root(kind_) && kind_ != CallKind::all_reduce && pick(1) == 0;
    Counts shares(size_ * size_, count_);
    for (std::int64_t& share : shares) share = !uneven_ ? count_ : pick(3) == 0 ? 0 : pick(most);
    sent_.assign(size_, Counts(size_));
    for (int from = 0; from < size_; ++from) {
      for (int to = 0; to < size_; ++to) {
        const bool outward = kind_ == CallKind::broadcast || kind_ == CallKind::scatter;
        if (has_root(kind_) && (outward ? from : to) != root_) continue;
        sent_[from][to] = shares[kind_ == CallKind::all_gather       ? from
                                 : kind_ == CallKind::reduce_scatter ? to
                                                                     : from * size_ + to];
      }
    }
  }

  [[nodiscard]] bool splits_input() const {
    return kind_ == CallKind::reduce_scatter || kind_ == CallKind::scatter || kind_ == CallKind::all_to_all;
  }

  Collective call_for(int rank) {
    const Counts& sends = sent_[rank];
    Counts receives;
    for (const Counts& row : sent_) receives.push_back(row[rank]);
    const std::int64_t in = splits_input() ? std::reduce(sends.begin(), sends.end()) : std::ranges::max(sends);
    const std::int64_t out = reduces(kind_) ? receives[0] : std::reduce(receives.begin(), receives.end());

    Collective call{.kind = kind_, .dtype = dtype_, .reduction = op_, .root = root_, .count = count_};
    if (op_ == ReduceOp::premul_sum) call.reduction = Reduction::premul_sum(rank + 0.5);
    if (op_ == ReduceOp::custom) {
      call.reduction = Reduction::custom<std::uint16_t>([](auto left, auto right) { return compose(left, right); });
    }
    if (uneven_ && splits_input()) call.input_counts = sends;
    if (uneven_ && !reduces(kind_)) call.output_counts = receives;

    // In place, the smaller side is the part of the larger that stays on this rank.
    if (kind_ != CallKind::all_to_all && pick(2) == 0 && in != 0 && out != 0) {
      const Tensor whole = vector(std::max(in, out));
      const Counts& parts = in > out ? sends : receives;
      const std::int64_t first = in == out ? 0 : std::reduce(parts.begin(), parts.begin() + rank);
      call.input = FlatTensors(in < out ? whole.narrow(0, first, in) : whole);
      call.output = FlatTensors(out < in ? whole.narrow(0, first, out) : whole);
    } else {
      call.input = pieces(in);
      call.output = pieces(out);
    }
    call.input.write(0, in, values(in).data());
    return call;
  }

  /// A new vector, dense or strided at random.
  Tensor vector(std::int64_t count) { return Tensor::zeros({count, 1 + pick(2) / 2}, dtype_).select(1, 0); }

  FlatTensors pieces(std::int64_t count) {
    FlatTensors tensors;
    while (tensors.count() < count) {
      const std::int64_t left = count - tensors.count();
      tensors.append(vector(pick(2) == 0 ? pick(left) : left));
    }
    return tensors;
  }

  /// Random operands. The ring reorders f32 and f64, so those are small whole numbers. Sums of the 16-bit floats need
  /// rounding.
  Bytes values(std::int64_t count) {
    Bytes bytes(count * size_of(dtype_));
    visit_dtype(dtype_, [&]<class T>(std::type_identity<T>) {
      for (std::int64_t i = 0; i < count; ++i) {
        const std::uint64_t bits = random_();
        T value{};
        if constexpr (std::is_same_v<T, bool>) {
          value = (bits & 1) != 0;
        } else if constexpr (std::is_integral_v<T>) {
          value = static_cast<T>(bits);
        } else {
          value =
              static_cast<T>(sizeof(T) == 2 ? static_cast<float>(bits % 999) / 7 : static_cast<float>(bits % 19) - 9);
        }
        std::memcpy(&bytes[i * sizeof value], &value, sizeof value);
      }
    });
    return bytes;
  }

  [[nodiscard]] Bytes expected(int rank) const {
    std::vector<Bytes> parts;
    for (int from = 0; from < size_; ++from) {
      const std::int64_t skipped = splits_input() ? std::reduce(sent_[from].begin(), sent_[from].begin() + rank) : 0;
      const std::byte* first = inputs_[from].data() + skipped * size_of(dtype_);
      parts.emplace_back(first, first + sent_[from][rank] * size_of(dtype_));
    }
    if (reduces(kind_)) return reduced(std::move(parts));
    Bytes joined;
    for (const Bytes& part : parts) joined.insert(joined.end(), part.begin(), part.end());
    return joined;
  }

  [[nodiscard]] Bytes reduced(std::vector<Bytes> parts) const {
    if (op_ == ReduceOp::custom) {
      for (int from = 1; from < size_; ++from) {
        calls_[0].reduction.function()(parts[0].data(), parts[0].data(), parts[from].data(), std::ssize(parts[0]) / 2,
                                       nullptr);
      }
      return parts[0];
    }
    if (op_ != ReduceOp::premul_sum) return reference::reduce(op_, dtype_, dtype_, size_, parts);
    const DType wide = kernels::accumulator_of(dtype_);
    for (int from = 0; from < size_; ++from) {
      parts[from] = reference::premultiply(dtype_, wide, from + 0.5, parts[from]);
    }
    return reference::reduce(ReduceOp::sum, wide, dtype_, 1, parts);
  }

  std::mt19937_64& random_;
  int size_;
  CallKind kind_;
  DType dtype_;
  ReduceOp op_;
  int root_;
  std::int64_t count_ = 0;
  bool uneven_ = false;
  std::vector<Counts> sent_;
  std::vector<Collective> calls_;
  std::vector<Bytes> inputs_;
};

TEST_CASE("every kind, dtype and reduction gives the serial result") {
  std::mt19937_64 random(1);
  for (const int size : {1, 2, 3, 5}) {
    Ranks ranks(size);
    ranks.run(std::vector<Collective>(size));
    for (const CallKind kind : kinds) {
      for (int type = 0; type <= static_cast<int>(DType::complex128); ++type) {
        for (int index = 0; index <= static_cast<int>(ReduceOp::premul_sum); ++index) {
          const auto dtype = static_cast<DType>(type);
          const auto op = reduces(kind) ? static_cast<ReduceOp>(index) : ReduceOp::sum;
          if (kernels::is_defined(op, dtype)) Trial(random, size, kind, dtype, op, index % 2 ? 70 : 4).check(ranks);
        }
      }
      for (int i = 0; reduces(kind) && i < 20; ++i) {
        Trial(random, size, kind, DType::u16, ReduceOp::custom, i).check(ranks);
      }
    }
  }
}

TEST_CASE("calls of several chunks give the serial result") {
  std::mt19937_64 random(2);
  for (const int size : {1, 3}) {
    Ranks ranks(size);
    for (const CallKind kind : kinds) {
      const bool whole = kind == CallKind::broadcast || kind == CallKind::all_reduce || kind == CallKind::reduce;
      const std::int64_t bytes = gloo_backend::chunk_bytes / (whole ? 1 : size) * 5 / 4;
      for (int i = 0; i < 3; ++i) Trial(random, size, kind, DType::f64, ReduceOp::avg, bytes / 8).check(ranks);
      if (!reduces(kind)) continue;
      Trial(random, size, kind, DType::bf16, ReduceOp::premul_sum, bytes / 4).check(ranks);
      Trial(random, size, kind, DType::u16, ReduceOp::custom, bytes / 2).check(ranks);
    }
  }
}

TEST_CASE("every rank gets the same bits from a sum that depends on its order") {
  std::mt19937_64 random(3);
  std::vector<std::vector<float>> data(5, std::vector<float>(1001));
  std::vector<Collective> calls;
  for (std::vector<float>& mine : data) {
    for (float& value : mine) value = std::lognormal_distribution<float>(0, 5)(random);
    const FlatTensors tensors(Tensor::borrow(mine));
    calls.push_back(
        {.kind = CallKind::all_reduce, .dtype = DType::f32, .count = 1001, .input = tensors, .output = tensors});
  }
  Ranks(5).run(calls);
  for (const std::vector<float>& mine : data) CHECK((mine == data[0]));
}

}  // namespace
}  // namespace tutti::gloo_test
