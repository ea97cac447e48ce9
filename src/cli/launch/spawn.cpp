#include "cli/launch/spawn.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace tutti::cli {
namespace {

void set_environment(const LaunchSetup& setup, int rank, int restarts) {
  for (const char* name : {"RANK", "LOCAL_RANK"}) ::setenv(name, std::to_string(rank).c_str(), 1);
  for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE"}) {
    ::setenv(name, std::to_string(setup.options.ranks).c_str(), 1);
  }
  ::setenv("TUTTI_INIT", ("file://" + setup.store_path()).c_str(), 1);
  ::setenv("TUTTI_SECRET", setup.secret.c_str(), 1);
  if (setup.options.max_restarts == 0) return;
  ::setenv("TUTTI_ELASTIC", "1", 1);
  ::setenv("TUTTI_RESTART_COUNT", std::to_string(restarts).c_str(), 1);
}

void redirect_output(const LaunchSetup::Output& output, int rank) {
  if (output.out) ::dup2(output.out.get(), STDOUT_FILENO);
  if (output.err) ::dup2(output.err.get(), STDERR_FILENO);
  if (rank != 0) ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
}

/// Replaces this process with `command`. Returns only if that fails.
void execute(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  ::execvp(words[0], words.data());
}

}  // namespace

pid_t spawn_rank(const LaunchSetup& setup, int rank, const Cpus& cpus, int restarts) {
  Pipe failure = make_pipe();  // Closed by a successful exec; otherwise it carries errno.
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) throw_errno(fmt::format("cannot start rank {}", rank));
  if (pid == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(EXIT_FAILURE);
    if (setup.process_group != 0) ::setpgid(0, setup.process_group);
    bind_to(cpus);
    set_environment(setup, rank, restarts);
    redirect_output(setup.outputs[rank], rank);
    const sigset_t none = signal_set({});
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    execute(setup.options.command);
    const int error = errno;
    write_all(failure.write_end.get(), {reinterpret_cast<const char*>(&error), sizeof error});
    ::_exit(EXIT_FAILURE);
  }
  failure.write_end = {};
  int error = 0;
  if (::read(failure.read_end.get(), &error, sizeof error) > 0) {
    throw std::system_error(error, std::generic_category(), fmt::format("cannot start '{}'", setup.options.command[0]));
  }
  return pid;
}

}  // namespace tutti::cli
