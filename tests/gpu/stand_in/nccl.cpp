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

  int rank;
  int size;
  int device;
  Fabric fabric{rank, size, device};
  Stage stage = Stage::open;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::thread async_thread{};  // Runs what was last started. Kept until its end has been seen.
  std::shared_ptr<OneShotEvent> last_kernel{};
  std::map<int, double> factors{};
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

std::mutex living_mutex;
std::set<const ncclComm*> living;

/// Checks, while it lives, that no other thread is in NCCL for the device.
class ExclusiveUse {
 public:
  explicit ExclusiveUse(const ncclComm* comm) {
    require_background_thread("NCCL");
    const std::lock_guard lock(living_mutex);
    require(living.contains(comm), "a communicator was used after it was freed");
    device_ = comm->device;
    require(gpu(device_).callers++ == 0, "two threads were in NCCL for one device");
  }
  ExclusiveUse(const ExclusiveUse&) = delete;
  ExclusiveUse& operator=(const ExclusiveUse&) = delete;
  ~ExclusiveUse() { --gpu(device_).callers; }

 private:
  int device_ = 0;
};

void require_ready(const ncclComm* comm) {
  require(!comm->async_thread.joinable(), "a communicator was used before it was polled to success");
  require(comm->stage == ncclComm::Stage::open, "a communicator was used after it was revoked or finalized");
}

/// Does `work` on a thread, as a communicator that does not block would.
ncclResult_t start(ncclComm* comm, std::function<ncclResult_t()> work) {
  comm->state = ncclInProgress;
  comm->async_thread = std::thread([comm, async_thread = std::move(work)] {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    comm->state = async_thread();
  });
  if (setting("NCCL_COMM_BLOCKING", 0) == 0) return ncclInProgress;
  comm->async_thread.join();
  return comm->state;
}

ncclResult_t enqueue_kernel(ncclComm* comm, CUstream_st* stream, const std::vector<Task>& tasks, Fault fault) {
  if (fault == Fault::launch_hangs) comm->fabric.hang();
  if (fault == Fault::launch_hangs || fault == Fault::launch_fails) return ncclUnhandledCudaError;
  Gpu& own = gpu(comm->device);
  const std::lock_guard lock(own.mutex);
  comm->last_kernel = std::make_shared<OneShotEvent>();
  stream->push([=, end = comm->last_kernel, before = std::exchange(own.last_kernel, comm->last_kernel)] {
    if (before) before->await();
    if (fault == Fault::network_fails) comm->fabric.has_lost_a_peer = true;
    if (fault == Fault::none || fault == Fault::peers_go_on) comm->fabric.run(tasks);
    if (fault != Fault::none) comm->fabric.hang();
    end->pass();
  });
  return ncclSuccess;
}

ncclResult_t launch(Group calls) {
  Gpu& own = gpu(calls.comm->device);
  require(!own.is_launching.exchange(true), "two launches on one device were in progress at once");
  const auto is_collective = [](const Task& task) { return task.signature.kind < Kind::send; };
  const std::size_t collectives = std::ranges::count_if(calls.tasks, is_collective);
  for (Task& task : calls.tasks) task.signature.collectives_in_group = is_collective(task) ? collectives : 0;
  ++own.launches;
  calls.stream->awaits_launch = true;
  return start(calls.comm, [calls, &own, fault = own.fault.exchange(Fault::none)] {
    const ncclResult_t result = enqueue_kernel(calls.comm, calls.stream, calls.tasks, fault);
    calls.stream->awaits_launch = own.is_launching = false;
    return result;
  });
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
    if (signature.count == 0 && signature.kind < Kind::send) return ncclSuccess;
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

/// Frees `comm`. Like `cudaFree`, this waits for every kernel on the device.
void free_comm(ncclComm* comm) {
  Gpu& own = gpu(comm->device);
  if (comm->async_thread.joinable()) comm->async_thread.join();
  std::unique_lock lock(own.mutex);
  const std::shared_ptr<OneShotEvent> last = own.last_kernel;
  lock.unlock();
  if (last) last->await();
  --own.holdings;
  const std::lock_guard guard(living_mutex);
  living.erase(comm);
  delete comm;
}

}  // namespace

void stand_in_inject(int device, Fault fault) { gpu(device).fault = fault; }
int stand_in_launches(int device) { return gpu(device).launches; }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* ncclGetErrorString(ncclResult_t result) { return result == ncclRemoteError ? "remote error" : "an error"; }

ncclResult_t ncclGetVersion(int* version) {
  *version = setting("STAND_IN_NCCL_VERSION", NCCL_VERSION_CODE);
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
  ++gpu(comm->device).holdings;
  std::unique_lock lock(living_mutex);
  living.insert(comm);
  lock.unlock();
  return start(comm, [comm, name = std::string(id.internal)] {
    comm->fabric.connect(name);
    return ncclSuccess;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const ExclusiveUse exclusive_use(comm);
  *state = comm->state;
  if (*state != ncclInProgress && comm->async_thread.joinable()) comm->async_thread.join();
  if (*state == ncclSuccess && comm->fabric.has_lost_a_peer) comm->state = *state = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int /*flags*/) {
  const ExclusiveUse exclusive_use(comm);
  require_ready(comm);
  if (comm->state != ncclSuccess) return comm->state;
  comm->stage = ncclComm::Stage::revoked;
  comm->fabric.is_stopped = true;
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
  const ExclusiveUse exclusive_use(comm);
  require(!comm->async_thread.joinable() && comm->state == ncclSuccess, "a failed or busy communicator was destroyed");
  require(comm->stage != ncclComm::Stage::open, "a communicator was destroyed before it was finalized");
  free_comm(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const ExclusiveUse exclusive_use(comm);
  comm->fabric.is_stopped = true;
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
