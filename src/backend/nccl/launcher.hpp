#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "backend/nccl/flight.hpp"
#include "backend/nccl/staging.hpp"

namespace tutti::nccl {

/// The thread that makes every NCCL call for one device. It puts all submissions on one stream, in the order in which
/// they come, and has finished enqueueing each before it starts the next.
class Launcher {
 public:
  /// Runs on the device's thread, and gets the reason if the device cannot be used.
  using Errand = std::function<void(const std::optional<Error>&)>;

  /// The thread of `device`. The process has one for each, whatever its worlds, for as long as any group holds it.
  static std::shared_ptr<Launcher> of(int device);

  explicit Launcher(int device);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Every communicator must have been released.
  ~Launcher();

  // These may be called from any thread.

  /// Runs `callback` on the device's thread, without waiting for earlier submissions.
  void run_soon(Errand errand);
  void submit(Job job);
  void abort(Comm& comm) noexcept;
  void release(std::shared_ptr<Comm> comm, std::function<void()> then);

 private:
  struct Ending {
    std::shared_ptr<Comm> comm;
    std::function<void()> then;
  };

  void wake(std::unique_lock<std::mutex>& lock) noexcept;
  void run();
  void serve();
  void pause();
  bool end_comms();

  void start(Job job);
  void enqueue(const Job& job, Staging::Scratch& scratch);
  void await(Comm& comm, const std::function<bool()>& is_over);
  void make_room(Comm& comm);

  const int device_;

  // Only the device's thread uses this block.
  std::shared_ptr<const cuda::Queue> queue_;
  std::optional<Error> obstacle_;
  std::deque<Job> waiting_;
  Flight flight_;
  Comm* launching_ = nullptr;
  std::list<Ending> endings_;
  int entries_ = 0;  // Put on the stream since it was last seen empty.
  Instant last_news_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> has_mail_ = false;
  std::vector<Errand> new_errands_;
  std::vector<Job> new_jobs_;
  std::list<Ending> new_endings_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::nccl
