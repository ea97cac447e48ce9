#include "cli/launch/posix.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <sstream>
#include <system_error>
#include <thread>
#include <vector>

namespace tutti::cli {
namespace {

/// Each process's id under its parent's. Not every kernel has /proc/PID/task/TID/children, so this reads them all.
std::multimap<pid_t, pid_t> read_process_tree() {
  std::multimap<pid_t, pid_t> children;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    // The file reads "PID (COMMAND) STATE PARENT ...", and COMMAND may hold any character.
    std::ifstream file(entry.path() / "stat");
    std::string stat;
    if (!std::getline(file, stat, '\0')) continue;
    std::istringstream fields(stat.substr(stat.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (fields >> state >> parent) children.emplace(parent, std::stoi(name));
  }
  return children;
}

/// The ids of the process /proc/`name`, from the PID namespace of /proc down to its own. Empty if it is not there.
std::vector<pid_t> ids_of(const std::string& name) {
  std::ifstream status(fmt::format("/proc/{}/status", name));
  std::vector<pid_t> ids;
  for (std::string line; std::getline(status, line);) {
    // A kernel without PID namespaces has only the first of these lines.
    if (!line.starts_with("Pid:") && !line.starts_with("NSpid:")) continue;
    std::istringstream numbers(line.substr(line.find(':') + 1));
    ids.assign(std::istream_iterator<pid_t>(numbers), {});
  }
  return ids;
}

/// By their ids in this process's PID namespace, even if /proc is that of an outer one.
std::vector<pid_t> descendants() {
  const std::vector<pid_t> own = ids_of("self");
  if (own.empty()) return {};
  std::multimap<pid_t, pid_t> children = read_process_tree();
  std::vector<pid_t> listed{own.front()};
  std::vector<pid_t> found;
  for (std::size_t i = 0; i < listed.size(); ++i) {
    while (const auto child = children.extract(listed[i])) {
      listed.push_back(child.mapped());
      const std::vector<pid_t> ids = ids_of(std::to_string(child.mapped()));
      // A process that is being reaped shows 0, which to `kill` means the caller's whole group.
      if (ids.size() >= own.size() && ids[own.size() - 1] > 0) found.push_back(ids[own.size() - 1]);
    }
  }
  return found;
}

}  // namespace

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  return {.read_end = Descriptor(ends[0]), .write_end = Descriptor(ends[1])};
}

void open_standard_streams() noexcept {
  for (const int relayed : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // `open` takes the lowest number that is free. The ranks inherit it.
    if (::fcntl(relayed, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

void throw_errno(const std::string& what) { throw std::system_error(errno, std::generic_category(), what); }

bool write_all(int descriptor, std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd room{.fd = descriptor, .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

sigset_t signal_set(std::initializer_list<int> signals) noexcept {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) ::sigaddset(&set, signal);
  return set;
}

void remove_folder(const std::string& path) noexcept {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

std::string signal_name(int signal) {
  const char* name = ::sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string describe_end(int wait_status) {
  if (WIFSIGNALED(wait_status)) return "was killed by " + signal_name(WTERMSIG(wait_status));
  return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
}

void adopt_orphans() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("cannot become a child subreaper");
}

void signal_descendants(int signal, std::set<pid_t> known) {
  std::ranges::copy(descendants(), std::inserter(known, known.end()));
  for (const pid_t pid : known) ::kill(pid, signal);
}

void kill_descendants() {
  // A process may fork between the listing and its death, so list again until nothing is left.
  while (true) {
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    int killed = 0;
    for (const pid_t pid : descendants()) killed += ::kill(pid, SIGKILL) == 0 ? 1 : 0;
    if (killed == 0) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace tutti::cli
