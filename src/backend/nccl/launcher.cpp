#include "backend/nccl/launcher.hpp"

#include <algorithm>

#include "backend/nccl/translation.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"
#include "call/call.hpp"

namespace tutti::nccl {
namespace {

/// How long the thread spins after any activity. Then it sleeps between polls, for an eighth of the time since.
constexpr Duration spin_time = std::chrono::microseconds(200);
constexpr Duration longest_sleep = std::chrono::milliseconds(1);
constexpr Duration inspection_interval = std::chrono::milliseconds(1);

/// What NCCL puts on a stream for a launch: a wait, a kernel, and one or two events.
constexpr int entries_of_a_launch = 4;

/// Whether `call` is no more than a copy. A group of one rank needs NCCL only to multiply, or to match a send.
bool is_plain_copy(const Comm& comm, const Collective& call) noexcept {
  return comm.size == 1 && !is_point_to_point(call.kind) && !call.reduction.factor();
}

}  // namespace

Launcher::Launcher(int device) : device_(device), thread_(start_thread("tutti-nccl", [this] { run(); })) {}

Launcher::~Launcher() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  wake(lock);
  thread_.join();
}

void Launcher::wake(std::unique_lock<std::mutex>& lock) noexcept {
  has_requests_ = true;
  changed_.notify_one();
  lock.unlock();
}

void Launcher::run_soon(Callback callback) {
  std::unique_lock lock(mutex_);
  new_callbacks_.push_back(std::move(callback));
  wake(lock);
}

void Launcher::submit(std::shared_ptr<LaunchStream> stream, Submission submission) {
  std::unique_lock lock(mutex_);
  new_submissions_.push_back({.stream = std::move(stream), .submission = std::move(submission)});
  wake(lock);
}

void Launcher::run() {
  try {
    cuda::adopt_thread(device_);
    api();
  } catch (const Error& error) {
    unavailable_reason_ = error;
  }
  while (true) {
    serve_until([this] { return is_stopping_ || !waiting_.empty(); });
    if (is_stopping_) return;
    Waiting next = std::move(waiting_.front());
    waiting_.pop_front();
    start(std::move(next));
    serve();
  }
}

/// Does all that can be done while a submission is being enqueued.
void Launcher::serve() {
  bool has_activity = has_requests_;
  if (has_activity) take_requests();
  for (const std::shared_ptr<LaunchStream>& stream : streams_) has_activity |= stream->poll();
  std::erase_if(streams_, [this](const auto& stream) { return stream->is_idle() && stream != launching_; });
  const Instant now = Clock::now();
  if (has_activity) last_activity_ = now;
  if (now < next_inspection_) return;
  next_inspection_ = now + inspection_interval;
  inspect();
}

void Launcher::take_requests() {
  std::unique_lock lock(mutex_);
  has_requests_ = false;
  const std::vector<Callback> callbacks = std::exchange(new_callbacks_, {});
  for (Waiting& submission : new_submissions_) waiting_.push_back(std::move(submission));
  new_submissions_.clear();
  lock.unlock();
  for (const Callback& callback : callbacks) callback(unavailable_reason_);
}

/// Looks for faults. A submission that has failed need not wait for its turn.
void Launcher::inspect() {
  for (const std::shared_ptr<LaunchStream>& stream : streams_) stream->inspect();
  if (!launching_) return;
  std::erase_if(waiting_, [](Waiting& waiting) {
    if (!waiting.submission.comm->has_failed()) return false;
    waiting.submission.complete();
    return true;
  });
}

void Launcher::pause() {
  const Duration quiet = Clock::now() - last_activity_;
  if (quiet < spin_time) return std::this_thread::yield();
  std::unique_lock lock(mutex_);
  const auto has_requests = [this] { return has_requests_ || is_stopping_; };
  if (streams_.empty()) return changed_.wait(lock, has_requests);
  changed_.wait_for(lock, std::min(quiet / 8, longest_sleep), has_requests);
}

void Launcher::serve_until(const std::function<bool()>& is_over) {
  if (is_over()) return;
  last_activity_ = Clock::now();
  for (serve(); !is_over(); serve()) pause();
}

void Launcher::start(Waiting next) {
  Submission& submission = next.submission;
  Comm& comm = *submission.comm;
  if (unavailable_reason_) comm.fail(*unavailable_reason_);
  if (comm.has_failed()) return submission.complete();
  launching_ = next.stream;
  streams_.insert(launching_);
  if (connect(submission)) {
    DenseOperands::Scratch scratch;
    try {
      enqueue(*launching_, submission, scratch);
    } catch (...) {
      comm.fail(caught_error());
    }
    // NCCL's own thread may yet put a kernel on the stream, which the frees and the event at the end must follow.
    if (comm.has_failed()) serve_until([&] { return !comm.is_busy(); });
    scratch.clear();
    launching_->add(std::move(submission));
  } else {
    submission.complete();
  }
  launching_ = nullptr;
}

/// Connects the group's communicators, unless that has been done or there is no need. Returns false on failure.
bool Launcher::connect(const Submission& submission) {
  Comm& own = *submission.comm;
  const auto needs_nccl = [&](const GpuLaunch::Call& call) { return !is_plain_copy(own, *call.collective); };
  if (std::ranges::none_of(submission.launch.calls, needs_nccl)) return true;
  for (const std::shared_ptr<Comm>& comm : submission.group_comms) {
    comm->connect();
    serve_until([&] { return own.has_failed() || !comm->is_connecting(); });
    if (const std::optional<Error> error = comm->error()) own.fail(*error);
    if (own.has_failed()) return false;
  }
  return true;
}

void Launcher::make_room(LaunchStream& stream, const Comm& comm, int entries) {
  stream.count(entries);
  serve_until([&] { return stream.has_room() || comm.has_failed(); });
  if (const std::optional<Error> error = comm.error()) throw Error(*error);
}

void Launcher::enqueue(LaunchStream& stream, const Submission& submission, DenseOperands::Scratch& scratch) {
  Comm& comm = *submission.comm;
  const cuda::Queue queue = stream.queue();
  const DenseOperands::Copy copy = [&](const cuda::Rows& rows) {
    make_room(stream, comm, 1);
    cuda::copy_rows(rows, queue);
  };
  std::vector<std::pair<const Collective*, DenseOperands>> calls;
  for (const GpuLaunch::Call& call : submission.launch.calls) {
    for (const cuda::Event& ready : call.operands->ready) {
      make_room(stream, comm, 1);
      ready.stream_wait(queue);
    }
    DenseOperands operands(call, comm.rank, queue, scratch, copy);
    if (!is_plain_copy(comm, *call.collective)) {
      calls.emplace_back(call.collective, operands);
      continue;
    }
    const std::size_t bytes = call.collective->output.count() * size_of(call.collective->dtype);
    if (bytes > 0 && operands.input != operands.output)
      copy({.to = operands.output, .from = operands.input, .width = bytes});
    operands.finish(copy);
  }
  if (calls.empty()) return;
  make_room(stream, comm, entries_of_a_launch);
  comm.launch([&](ncclComm_t handle) {
    const Translation translation(handle, comm.rank, comm.size, queue.stream);
    for (const auto& [collective, operands] : calls) translation.add(*collective, operands.input, operands.output);
  });
  serve_until([&] { return !comm.is_busy(); });  // Only now are the kernels sure to be on the stream.
  for (const auto& [collective, operands] : calls) operands.finish(copy);
}

}  // namespace tutti::nccl
