// The stand-in's NCCL.
#include <tutti/half.hpp>

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <set>
#include <thread>
#include <utility>

#include "gpu/stand_in/fabric.hpp"
#include "gpu/stand_in/machine.hpp"

using namespace stand_in;

struct ncclComm {  // NOLINT(readability-identifier-naming)
  enum class Stage : std::uint8_t { open, revoked, finalized };

  void stop() { fabric.is_stopped = bootstrap.is_stopped = true; }

  int rank;
  int size;
  int device;
  Fabric fabric{rank, size, device};
  Fabric bootstrap{rank, size, device};        // For launches, which may run beside the kernels.
  std::set<std::pair<Kind, int>> connected{};  // Each kind of collective, and each peer's sends and receives.
  Stage stage = Stage::open;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::thread job{};  // Runs what was last started. Kept until it has been seen to succeed.
  std::shared_ptr<OneShotEvent> last_kernel{};
  std::atomic<bool> was_overtaken = false;  // Its stream was used before its launch had put the kernel there.
  std::map<int, double> factors{};
  std::atomic<int> callers = 0;
};

namespace {

struct Group {
  int depth = 0;
  ncclComm* comm = nullptr;
  CUstream_st* stream = nullptr;
  std::vector<Task> tasks;
  std::vector<ncclComm*> aborted;
};
thread_local Group group;
thread_local int jobs_started = 0;

std::mutex living_mutex;
std::set<const ncclComm*> living;
std::atomic<const char*> last_error = "";

int version() { return setting("STAND_IN_NCCL_VERSION", NCCL_VERSION_CODE); }

/// Checks, while it lives, that no other thread is in NCCL for the communicator.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(ncclComm* comm) : comm_(comm) {
    require_background_thread("NCCL");
    const std::lock_guard lock(living_mutex);
    require(living.contains(comm), "a communicator was used after it was aborted or destroyed");
    require(comm->callers++ == 0, "two threads were in NCCL for one communicator");
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { --comm_->callers; }

 private:
  ncclComm* comm_;
};

void require_ready(const ncclComm* comm) {
  require(!comm->job.joinable(), "a communicator was used before it was polled to success");
  require(comm->stage == ncclComm::Stage::open, "a communicator was used after it was revoked or finalized");
}

/// Does `work` on a thread, as a communicator that does not block would.
ncclResult_t start(ncclComm* comm, std::function<ncclResult_t()> work) {
  require(++jobs_started == 1 || version() >= NCCL_VERSION(2, 27, 3),
          "an NCCL that has one job for each thread was used");
  comm->state = ncclInProgress;
  comm->job = std::thread([comm, job = std::move(work)] {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    comm->state = job();
  });
  if (setting("NCCL_COMM_BLOCKING", 0) == 0) return ncclInProgress;
  comm->job.join();
  return comm->state;
}

/// Waits for the peers of whatever `tasks` are the first of their kind.
void connect_at_first_use(ncclComm* comm, const std::vector<Task>& tasks) {
  std::vector<Task> transfers;
  std::set<Kind> collectives;
  for (const Task& task : tasks) {
    const Kind kind = task.signature.kind;
    const int peer = task.is_transfer() ? task.signature.root : 0;
    if (!comm->connected.emplace(kind, peer).second) continue;
    task.is_transfer() ? transfers.push_back({{.kind = kind, .root = peer}}) : void(collectives.insert(kind));
  }
  comm->bootstrap.run(transfers);
  for (const Kind kind : collectives) comm->bootstrap.run({{{.kind = kind}}});
}

void enqueue_kernel(ncclComm* comm, CUstream_st* stream, const std::vector<Task>& tasks, Fault fault) {
  Gpu& own = gpu(comm->device);
  const std::lock_guard lock(own.mutex);
  std::erase_if(own.kernel_ends, [](const auto& end) { return end->is_complete(); });
  const auto end = own.kernel_ends.emplace_back(std::make_shared<OneShotEvent>());
  stream->push([before = std::exchange(comm->last_kernel, end)] {
    if (before) before->await();
  });
  stream->push([=] {
    if (fault == Fault::network_fails) comm->fabric.has_lost_a_peer = true;
    if (fault == Fault::none || fault == Fault::peers_go_on) comm->fabric.run(tasks);
    if (fault != Fault::none) comm->fabric.hang();
  });
  stream->push([end] { end->pass(); });
}

ncclResult_t run_launch(const Group& calls, Fault fault) {
  if (fault == Fault::launch_hangs) calls.comm->fabric.hang();
  if (fault == Fault::launch_hangs || fault == Fault::launch_fails) return ncclUnhandledCudaError;
  if (fault == Fault::disk_is_full) {
    last_error = "No space left on device";
    return ncclSystemError;
  }
  connect_at_first_use(calls.comm, calls.tasks);
  if (calls.comm->bootstrap.is_stopped) return ncclInternalError;
  enqueue_kernel(calls.comm, calls.stream, calls.tasks, fault);
  return ncclSuccess;
}

/// Takes the fault that is waiting on a device, if it is one for a destroy or else one for a launch.
Fault take_fault(Gpu& own, bool is_destroy) {
  return (own.fault == Fault::destroy_hangs) == is_destroy ? own.fault.exchange(Fault::none) : Fault::none;
}

ncclResult_t launch(Group calls) {
  Gpu& own = gpu(calls.comm->device);
  const std::size_t collectives = calls.tasks.size() - std::ranges::count_if(calls.tasks, &Task::is_transfer);
  for (Task& task : calls.tasks) task.signature.collectives_in_group = task.is_transfer() ? 0 : collectives;
  require(++own.launches_in_progress == 1 || setting("NCCL_LAUNCH_ORDER_IMPLICIT", 0) == 0,
          "two launches on one device raced for NCCL's implicit order");
  ++own.count(Count::launches);
  own.count(Count::latest_priority) = calls.stream->priority;
  return start(calls.comm, [calls, uses = ++calls.stream->uses, fault = take_fault(own, /*is_destroy=*/false)] {
    const ncclResult_t result = run_launch(calls, fault);
    --gpu(calls.comm->device).launches_in_progress;
    calls.comm->was_overtaken = calls.stream->uses != uses;
    return result;
  });
}

/// How many of its elements a collective of one rank gets right. Before NCCL 2.29.7, the kernel that multiplies rounds
/// each block's share down.
std::size_t covered_count(const Task& task) {
  const auto [kind, type, op, root, count, in_group] = task.signature;
  const bool multiplies = task.factor || (op == ncclAvg && type >= ncclFloat16);
  if (!multiplies || version() >= NCCL_VERSION(2, 29, 7)) return count;
  const std::size_t blocks = std::min<std::size_t>(32, ((count * size_of(type)) + 16'383) / 16'384);
  const std::size_t pack = 16 / size_of(type);
  return std::min(count, blocks * (((count / blocks) + pack - 1) / pack * pack));
}

ncclResult_t add(ncclComm* comm, cudaStream_t stream, Task task) {
  {
    const ExclusiveUse exclusive_use(comm);
    require_ready(comm);
    if (comm->state != ncclSuccess) return comm->state;
    Signature& signature = task.signature;
    require(signature.root >= 0 && signature.root < comm->size && signature.type < ncclFloat8e4m3,
            "a bad root, peer or type");
    require(signature.op < ncclNumOps || comm->factors.contains(signature.op), "a bad operator");
    require(group.comm == nullptr || group.comm == comm, "a group of several communicators is not modelled");
    require(stream_for(stream).device == comm->device, "the stream is another device's");
    if (signature.op >= ncclNumOps) task.factor = comm->factors[std::exchange(signature.op, ncclSum)];
    if (signature.count == 0 && !task.is_transfer()) return ncclSuccess;
    if (comm->size == 1 && !task.is_transfer()) signature.count = covered_count(task);
    group.comm = comm;
    group.stream = &stream_for(stream);
    group.tasks.push_back(task);
  }
  ++group.depth;
  return ncclGroupEnd();
}

/// Requires that buffers which overlap are in place: the shorter at this rank's slice of the longer.
void require_apart(const void* part, const void* whole, std::size_t bytes, int slices, int slice) {
  const auto small = reinterpret_cast<std::uintptr_t>(part);
  const auto large = reinterpret_cast<std::uintptr_t>(whole);
  require(small == large + (bytes * slice) || small + bytes <= large || large + (bytes * slices) <= small,
          "buffers overlap, and are not in place");
}

/// Takes `comm` from its callers, and waits for its job.
void retire(ncclComm* comm) {
  std::unique_lock lock(living_mutex);
  living.erase(comm);
  lock.unlock();
  if (comm->job.joinable()) comm->job.join();
}

/// Like `cudaFree`, this waits for every kernel on the device.
void free_comm(ncclComm* comm) {
  Gpu& own = gpu(comm->device);
  require(chosen_device() == comm->device,
          "a communicator was freed with another device current, which may make a context");
  own.await_kernels();
  --own.count(Count::holdings);
  delete comm;
}

}  // namespace

void stand_in_inject(int device, Fault fault) { gpu(device).fault = fault; }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote error" : "an error"; }
const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error; }

ncclResult_t ncclGetVersion(int* code) {
  *code = version();
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  require_background_thread("NCCL");
  std::random_device random;
  *id = {};
  ("tutti-stand-in-" + std::to_string(random()) + std::to_string(random())).copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  require_background_thread("NCCL");
  require(chosen_device() >= 0, "no device was current at init");
  require(group.depth == 0, "init was in a group");
  require(config->magic == 0xCAFEBEEF && (config->blocking == 0 || setting("STAND_IN_ANY_THREAD", 0) != 0),
          "a communicator was to block");
  require(id.internal[0] != 0 && rank >= 0 && rank < size, "init had a bad id or rank");
  auto* comm = *made = new ncclComm{.rank = rank, .size = size, .device = chosen_device()};
  ++gpu(comm->device).count(Count::holdings);
  std::unique_lock lock(living_mutex);
  living.insert(comm);
  lock.unlock();
  return start(comm, [comm, name = std::string(id.internal)] {
    comm->fabric.connect(name);
    comm->bootstrap.connect(name + "-bootstrap");
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const ExclusiveUse exclusive_use(comm);
  *state = comm->state;
  if (*state == ncclSuccess && comm->fabric.has_lost_a_peer) *state = ncclRemoteError;
  require(*state != ncclSuccess || !comm->was_overtaken, "a stream was used while NCCL's launch on it was in progress");
  if (*state == ncclSuccess && comm->job.joinable()) comm->job.join();
  return ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int /*flags*/) {
  const ExclusiveUse exclusive_use(comm);
  require(version() >= NCCL_VERSION(2, 28, 7), "this NCCL has no ncclCommRevoke");
  require_ready(comm);  // The real one would free the last job, and keep its pointer.
  comm->stage = ncclComm::Stage::revoked;
  comm->stop();
  return start(comm, [last = comm->last_kernel] {
    if (last) last->await();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const ExclusiveUse exclusive_use(comm);
  require_ready(comm);
  comm->stage = ncclComm::Stage::finalized;
  return start(comm, [comm, last = comm->last_kernel] {
    if (last) last->await();
    comm->fabric.run({Task()});
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  {
    const ExclusiveUse exclusive_use(comm);
    require(!comm->job.joinable() && comm->state == ncclSuccess, "a failed or busy communicator was destroyed");
    require(comm->stage != ncclComm::Stage::open, "a communicator was destroyed before it was finalized");
  }
  retire(comm);
  if (Gpu& own = gpu(comm->device); take_fault(own, /*is_destroy=*/true) != Fault::none) {
    const auto gate = own.add_gate();
    ++own.count(Count::hanging_destroys);
    gate->await();
  }
  free_comm(comm);
  return ncclSuccess;
}

/// Even in a group, this waits at once for the communicator's job.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  {
    const ExclusiveUse exclusive_use(comm);
    comm->stop();
  }
  retire(comm);
  group.depth > 0 ? group.aborted.push_back(comm) : free_comm(comm);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  require_background_thread("NCCL");
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(group.depth > 0, "a group was ended that had not begun");
  if (--group.depth > 0) return ncclSuccess;
  Group calls = std::exchange(group, {});
  std::ranges::for_each(calls.aborted, free_comm);
  if (calls.comm == nullptr) return ncclSuccess;
  const ExclusiveUse exclusive_use(calls.comm);
  return launch(std::move(calls));
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  const ExclusiveUse exclusive_use(comm);
  require_ready(comm);
  require(residence == ncclScalarHostImmediate, "a factor on the device is not modelled");
  const auto load = [&]<class T>(T value) {
    std::memcpy(static_cast<void*>(&value), scalar, sizeof value);
    return value;
  };
  const int number = comm->factors.empty() ? ncclNumOps : comm->factors.rbegin()->first + 1;
  double& factor = comm->factors[number];
  if (type == ncclFloat16) factor = static_cast<float>(load(tutti::Float16()));
  if (type == ncclBfloat16) factor = static_cast<float>(load(tutti::BFloat16()));
  if (type == ncclFloat32) factor = load(float());
  if (type == ncclFloat64) factor = load(double());
  *op = static_cast<ncclRedOp_t>(number);
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  const ExclusiveUse exclusive_use(comm);
  require(comm->factors.erase(op) == 1, "an operator was destroyed twice");
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  require_apart(input, output, count * size_of(type), 1, 0);
  return add(comm, stream, {{Kind::all_reduce, type, op, 0, count}, input, output});
}

ncclResult_t ncclReduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  require_apart(input, output, count * size_of(type), 1, 0);
  return add(comm, stream, {{Kind::reduce, type, op, root, count}, input, output});
}

ncclResult_t ncclReduceScatter(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  require_apart(output, input, count * size_of(type), comm->size, comm->rank);
  return add(comm, stream, {{Kind::reduce_scatter, type, op, 0, count}, input, output});
}

ncclResult_t ncclBroadcast(const void* input, void* output, std::size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  require_apart(input, output, count * size_of(type), 1, 0);
  return add(comm, stream, {{Kind::broadcast, type, ncclSum, root, count}, input, output});
}

ncclResult_t ncclAllGather(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  require_apart(input, output, count * size_of(type), comm->size, comm->rank);
  return add(comm, stream, {{Kind::all_gather, type, ncclSum, 0, count}, input, output});
}

ncclResult_t ncclSend(const void* input, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(comm, stream, {{Kind::send, type, ncclSum, peer, count}, input, nullptr});
}

ncclResult_t ncclRecv(void* output, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(comm, stream, {{Kind::recv, type, ncclSum, peer, count}, nullptr, output});
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
