#include "backend/nccl/launch_stream.hpp"

#include "base/error_context.hpp"

namespace tutti::nccl {
namespace {

/// The most entries on a stream at once. CUDA blocks a caller at about a thousand, and a launcher must stay free to
/// complete what has ended on its other streams.
constexpr int most_entries = 512;
constexpr int entries_between_marks = 64;

}  // namespace

void Submission::complete() {
  watch.reset();
  launch.done(comm->error());
}

const cuda::Queue& LaunchStream::queue() {
  if (!queue_) queue_ = cuda::create_queue(device_, priority_);
  return *queue_;
}

void LaunchStream::count(int entries) {
  if (unmarked_entries_ >= entries_between_marks) add_mark(cuda::Event(queue()), std::nullopt);
  unmarked_entries_ += entries;
}

bool LaunchStream::has_room() const noexcept {
  return marks_.empty() || marked_entries_ + unmarked_entries_ <= most_entries;
}

void LaunchStream::add(Submission submission) {
  std::optional<cuda::Event> end;
  try {
    end.emplace(queue());
    if (!submission.comm->has_failed()) submission.launch.on_enqueued(*end);
  } catch (...) {
    submission.comm->fail(caught_error());
  }
  add_mark(std::move(end), std::move(submission));
}

void LaunchStream::add_mark(std::optional<cuda::Event> event, std::optional<Submission> submission) {
  const int entries = unmarked_entries_ + 1;  // The event is one too.
  marks_.push_back({.event = std::move(event), .entries = entries, .submission = std::move(submission)});
  marked_entries_ += entries;
  unmarked_entries_ = 0;
}

bool LaunchStream::has_passed(const Mark& mark) {
  try {
    return !mark.event || mark.event->query();
  } catch (const Error& error) {
    if (mark.submission) mark.submission->comm->fail(error);  // The CUDA context is lost, and runs nothing more.
    return true;
  }
}

bool LaunchStream::poll() {
  bool has_completed = false;
  for (; !marks_.empty() && has_passed(marks_.front()); marks_.pop_front()) {
    has_completed = true;
    marked_entries_ -= marks_.front().entries;
    std::optional<Submission>& submission = marks_.front().submission;
    if (!submission) continue;
    submission->comm->check_for_faults();
    submission->complete();
  }
  return has_completed;
}

void LaunchStream::inspect() const {
  const Comm* previous = nullptr;
  for (const Mark& mark : marks_) {
    if (!mark.submission || mark.submission->comm.get() == previous) continue;
    mark.submission->comm->check_for_faults();
    previous = mark.submission->comm.get();
  }
}

}  // namespace tutti::nccl
