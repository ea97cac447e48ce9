#pragma once

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"
#include "transport/network.hpp"

namespace tutti::transport {

/// Carries notices between ranks on a thread of its own, which sleeps otherwise. A socket that closes is how a
/// rank learns that a peer's process has ended.
class Control {
 public:
  /// `sockets[peer]` is a connected stream, or empty for this rank.
  Control(std::vector<Descriptor> sockets, ControlHandlers handlers);
  Control(const Control&) = delete;
  Control& operator=(const Control&) = delete;
  /// Gives notices that are still unsent a second to leave.
  ~Control();

  void send(int peer, const std::string& notice);

 private:
  struct Peer {
    Descriptor socket;
    std::string unsent;  // Guarded by `mutex_`.
    std::string unread;
    bool is_gone = false;
  };

  void run();
  bool watch(std::vector<pollfd>& watched);
  void read(int peer);
  static void write(Peer& peer);

  std::vector<Peer> peers_;
  ControlHandlers handlers_;
  std::mutex mutex_;
  Doorbell doorbell_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::transport
