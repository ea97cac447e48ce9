#pragma once

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "backend/names.hpp"

namespace tutti::plugin::mpi {

/// Throws unless `result`, which is that of `call`, is a success.
void check(int result, const char* call);

/// Tutti's use of one of the program's communicators: the copies that it works on, and which threads may call MPI.
class Session {
 public:
  /// The process's one session on MPI_COMM_WORLD. It initialises MPI unless the program has.
  static std::shared_ptr<Session> of_world();
  /// A collective of `communicator`.
  explicit Session(MPI_Comm communicator);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// For messages. It carries no collective of a group.
  [[nodiscard]] MPI_Comm base() const noexcept { return base_; }
  /// For making other communicators, and nothing else: Open MPI does so by messages with the caller's tag.
  [[nodiscard]] MPI_Comm parent() const noexcept { return parent_; }
  /// A blocking collective of the whole session.
  [[nodiscard]] std::vector<std::string> all_gather(std::string_view bytes) const;

  /// Below MPI_THREAD_MULTIPLE only the thread that made the session calls MPI, since the program may be calling it
  /// too.
  [[nodiscard]] bool allows_any_thread() const noexcept { return !only_thread_; }
  [[nodiscard]] bool allows_this_thread() const noexcept {
    return !only_thread_ || *only_thread_ == std::this_thread::get_id();
  }

  /// A tag that no other lane of this process has, and one that no lane in the session has, until they wrap round.
  [[nodiscard]] int new_local_tag() noexcept { return static_cast<int>(next_tag_++ % tags_); }
  [[nodiscard]] int session_wide(int local_tag, int its_rank) const noexcept {
    return static_cast<int>(((static_cast<std::int64_t>(local_tag) * size_) + its_rank) % tags_);
  }

  /// Each lane has one communicator of all the ranks that is ready for use, by one group at a time.
  [[nodiscard]] bool try_to_take_spare(int lane) noexcept { return !is_spare_taken_[lane].exchange(true); }
  [[nodiscard]] MPI_Comm spare(int lane) const noexcept { return spares_[lane]; }
  void give_back_spare(int lane) noexcept { is_spare_taken_[lane] = false; }
  /// Messages of a failed group may still come, so no communicator is freed, lest a new one take them for its own.
  void keep_communicators() noexcept { keeps_communicators_ = true; }

 private:
  int rank_ = 0;
  int size_ = 1;
  std::optional<std::thread::id> only_thread_;
  std::int64_t tags_ = 0;
  std::atomic<std::int64_t> next_tag_ = 0;
  MPI_Comm base_ = MPI_COMM_NULL;
  MPI_Comm parent_ = MPI_COMM_NULL;
  std::array<MPI_Comm, most_lanes> spares_{};
  std::array<std::atomic<bool>, most_lanes> is_spare_taken_{};
  std::atomic<bool> keeps_communicators_ = false;
};

}  // namespace tutti::plugin::mpi
