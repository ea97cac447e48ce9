// A job is watched by two processes, so that either can clean up when the other is killed. The one that the user
// started relays signals and output. Its child, the supervisor, starts and stops the ranks.
#include "cli/launch/launch.hpp"

#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <thread>
#include <utility>

#include "cli/launch/posix.hpp"
#include "cli/launch/relay.hpp"
#include "cli/launch/supervisor.hpp"
#include "net/handshake.hpp"

namespace tutti::cli {
namespace {

/// A fresh folder that only this user can enter.
class PrivateFolder {
 public:
  PrivateFolder() {
    const char* chosen = std::getenv("TMPDIR");
    const auto parent = std::filesystem::absolute(chosen != nullptr && *chosen != '\0' ? chosen : "/tmp");
    path_ = parent / "tutti-XXXXXX";
    if (::mkdtemp(path_.data()) == nullptr) throw_errno(fmt::format("cannot make a folder in {}", parent.string()));
  }
  PrivateFolder(const PrivateFolder&) = delete;
  PrivateFolder& operator=(const PrivateFolder&) = delete;
  ~PrivateFolder() { remove_folder(path_); }

  [[nodiscard]] const std::string& path() const noexcept { return path_; }

 private:
  std::string path_;
};

/// 256 random bits, in hexadecimal.
std::string new_secret() {
  std::string secret;
  for (int word = 0; word < 4; ++word) secret += fmt::format("{:016x}", net::random_bits());
  return secret;
}

/// A rank holds descriptors for each of its peers, and the usual soft limit is only 1024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/// SIGCHLD and the signals that stop a job, less those that the caller ignores, as nohup does.
sigset_t watched_signals() {
  sigset_t signals = signal_set({SIGCHLD});
  for (const int signal : stop_signals) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) ::sigaddset(&signals, signal);
  }
  return signals;
}

/// Process 1 of a container cannot die of a signal, so it exits with the status that a shell would have shown.
void exit_on_signals(const sigset_t& signals) {
  for (const int signal : stop_signals) {
    if (::sigismember(&signals, signal) == 1) std::signal(signal, [](int got) { ::_exit(signal_status_base + got); });
  }
}

/// Gives `setup` a pipe for each output of each rank, and one for the supervisor's. Returns their read ends.
std::vector<RelayedPipe> capture_output(LaunchSetup& setup) {
  std::vector<RelayedPipe> relays;
  const auto capture = [&relays](int sink, std::string label) {
    Pipe pipe = make_pipe();
    relays.push_back({.source = std::move(pipe.read_end), .sink = sink, .label = std::move(label)});
    return std::move(pipe.write_end);
  };
  const auto width = std::to_string(setup.options.ranks - 1).size();
  for (int rank = 0; rank < setup.options.ranks; ++rank) {
    const std::string label = fmt::format("[{:>{}}] ", rank, width);
    setup.outputs[rank] = {.out = capture(STDOUT_FILENO, label), .err = capture(STDERR_FILENO, label)};
  }
  // The supervisor's pipe comes last, so that a rank's last output comes before the report of its end.
  setup.supervisor_err = capture(STDERR_FILENO, "");
  return relays;
}

struct SupervisorExit {
  int wait_status = 0;  ///< The supervisor's status, from `waitpid`.
  int signal = 0;       ///< The first signal that asked the job to stop, or 0.
};

/// Returns whether the supervisor has ended. Process 1 inherits its container's orphans, which are reaped here too.
bool reap_children(pid_t supervisor, int& wait_status) {
  pid_t pid = 0;
  while ((pid = ::waitpid(-1, &wait_status, WNOHANG)) > 0 && pid != supervisor) {
  }
  if (pid < 0) throw_errno("cannot wait for the ranks' supervisor");
  return pid == supervisor;
}

SupervisorExit forward_signals(const sigset_t& signals, pid_t supervisor, const Descriptor& requests) {
  SupervisorExit outcome;
  while (!reap_children(supervisor, outcome.wait_status)) {
    siginfo_t info{};
    const int signal = ::sigwaitinfo(&signals, &info);
    if (signal < 0 || signal == SIGCHLD) continue;
    if (outcome.signal == 0) outcome.signal = signal;
    const bool has_key = signal == SIGINT || signal == SIGQUIT;
    const StopRequest request{.signal = signal, .from_keyboard = has_key && info.si_code == SI_KERNEL};
    write_all(requests.get(), {reinterpret_cast<const char*>(&request), sizeof request});
  }
  return outcome;
}

}  // namespace

int launch(const LaunchOptions& options) {
  raise_descriptor_limit();
  adopt_orphans();
  std::signal(SIGCHLD, SIG_DFL);  // Were it ignored, the kernel would discard exit statuses.
  std::signal(SIGTERM, SIG_DFL);  // Were it ignored, the ranks would ignore it too, and could only be killed.

  LaunchSetup setup;
  setup.options = options;
  setup.secret = new_secret();
  setup.process_group = ::getpgrp();
  setup.outputs.resize(options.ranks);
  const sigset_t signals = watched_signals();
  sigset_t blocked = signals;
  ::sigaddset(&blocked, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &blocked, nullptr);

  std::jthread relay_thread;
  SupervisorExit outcome;
  {
    const PrivateFolder folder;
    setup.folder = folder.path();
    std::vector<RelayedPipe> relays = options.label ? capture_output(setup) : std::vector<RelayedPipe>();
    Pipe requests = make_pipe();
    const pid_t supervisor = ::fork();
    if (supervisor < 0) throw_errno("cannot start a process");
    if (supervisor == 0) {
      relays.clear();
      requests.write_end = {};
      ::_exit(supervise(std::move(setup), requests.read_end));
    }
    setup.outputs.clear();
    setup.supervisor_err = {};
    // On a thread, so that a reader who stops reading cannot hold up a signal.
    if (options.label) relay_thread = std::jthread(relay_lines, std::move(relays));
    outcome = forward_signals(signals, supervisor, requests.write_end);
    if (WIFSIGNALED(outcome.wait_status)) kill_descendants();
  }

  // Only output is left, and from here a signal may cut it short.
  if (::getpid() == 1) exit_on_signals(signals);
  ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  if (relay_thread.joinable()) relay_thread.join();
  if (outcome.signal != 0) std::raise(outcome.signal);  // A shell leaves its loop only if the child died of the signal.
  if (WIFSIGNALED(outcome.wait_status)) {
    throw std::runtime_error(fmt::format("the ranks' supervisor {}", describe_end(outcome.wait_status)));
  }
  return WEXITSTATUS(outcome.wait_status);
}

}  // namespace tutti::cli
