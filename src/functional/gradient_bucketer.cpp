#include <tutti/gradient_bucketer.hpp>

#include "base/raise.hpp"
#include "base/shortage.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"

namespace tutti {

GradientBucketer::GradientBucketer(Group group, const Outputs& gradients, const GradientBucketerOptions& options)
    : group_(std::move(group)),
      options_(options),
      gradients_(gradients.items().begin(), gradients.items().end()),
      is_ready_(gradients_.size()) {
  if (options.bucket_bytes < 1) reject("bucket_bytes={} must be at least 1", options.bucket_bytes);
  std::int64_t bytes = 0;
  for (std::size_t end = 1; end <= gradients_.size(); ++end) {
    const Tensor& last = gradients_[end - 1].unfinished();
    bytes += last.nbytes();
    if (end == gradients_.size() || bytes >= options.bucket_bytes ||
        gradients_[end].unfinished().dtype() != last.dtype()) {
      bucket_ends_.push_back(end);
      bytes = 0;
    }
  }
}

void GradientBucketer::mark_ready(std::size_t index) {
  if (index >= gradients_.size()) reject("mark_ready: index={}, but there are {} gradients", index, gradients_.size());
  if (is_ready_[index]) reject("mark_ready: gradient {} was marked already; call finish() after each step", index);
  is_ready_[index] = true;
  start_full_buckets();
}

void GradientBucketer::start_full_buckets() {
  while (ready_prefix_ < is_ready_.size() && is_ready_[ready_prefix_]) ++ready_prefix_;
  for (std::size_t next = started_.size(); next < bucket_ends_.size() && bucket_ends_[next] <= ready_prefix_; ++next) {
    const CallLauncher launcher(group_, "GradientBucketer", CallKind::all_reduce, options_);
    started_.push_back(launcher.start([&](CallBuilder& builder) {
      started_.reserve(bucket_ends_.size());  // Nothing may throw once the call has started.
      for (std::size_t index = next == 0 ? 0 : bucket_ends_[next - 1]; index < bucket_ends_[next]; ++index) {
        builder.update(gradients_[index]);
        builder.hash_into_signature(gradients_[index].unfinished().numel());
      }
      validate::reduction(builder, options_.op);
    }));
  }
}

Work GradientBucketer::finish() {
  if (gradients_.empty()) return group_.batch().submit();
  ready_prefix_ = is_ready_.size();
  start_full_buckets();
  Work all = reporting_shortage([this] { return when_all(started_); });
  started_.clear();
  ready_prefix_ = 0;
  is_ready_.assign(is_ready_.size(), false);
  return all;
}

}  // namespace tutti
