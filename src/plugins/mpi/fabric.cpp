// The plug-in of the mpi backend.
#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

#include "backend/plugin/interface.hpp"
#include "plugins/mpi/session.hpp"
#include "plugins/mpi/steps.hpp"
#include "plugins/shutdown.hpp"

namespace tutti::plugin::mpi {
namespace {

/// What each member tells the others on connecting.
struct Greeting {
  Member member;
  int session_size;
  int has_spare;
  int allows_any_thread;
};

/// Holds MPI_Finalize off while the result lives. Throws if that has begun.
[[nodiscard]] auto keep_running() {
  auto running = Shutdown::instance().hold_off();
  if (!running) throw std::invalid_argument("MPI has been finalized: close the group before MPI_Finalize");
  return running;
}

/// A lane uses the first of these that all its members can:
/// 1. The session's spare communicator, if the group has all the ranks in order.
/// 2. A new communicator. MPI can only make one by blocking, which needs a thread, and so MPI_THREAD_MULTIPLE.
/// 3. Messages on the session's base.
class MpiFabric final : public Fabric {
 public:
  MpiFabric(std::shared_ptr<Session> session, int rank, int lane) noexcept
      : session_(std::move(session)), rank_(rank), lane_(lane) {}
  MpiFabric(const MpiFabric&) = delete;
  MpiFabric& operator=(const MpiFabric&) = delete;

  ~MpiFabric() override {
    if (is_forsaken_) return;
    if (has_spare_) {
      session_->give_back_spare(lane_);
    } else if (const auto running = Shutdown::instance().hold_off(); running && communicator_ != MPI_COMM_NULL) {
      MPI_Comm_free(&communicator_);
    }
  }

  [[nodiscard]] bool reduces(DType dtype, ReduceOp op, std::size_t /*bytes*/) const noexcept override {
    return communicator_ != MPI_COMM_NULL && has_reduction(dtype, op);
  }

  [[nodiscard]] const char* objection_to_thread() const noexcept override {
    if (session_->allows_this_thread()) return nullptr;
    return "below MPI_THREAD_MULTIPLE, MPI moves only while the thread that started the world runs its loop or waits";
  }

  void connect(const BlockingAllGather& all_gather) override {
    has_spare_ = rank_ == session_->rank() && session_->try_to_take_spare(lane_);
    const Greeting own{.member = {.rank = session_->rank(), .tag = session_->new_local_tag()},
                       .session_size = session_->size(),
                       .has_spare = has_spare_ ? 1 : 0,
                       .allows_any_thread = session_->allows_any_thread() ? 1 : 0};
    std::vector<Greeting> all;
    for (const std::string& bytes : all_gather({reinterpret_cast<const char*>(&own), sizeof own})) {
      std::memcpy(&all.emplace_back(), bytes.data(), std::min(bytes.size(), sizeof own));
      members_.push_back(all.back().member);
    }
    check_one_job(all);
    if (std::ssize(all) == session_->size() && std::ranges::all_of(all, &Greeting::has_spare)) {
      communicator_ = session_->spare(lane_);
      return;
    }
    if (std::exchange(has_spare_, false)) session_->give_back_spare(lane_);
    if (std::ranges::all_of(all, &Greeting::allows_any_thread)) make_communicator();
  }

  void start(const chunked::Step& step) override {
    const auto running = keep_running();
    requests_.clear();
    communicator_ != MPI_COMM_NULL ? requests_.push_back(collectives_.start(step, communicator_, rank_))
                                   : start_messages(step, session_->base(), members_, rank_, requests_);
  }

  bool test() override {
    const auto running = keep_running();
    return have_ended(requests_);
  }

  void progress() override {
    int has_message = 0;
    if (const auto running = Shutdown::instance().hold_off())
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, session_->base(), &has_message, MPI_STATUS_IGNORE);
  }

  void forsake() noexcept override {
    is_forsaken_ = true;
    session_->keep_communicators();
  }

 private:
  static bool have_ended(std::vector<MPI_Request>& requests) {
    int have = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &have, MPI_STATUSES_IGNORE), "MPI_Testall");
    return have != 0;
  }

  void check_one_job(const std::vector<Greeting>& all) const {
    std::set<int> ranks;
    for (const Greeting& one : all) {
      if (one.session_size == session_->size() && ranks.insert(one.member.rank).second) continue;
      throw std::invalid_argument(
          "the mpi backend needs each rank to be a process of one MPI job: start it with mpirun or srun");
    }
  }

  /// Waits for messages from the thread of each member that has not failed. It sleeps, since one may never come.
  static void await(std::vector<MPI_Request> requests) {
    using std::chrono::microseconds;
    for (microseconds pause(10);; pause = std::min(2 * pause, microseconds(100'000))) {
      if (const auto running = keep_running(); have_ended(requests)) return;
      std::this_thread::sleep_for(pause);
    }
  }

  /// Rank 0 sends an empty message to each other member, or else each sends one to rank 0.
  void signal(bool is_from_first) const {
    std::vector<MPI_Request> requests;
    auto running = keep_running();
    for (int peer = rank_ == 0 ? 1 : 0; peer < (rank_ == 0 ? std::ssize(members_) : 1); ++peer) {
      MPI_Request* request = &requests.emplace_back(MPI_REQUEST_NULL);
      const auto [rank, tag] = members_[peer];
      is_from_first == (rank_ == 0)
          ? check(MPI_Isend(nullptr, 0, MPI_BYTE, rank, tag, session_->base(), request), "MPI_Isend")
          : check(MPI_Irecv(nullptr, 0, MPI_BYTE, rank, members_[rank_].tag, session_->base(), request), "MPI_Irecv");
    }
    running = {};
    await(std::move(requests));
  }

  /// MPI_Comm_create_group spins until all have called it, and cannot be stopped. So no thread calls it until every
  /// member has one that will, whatever becomes of the group.
  void make_communicator() {
    signal(/*is_from_first=*/false);
    signal(/*is_from_first=*/true);
    std::vector<int> ranks(members_.size());
    std::ranges::transform(members_, ranks.begin(), &Member::rank);
    const auto running = keep_running();
    MPI_Group everyone = MPI_GROUP_NULL;
    MPI_Group group = MPI_GROUP_NULL;
    check(MPI_Comm_group(session_->parent(), &everyone), "MPI_Comm_group");
    check(MPI_Group_incl(everyone, static_cast<int>(ranks.size()), ranks.data(), &group), "MPI_Group_incl");
    const int tag = session_->session_wide(members_.front().tag, members_.front().rank);
    const int result = MPI_Comm_create_group(session_->parent(), group, tag, &communicator_);
    MPI_Group_free(&group);
    MPI_Group_free(&everyone);
    check(result, "MPI_Comm_create_group");
    check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }

  const std::shared_ptr<Session> session_;
  const int rank_;
  const int lane_;
  std::vector<Member> members_;
  MPI_Comm communicator_ = MPI_COMM_NULL;
  bool has_spare_ = false;
  bool is_forsaken_ = false;
  Collectives collectives_;
  std::vector<MPI_Request> requests_;
};

/// As in "Open MPI v4.1.4" or "MPICH Version: 4.0.2".
std::string library_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  text.resize(text.find_first_of(std::string_view(",\n\0", 3)));
  std::ranges::replace(text, '\t', ' ');
  return text;
}

}  // namespace
}  // namespace tutti::plugin::mpi

void tutti_plugin_2(const tutti::plugin::Request& request, tutti::plugin::Plugin& plugin) {
  using namespace tutti::plugin::mpi;
  const std::shared_ptr<Session> session =
      request.communicator ? std::make_shared<Session>(MPI_Comm_f2c(static_cast<MPI_Fint>(*request.communicator)))
                           : Session::of_world();
  plugin.version = library_version();
  plugin.job = {
      .rank = session->rank(), .size = session->size(), .all_gather = std::bind_front(&Session::all_gather, session)};
  plugin.open = [session](int rank, int /*size*/, int lane) {
    return std::make_unique<MpiFabric>(session, rank, lane);
  };
}
