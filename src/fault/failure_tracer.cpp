#include "fault/failure_tracer.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::runtime {
namespace {

/// A trace of this many calls and groups takes a millisecond or two to write.
constexpr std::size_t most_entries_written_by_caller = 256;

constexpr std::uint64_t records_per_slice = 1024;
constexpr std::size_t most_remembered_groups = 64;

/// Makes `exit` wait for the threads that are writing, since a program often exits as soon as it has failed.
class ExitGuard {
 public:
  static void enter() noexcept {
    [[maybe_unused]] static const int is_registered = std::atexit(wait);
    if (process.exchange(::getpid()) != ::getpid()) writers = 0;
    ++writers;
  }
  static void leave() noexcept { --writers; }

 private:
  static void wait() noexcept {
    const Instant deadline = Clock::now() + std::chrono::seconds(30);
    while (process == ::getpid() && writers > 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  static inline std::atomic<pid_t> process = ::getpid();  // A forked child has none of the threads.
  static inline std::atomic<int> writers = 0;
};

}  // namespace

std::shared_ptr<void> FailureTracer::on_failure(std::uint64_t context, const Error& error) {
  if (folder_.empty() || scheduler_.is_stopped() || std::ranges::count(traced_, context) > 0) return nullptr;
  if (traced_.size() == most_remembered_groups) traced_.pop_front();
  traced_.push_back(context);
  const Cause cause{.context = context, .error = error};
  if (is_writing_) {
    missed_ = cause;
    return nullptr;
  }
  const auto dump = std::make_shared<Dump>(take(cause));
  const std::shared_ptr<PostQueue>& queue = scheduler_.queue();
  const Trace& trace = dump->trace;
  if (dump->finished_calls - trace.overwritten + trace.calls.size() + trace.open_groups.size() >
      most_entries_written_by_caller) {
    join();  // The last thread has done with the lock.
    ExitGuard::enter();
    try {
      thread_ = start_thread("tutti-trace", [this, dump, queue] { write_until_current(std::move(*dump), *queue); });
      is_writing_ = true;
      scheduler_.hold_failures();
      return nullptr;
    } catch (const std::exception&) {  // With no thread to be had, the caller writes it after all.
      ExitGuard::leave();
    }
  }
  telemetry_.recorder.copy(0, dump->finished_calls, dump->trace.calls);
  return {dump.get(), [this, dump, queue](void*) { write(std::move(*dump), *queue); }};
}

void FailureTracer::join() noexcept {
  if (thread_.joinable()) thread_.join();
}

FailureTracer::Dump FailureTracer::take(const Cause& cause) const {
  Dump dump{.trace = trace_of_pending(telemetry_, groups_, cause.error.what()),
            .group = {},
            .finished_calls = telemetry_.recorder.total()};
  for (Trace::Group& group : dump.trace.open_groups) {
    if (group.label->context != cause.context) continue;
    group.error = cause.error;
    dump.group = group.label->name;
  }
  return dump;
}

/// Copies the oldest records first, since new calls overwrite those.
void FailureTracer::copy_in_slices(Dump& dump) const {
  Trace& trace = dump.trace;
  const std::size_t pending = trace.calls.size();
  trace.calls.reserve(pending + dump.finished_calls - trace.overwritten);
  for (std::uint64_t first = trace.overwritten; first < dump.finished_calls; first += records_per_slice) {
    std::unique_lock lock = scheduler_.borrow_lock(Duration::max());
    telemetry_.recorder.copy(first, std::min(first + records_per_slice, dump.finished_calls), trace.calls);
    lock.unlock();
    lock.mutex()->give_way();
  }
  trace.overwritten = dump.finished_calls - (trace.calls.size() - pending);
}

void FailureTracer::write(Dump dump, PostQueue& queue) const noexcept try {
  LogLevel level = LogLevel::info;
  std::string message;
  try {
    message = "wrote the trace " + write_trace(std::move(dump.trace), folder_);
  } catch (const std::exception& failure) {
    level = LogLevel::error;
    message = failure.what();
  }
  queue.post([this, level, group = dump.group, message] { telemetry_.log(level, group, message); });
} catch (const std::bad_alloc&) {  // Only the line in the log is lost.
}

void FailureTracer::write_until_current(std::optional<Dump> dump, PostQueue& queue) noexcept {
  while (dump) {
    try {
      copy_in_slices(*dump);
    } catch (const std::bad_alloc&) {  // The calls that were pending are worth having alone.
    }
    write(*std::exchange(dump, std::nullopt), queue);
    const std::unique_lock lock = scheduler_.borrow_lock(Duration::max());
    try {
      if (const std::optional<Cause> cause = std::exchange(missed_, std::nullopt)) dump = take(*cause);
    } catch (const std::bad_alloc&) {  // The earlier trace stands.
    }
    is_writing_ = dump.has_value();
  }
  queue.post([this] { scheduler_.release_failures(); });
  ExitGuard::leave();
}

}  // namespace tutti::runtime
