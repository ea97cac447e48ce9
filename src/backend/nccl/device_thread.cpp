#include "backend/nccl/device_thread.hpp"

#include <algorithm>
#include <map>

#include "backend/nccl/translation.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::nccl {
namespace {

/// How long the thread spins after any activity. Then it sleeps between polls, for an eighth of the time since.
constexpr Duration spin_time = std::chrono::microseconds(200);
constexpr Duration longest_sleep = std::chrono::milliseconds(1);

/// The most entries put on the stream at once. CUDA blocks a caller at about a thousand, and this thread must stay free
/// to abort.
constexpr int most_entries = 512;

/// Whether a group of one rank can run `call` as a copy. It needs a communicator only to compute, or to match a send.
bool is_plain_copy(const GpuLaunch::Call& call) noexcept {
  return !is_point_to_point(call.collective->kind) && !call.collective->reduction.factor();
}

}  // namespace

std::shared_ptr<DeviceThread> DeviceThread::of(int device) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<DeviceThread>> threads;
  const std::lock_guard lock(mutex);
  std::shared_ptr<DeviceThread> thread = threads[device].lock();
  if (!thread) threads[device] = thread = std::make_shared<DeviceThread>(device);
  return thread;
}

DeviceThread::DeviceThread(int device) : device_(device), thread_(start_thread("tutti-nccl", [this] { run(); })) {}

DeviceThread::~DeviceThread() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  wake(lock);
  thread_.join();
}

void DeviceThread::wake(std::unique_lock<std::mutex>& lock) noexcept {
  has_requests_ = true;
  changed_.notify_one();
  lock.unlock();
}

void DeviceThread::run_soon(Callback callback) {
  std::unique_lock lock(mutex_);
  new_callbacks_.push_back(std::move(callback));
  wake(lock);
}

void DeviceThread::submit(Submission submission) {
  std::unique_lock lock(mutex_);
  new_submissions_.push_back(std::move(submission));
  wake(lock);
}

void DeviceThread::abort(Comm& comm) noexcept {
  std::unique_lock lock(mutex_);
  comm.abort_requested = true;
  wake(lock);
}

void DeviceThread::release(std::shared_ptr<Comm> comm, std::function<void()> then) {
  std::unique_lock lock(mutex_);
  new_destroys_.push_back({.comm = std::move(comm), .then = std::move(then)});
  wake(lock);
}

void DeviceThread::run() {
  try {
    queue_ = cuda::adopt_thread(device_);
    api();
  } catch (const Error& error) {
    unavailable_reason_ = error;
  }
  while (!is_stopping_) {
    serve();
    if (in_flight_.empty()) entries_ = 0;
    if (destroy_released() || waiting_.empty()) {
      pause();
      continue;
    }
    Submission submission = std::move(waiting_.front());
    waiting_.pop_front();
    start(std::move(submission));
  }
  queue_.reset();
}

/// Polls the stream and takes new requests: all that can be done while a submission is being enqueued.
void DeviceThread::serve() {
  bool has_activity = in_flight_.poll(launching_);
  if (has_requests_) {
    std::unique_lock lock(mutex_);
    has_requests_ = false;
    has_activity = true;
    const std::vector<Callback> callbacks = std::exchange(new_callbacks_, {});
    for (Submission& submission : new_submissions_) waiting_.push_back(std::move(submission));
    new_submissions_.clear();
    pending_destroys_.splice(pending_destroys_.end(), new_destroys_);
    lock.unlock();
    for (const Callback& callback : callbacks) callback(unavailable_reason_);
    std::erase_if(waiting_, [](const Submission& submission) {
      if (submission.comm->error()) submission.launch.done(submission.comm->error());
      return submission.comm->error().has_value();
    });
  }
  if (has_activity) last_activity_ = Clock::now();
}

void DeviceThread::pause() {
  const Duration quiet = Clock::now() - last_activity_;
  if (quiet < spin_time) return std::this_thread::yield();
  std::unique_lock lock(mutex_);
  const auto has_requests = [this] { return has_requests_ || is_stopping_; };
  if (in_flight_.empty() && waiting_.empty() && pending_destroys_.empty() && launching_ == nullptr) {
    return changed_.wait(lock, has_requests);
  }
  changed_.wait_for(lock, std::min(quiet / 8, longest_sleep), has_requests);
}

/// Finalizes and destroys released communicators. Destroying one waits for the whole device, so it is put off until the
/// stream is empty. Returns whether one has been put off.
bool DeviceThread::destroy_released() {
  bool is_due = false;
  std::erase_if(pending_destroys_, [&](const PendingDestroy& pending) {
    if (!pending.comm->finalize(Clock::now())) return false;
    const bool must_wait = pending.comm->handle() != nullptr && !in_flight_.empty();
    is_due |= must_wait;
    if (must_wait) return false;
    pending.comm->destroy();
    pending.then();
    return true;
  });
  return is_due;
}

/// Goes on serving until `is_over()`. Throws if `comm` fails first.
void DeviceThread::await(Comm& comm, const std::function<bool()>& is_over) {
  last_activity_ = Clock::now();
  while (!is_over() && !comm.error()) {
    serve();
    pause();
  }
  if (const std::optional<Error>& error = comm.error()) throw Error(*error);
}

void DeviceThread::reserve_stream_entry(Comm& comm) {
  if (++entries_ <= most_entries) return;
  const cuda::Event end(*queue_);
  await(comm, [&] { return end.query(); });
  entries_ = 0;
}

void DeviceThread::enqueue(const Submission& submission, DenseOperands::Scratch& scratch) {
  Comm& comm = *submission.comm;
  const auto is_ready = [&] { return !comm.is_busy(); };
  const bool is_local = comm.size == 1 && std::ranges::all_of(submission.launch.calls, is_plain_copy);
  if (!is_local && comm.handle() == nullptr) {
    comm.connect();
    await(comm, is_ready);
  }
  const DenseOperands::Copy copy = [&](const cuda::Rows& rows) {
    reserve_stream_entry(comm);
    cuda::copy_rows(rows, *queue_);
  };
  std::vector<DenseOperands> dense_calls;
  for (const GpuLaunch::Call& call : submission.launch.calls) {
    for (const cuda::Event& ready : call.operands->ready) {
      reserve_stream_entry(comm);
      ready.stream_wait(*queue_);
    }
    const DenseOperands& operands = dense_calls.emplace_back(call, comm.rank, *queue_, scratch, copy);
    const std::size_t bytes = call.collective->output.count() * size_of(call.collective->dtype);
    if (is_local && bytes > 0 && operands.input != operands.output) {
      copy({.to = operands.output, .from = operands.input, .width = bytes});
    }
  }
  if (!is_local) {
    reserve_stream_entry(comm);
    Translation translation(comm.handle(), comm.rank, comm.size, queue_->stream);
    check(api().ncclGroupStart(), "start a group");
    try {
      for (std::size_t index = 0; index < dense_calls.size(); ++index) {
        translation.add(*submission.launch.calls[index].collective, dense_calls[index].input,
                        dense_calls[index].output);
      }
    } catch (...) {
      api().ncclGroupEnd();
      throw;
    }
    check(api().ncclGroupEnd(), "launch");
    await(comm, is_ready);  // Only now are the kernels sure to be on the stream.
    translation.destroy_operators();
  }
  for (const DenseOperands& operands : dense_calls) operands.finish(copy);
}

void DeviceThread::start(Submission submission) {
  Comm& comm = *submission.comm;
  if (comm.error()) return submission.launch.done(comm.error());
  launching_ = &comm;
  DenseOperands::Scratch scratch;  // Freed on the stream, and so only when no launch is in progress there.
  try {
    enqueue(submission, scratch);
  } catch (...) {
    comm.fail(caught_error());
  }
  // NCCL's own thread may yet put a kernel on the stream, which the event must follow.
  while (comm.is_busy() && comm.is_stuck()) {
    serve();
    pause();
  }
  launching_ = nullptr;
  try {
    submission.end.emplace(*queue_);
    if (!comm.error()) submission.launch.on_enqueued(*submission.end);
  } catch (...) {
    comm.fail(caught_error());
  }
  in_flight_.add(std::move(submission));
  last_activity_ = Clock::now();
}

}  // namespace tutti::nccl
