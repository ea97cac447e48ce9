#pragma once

// How the stand-in's ranks reach each other, and what its kernels compute.

#include <nccl.h>

#include <array>
#include <atomic>
#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace stand_in {

enum class Kind : std::uint8_t { all_reduce, reduce, reduce_scatter, broadcast, all_gather, send, recv, finalize };

/// What ranks must agree on. If they do not, the real NCCL hangs or writes garbage, and this hangs.
struct Signature {
  Kind kind = Kind::finalize;
  ncclDataType_t type = ncclUint8;
  ncclRedOp_t op = ncclSum;
  int root = 0;
  std::size_t count = 0;
  std::size_t collectives_in_group = 0;

  bool operator==(const Signature&) const = default;
};

struct Task {
  Signature signature;
  const void* input = nullptr;
  void* output = nullptr;
  std::optional<double> factor{};

  [[nodiscard]] bool is_transfer() const { return signature.kind == Kind::send || signature.kind == Kind::recv; }
};

std::size_t size_of(ncclDataType_t type);

/// One rank's sockets to the others. One thread uses it at a time.
class Fabric {
 public:
  Fabric(int rank, int size, int device) : rank_(rank), device_(device), peers_(size) {}
  Fabric(const Fabric&) = delete;
  Fabric& operator=(const Fabric&) = delete;
  ~Fabric();

  /// These wait for the other ranks, until `is_stopped`.
  void connect(const std::string& id);
  /// Runs the collectives, and then every peer's first send and receive, every peer's second, and so on.
  void run(const std::vector<Task>& tasks);
  void hang() const;

  std::atomic<bool> is_stopped = false;
  std::atomic<bool> has_lost_a_peer = false;

 private:
  struct Message {
    Signature signature;
    std::string data;
  };
  struct Peer {
    int socket = -1;
    bool has_ended = false;
    std::string unsent;
    std::string unread;
    std::array<std::deque<Message>, 3> queues;  // Of collectives, of sends, and of receives.
  };

  [[nodiscard]] std::string read(const Task& task, std::size_t first, std::size_t count) const;
  void offer(const Task& task);
  void post(int peer, const Signature& signature, const std::string& data);
  std::optional<std::string> take(int peer, Signature expected);
  bool complete(const Task& task);
  bool run_together(const std::vector<Task>& tasks);
  void poll_sockets();
  static void parse(Peer& peer);

  int rank_;
  int device_;
  std::vector<Peer> peers_;
};

}  // namespace stand_in
