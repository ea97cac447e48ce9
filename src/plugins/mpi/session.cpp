#include "plugins/mpi/session.hpp"

#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <stdexcept>

#include "plugins/shutdown.hpp"

namespace tutti::plugin::mpi {
namespace {

bool holds(int (*ask)(int*)) noexcept {
  int answer = 0;
  ask(&answer);
  return answer != 0;
}

/// MPI_Finalize waits for every process, so one that has failed leaves without it, and the launcher ends the rest.
void finalize_on_exit(int status, void* process) {
  if (status == 0 && reinterpret_cast<std::intptr_t>(process) == ::getpid() && !holds(MPI_Finalized)) MPI_Finalize();
}

/// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
bool watch_for_finalize() {
  const auto on_delete = [](MPI_Comm, int, void*, void*) {
    Shutdown::instance().begin();
    return MPI_SUCCESS;
  };
  int key = 0;
  check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr), "MPI_Comm_create_keyval");
  check(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
  return true;
}

std::int64_t number_of_tags() {
  int* largest = nullptr;
  int is_set = 0;
  check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest), &is_set), "MPI_Comm_get_attr");
  return is_set != 0 ? *largest : 32'767;
}

}  // namespace

void check(int result, const char* call) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  throw std::runtime_error(std::string(call) + ": " + text.data());
}

std::shared_ptr<Session> Session::of_world() {
  if (holds(MPI_Finalized)) throw std::runtime_error("MPI has been finalized, and cannot start again");
  static const auto* const world = [] {
    if (!holds(MPI_Initialized)) {
      int level = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
      ::on_exit(finalize_on_exit, reinterpret_cast<void*>(static_cast<std::intptr_t>(::getpid())));
    }
    return new std::shared_ptr(std::make_shared<Session>(MPI_COMM_WORLD));
  }();
  return *world;
}

Session::Session(MPI_Comm communicator) {
  int level = 0;
  check(MPI_Query_thread(&level), "MPI_Query_thread");
  if (level < MPI_THREAD_MULTIPLE) only_thread_ = std::this_thread::get_id();
  if (level < MPI_THREAD_SERIALIZED && !holds(MPI_Is_thread_main)) {
    throw std::invalid_argument(
        "MPI's thread level lets only its main thread call it: start the world there, or ask MPI_Init_thread for "
        "MPI_THREAD_MULTIPLE");
  }
  if (communicator == MPI_COMM_NULL) throw std::invalid_argument("the communicator is MPI_COMM_NULL");
  int is_inter = 0;
  check(MPI_Comm_test_inter(communicator, &is_inter), "MPI_Comm_test_inter");
  if (is_inter != 0) throw std::invalid_argument("the communicator is an intercommunicator: merge it first");
  [[maybe_unused]] static const bool is_watched = watch_for_finalize();
  tags_ = number_of_tags();
  check(MPI_Comm_dup(communicator, &base_), "MPI_Comm_dup");
  check(MPI_Comm_set_errhandler(base_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check(MPI_Comm_dup(base_, &parent_), "MPI_Comm_dup");
  for (MPI_Comm& spare : spares_) check(MPI_Comm_dup(base_, &spare), "MPI_Comm_dup");
  MPI_Comm_rank(base_, &rank_);
  MPI_Comm_size(base_, &size_);
}

Session::~Session() {
  const auto running = Shutdown::instance().hold_off();
  if (!running || keeps_communicators_ || !allows_this_thread()) return;
  for (MPI_Comm& spare : spares_) MPI_Comm_free(&spare);
  MPI_Comm_free(&parent_);
  MPI_Comm_free(&base_);
}

std::vector<std::string> Session::all_gather(std::string_view bytes) const {
  if (!allows_this_thread())
    throw std::invalid_argument("MPI's thread level lets only the thread that started the first world start another");
  const auto length = static_cast<int>(bytes.size());
  std::vector<int> lengths(size_);
  check(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, base_), "MPI_Allgather");
  std::vector<int> offsets(size_);
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  std::string all(offsets.back() + lengths.back(), '\0');
  check(MPI_Allgatherv(bytes.data(), length, MPI_BYTE, all.data(), lengths.data(), offsets.data(), MPI_BYTE, base_),
        "MPI_Allgatherv");
  std::vector<std::string> each(size_);
  for (int rank = 0; rank < size_; ++rank) each[rank] = all.substr(offsets[rank], lengths[rank]);
  return each;
}

}  // namespace tutti::plugin::mpi
