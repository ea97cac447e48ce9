#pragma once

#include <tutti/tutti.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "cli/bench/options.hpp"
#include "cli/bench/pattern.hpp"

namespace tutti::cli {

/// The buffers and calls of one size: one call, or a burst of them on neighbouring buffers.
class BenchCase {
 public:
  /// `bytes` is rounded down to whole elements, and to equal blocks if the collective has one for each rank.
  BenchCase(const Group& world, const BenchOptions& options, std::int64_t bytes);
  BenchCase(const BenchCase&) = delete;
  BenchCase& operator=(const BenchCase&) = delete;

  /// The size of the larger of one call's buffers.
  [[nodiscard]] std::int64_t bytes() const { return std::max(inputs_[0].nbytes(), outputs_[0].nbytes()); }
  /// Elements in the buffer, or in one rank's block of it.
  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Starts every call, and returns a handle to them all.
  [[nodiscard]] Work start();

  /// Writes every input, as a program does between calls.
  void refill() const;

  /// Writes inputs that no earlier call has had, and outputs that no call could give.
  void prepare_check();

  /// The wrong elements on this rank, after `prepare_check` and one finished `start`.
  [[nodiscard]] std::int64_t count_wrong() const;

 private:
  [[nodiscard]] std::vector<Tensor> allocate(std::int64_t count, std::vector<std::byte>& storage) const;
  [[nodiscard]] Call call(std::size_t index) const;

  Group world_;
  const BenchOptions& options_;
  std::int64_t count_ = 0;
  std::uint64_t checks_ = 0;
  std::vector<std::byte> input_storage_;
  std::vector<std::byte> output_storage_;
  std::vector<Tensor> inputs_;  // One for each call.
  std::vector<Tensor> outputs_;
  std::vector<std::function<Work()>> starters_;
  std::vector<Work> burst_;
};

}  // namespace tutti::cli
