#include "backend.hpp"

#include "errors.hpp"
#include "interpreter.hpp"

namespace tutti::pytorch {
namespace {

/// A receive that nobody will send to must not hold up the end of a program for the group's whole timeout.
constexpr std::chrono::seconds time_for_last_calls(3);

}  // namespace

Backend::Backend(Group group, bool is_default)
    : c10d::Backend(group.rank(), group.size()), group_(std::move(group)), is_default_(is_default) {
  init();
}

void Backend::setTimeout(std::chrono::milliseconds timeout) {
  translating_errors([&] { group_.set_timeout(timeout); });
}

c10d::ErrorType Backend::getError() {
  const std::optional<Error> error = translating_errors([this] { return group_.error(); });
  if (!error) return c10d::ErrorType::SUCCESS;
  return error->code() == errc::timeout ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
}

/// PyTorch numbers the new group from `excluded` alone, so any other outcome of the vote is an error.
c10::intrusive_ptr<c10d::Backend> Backend::shrink(const std::vector<std::int64_t>& excluded, int /*flags*/,
                                                  const c10::intrusive_ptr<Options>& /*options*/) {
  return translating_errors([&] {
    const Ranks ranks(excluded);
    const Async<Group> vote = group_.shrink({.exclude = ranks, .with_subgroups = is_default_});
    wait_interruptibly(vote.work());
    survivors_ = vote.wait();
    std::vector<std::int64_t> left_out;
    for (int rank = 0; rank < group_.size(); ++rank) {
      if (!survivors_.group_rank(group_.global_rank(rank))) left_out.push_back(rank);
    }
    if (left_out != excluded) {
      throw Error(errc::mismatch, c10::str("the group has gone on without the ranks ", c10::IntArrayRef(left_out),
                                           ": call shrink_group again with exactly those"));
    }
    return c10::make_intrusive<Backend>(survivors_, is_default_);
  });
}

/// Peers on this host can map the tensor, and so reduce it where it lies. DDP asks for its buckets here.
at::Tensor Backend::allocateTensor(long count, at::TensorOptions options) {
  if (!options.device().is_cpu() || count == 0) return at::empty({count}, options);
  const auto bytes = count * static_cast<std::int64_t>(options.dtype().itemsize());
  const Tensor memory = translating_errors([&] { return group_.zeros({bytes}, DType::u8); });
  return at::from_blob(memory.mutable_data(), {count}, [memory](void* /*data*/) {}, options);
}

void Backend::waitForPendingWorks() {
  translating_errors([this] { wait_interruptibly(collectives_.all().work); });
}

void Backend::abort() {
  translating_errors([this] { group_.abort("its process group was aborted"); });
  close();
}

/// A program that has given up on a call, as by Ctrl-C, should not wait for it again on its way out.
void Backend::shutdown() {
  try {
    if (!history_->has_abandoned_call()) wait_interruptibly(collectives_.all().work);
  } catch (const Error&) {  // This is a forked child.
    return;
  }
  close();
}

/// A failure is left to the calls' own handles, as it is on gloo.
void Backend::close() {
  try {
    if (group_.counters().pending > 0) group_.set_timeout(time_for_last_calls);
    wait_interruptibly(group_.close());
  } catch (const Error&) {  // This is a forked child.
    return;
  }
}

}  // namespace tutti::pytorch
