#include "backend/nccl/launcher.hpp"

#include <algorithm>
#include <map>

#include "backend/nccl/translation.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::nccl {
namespace {

/// How long the thread spins after any activity. Then it sleeps between polls, for an eighth of the time since.
constexpr Duration eager_time = std::chrono::microseconds(200);
constexpr Duration longest_sleep = std::chrono::milliseconds(1);

/// The most entries put on the stream at once. CUDA blocks a caller at about a thousand, and this thread must stay free
/// to abort.
constexpr int most_entries = 512;

/// Whether a group of one rank can run `call` as a copy. It needs a communicator only to compute, or to match a send.
bool is_plain_copy(const GpuLaunch::Call& call) noexcept {
  return !is_point_to_point(call.collective->kind) && !call.collective->reduction.factor();
}

}  // namespace

std::shared_ptr<Launcher> Launcher::of(int device) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Launcher>> launchers;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Launcher> launcher = launchers[device].lock();
  if (!launcher) launchers[device] = launcher = std::make_shared<Launcher>(device);
  return launcher;
}

Launcher::Launcher(int device) : device_(device), thread_(start_thread("tutti-nccl", [this] { run(); })) {}

Launcher::~Launcher() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  wake(lock);
  thread_.join();
}

void Launcher::wake(std::unique_lock<std::mutex>& lock) noexcept {
  has_mail_ = true;
  changed_.notify_one();
  lock.unlock();
}

void Launcher::run_soon(Errand errand) {
  std::unique_lock lock(mutex_);
  new_errands_.push_back(std::move(errand));
  wake(lock);
}

void Launcher::submit(Job job) {
  std::unique_lock lock(mutex_);
  new_jobs_.push_back(std::move(job));
  wake(lock);
}

void Launcher::abort(Comm& comm) noexcept {
  std::unique_lock lock(mutex_);
  comm.is_unwanted = true;
  wake(lock);
}

void Launcher::release(std::shared_ptr<Comm> comm, std::function<void()> then) {
  std::unique_lock lock(mutex_);
  new_endings_.push_back({.comm = std::move(comm), .then = std::move(then)});
  wake(lock);
}

void Launcher::run() {
  try {
    queue_ = cuda::adopt_thread(device_);
    api();
  } catch (const Error& error) {
    obstacle_ = error;
  }
  while (!is_stopping_) {
    serve();
    if (flight_.empty()) entries_ = 0;
    if (end_comms() || waiting_.empty()) {
      pause();
      continue;
    }
    Job job = std::move(waiting_.front());
    waiting_.pop_front();
    start(std::move(job));
  }
  queue_.reset();
}

/// Polls the stream and takes new requests: all that can be done while a submission is being enqueued.
void Launcher::serve() {
  bool has_news = flight_.tend(launching_);
  if (has_mail_) {
    std::unique_lock lock(mutex_);
    has_mail_ = false;
    has_news = true;
    const std::vector<Errand> errands = std::exchange(new_errands_, {});
    for (Job& job : new_jobs_) waiting_.push_back(std::move(job));
    new_jobs_.clear();
    endings_.splice(endings_.end(), new_endings_);
    lock.unlock();
    for (const Errand& errand : errands) errand(obstacle_);
    std::erase_if(waiting_, [](const Job& job) {
      if (job.comm->error()) job.launch.done(job.comm->error());
      return job.comm->error().has_value();
    });
  }
  if (has_news) last_news_ = Clock::now();
}

void Launcher::pause() {
  const Duration quiet = Clock::now() - last_news_;
  if (quiet < eager_time) return std::this_thread::yield();
  std::unique_lock lock(mutex_);
  const auto has_mail = [this] { return has_mail_ || is_stopping_; };
  if (flight_.empty() && waiting_.empty() && endings_.empty() && launching_ == nullptr) {
    return changed_.wait(lock, has_mail);
  }
  changed_.wait_for(lock, std::min(quiet / 8, longest_sleep), has_mail);
}

/// Finalizes and destroys released communicators. Destroying one waits for the whole device, so it is put off until the
/// stream is empty. Returns whether one has been put off.
bool Launcher::end_comms() {
  bool is_due = false;
  std::erase_if(endings_, [&](const Ending& ending) {
    if (!ending.comm->wind_down(Clock::now())) return false;
    const bool must_wait = ending.comm->handle() != nullptr && !flight_.empty();
    is_due |= must_wait;
    if (must_wait) return false;
    ending.comm->destroy();
    ending.then();
    return true;
  });
  return is_due;
}

/// Goes on serving until `is_over()`. Throws if `comm` fails first.
void Launcher::await(Comm& comm, const std::function<bool()>& is_over) {
  last_news_ = Clock::now();
  while (!is_over() && !comm.error()) {
    serve();
    pause();
  }
  if (const std::optional<Error>& error = comm.error()) throw Error(*error);
}

void Launcher::make_room(Comm& comm) {
  if (++entries_ <= most_entries) return;
  const cuda::Event end(*queue_);
  await(comm, [&] { return end.has_passed(); });
  entries_ = 0;
}

void Launcher::enqueue(const Job& job, Staging::Scratch& scratch) {
  Comm& comm = *job.comm;
  const auto is_ready = [&] { return !comm.is_busy(); };
  const bool is_local = comm.size == 1 && std::ranges::all_of(job.launch.calls, is_plain_copy);
  if (!is_local && comm.handle() == nullptr) {
    comm.connect();
    await(comm, is_ready);
  }
  const Staging::Copy copy = [&](const cuda::Rows& rows) {
    make_room(comm);
    cuda::copy_rows(rows, *queue_);
  };
  std::vector<Staging> sides;
  for (const GpuLaunch::Call& call : job.launch.calls) {
    for (const cuda::Event& ready : call.operands->ready) {
      make_room(comm);
      ready.hold_back(*queue_);
    }
    const Staging& side = sides.emplace_back(call, comm.rank, *queue_, scratch, copy);
    const std::size_t bytes = call.collective->output.count() * size_of(call.collective->dtype);
    if (is_local && bytes > 0 && side.input != side.output) {
      copy({.to = side.output, .from = side.input, .width = bytes});
    }
  }
  if (!is_local) {
    make_room(comm);
    Translation translation(comm.handle(), comm.rank, comm.size, queue_->stream);
    check(api().ncclGroupStart(), "start a group");
    try {
      for (std::size_t index = 0; index < sides.size(); ++index) {
        translation.add(*job.launch.calls[index].collective, sides[index].input, sides[index].output);
      }
    } catch (...) {
      api().ncclGroupEnd();
      throw;
    }
    check(api().ncclGroupEnd(), "launch");
    await(comm, is_ready);  // Only now are the kernels sure to be on the stream.
    translation.destroy_operators();
  }
  for (const Staging& side : sides) side.finish(copy);
}

void Launcher::start(Job job) {
  Comm& comm = *job.comm;
  if (comm.error()) return job.launch.done(comm.error());
  launching_ = &comm;
  Staging::Scratch scratch;  // Freed on the stream, and so only when no launch is in progress there.
  try {
    enqueue(job, scratch);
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
    job.end.emplace(*queue_);
    if (!comm.error()) job.launch.on_enqueued(*job.end);
  } catch (...) {
    comm.fail(caught_error());
  }
  flight_.add(std::move(job));
  last_news_ = Clock::now();
}

}  // namespace tutti::nccl
