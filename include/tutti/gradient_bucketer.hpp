#pragma once

#include <tutti/group.hpp>

namespace tutti {

/// For `GradientBucketer`. All but `bucket_bytes` are as in `ReduceOptions`, for the call of each bucket.
struct GradientBucketerOptions {
  Reduction op = ReduceOp::avg;
  /// A bucket is closed once it holds this much.
  std::int64_t bucket_bytes = std::int64_t{1} << 20;
  Timeout timeout{};
  std::uint64_t key = 0;
  CallSite site{};
};
static_assert(detail::are_trivially_destructible<GradientBucketerOptions>);

/// Reduces the gradients of data-parallel training in place, while the backward pass is still making the rest.
///
/// Neighbouring gradients of one dtype share a bucket, which is one `all_reduce` and copies nothing. Buckets start in
/// order, so ranks may mark their gradients in any. Data moves meanwhile if the world has `Progress::thread`.
/// One thread uses a bucketer at a time.
class TUTTI_API GradientBucketer {
 public:
  /// `gradients` are the same on every rank, in the order in which they usually become ready: last layer first.
  GradientBucketer(Group group, const Outputs& gradients, const GradientBucketerOptions& options = {});

  /// Gradient `index` is final for this step. It is then the bucketer's until `finish` has finished.
  void mark_ready(std::size_t index);

  /// Ends the step. Gradients that were not marked are reduced as they are.
  Work finish();

  /// How many calls a step makes.
  [[nodiscard]] std::size_t bucket_count() const noexcept { return bucket_ends_.size(); }

 private:
  void start_full_buckets();

  Group group_;
  GradientBucketerOptions options_;
  std::vector<Output> gradients_;
  std::vector<std::size_t> bucket_ends_;
  std::vector<bool> is_ready_;
  std::size_t ready_prefix_ = 0;
  std::vector<Work> started_;
};

}  // namespace tutti
