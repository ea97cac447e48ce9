#include "cli/process.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

pid_t start(const std::string& command, const std::filesystem::path& folder, const std::string& terminal) {
  REQUIRE_MESSAGE(std::getenv("TUTTI") != nullptr, "set TUTTI to the program's full path, as `meson test` does");
  std::filesystem::create_directory(folder / "tmp");
  const pid_t pid = ::fork();
  REQUIRE(pid >= 0);
  if (pid > 0) return pid;

  ::setsid();
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) std::signal(signal, SIG_DFL);
  std::filesystem::current_path(folder);
  ::setenv("TMPDIR", (folder / "tmp").c_str(), 1);
  ::dup2(::open(terminal.c_str(), O_RDWR | O_CLOEXEC), STDIN_FILENO);
  ::dup2(::open("out", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDOUT_FILENO);
  ::dup2(::open("err", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600), STDERR_FILENO);
  ::execl("/bin/sh", "sh", "-c", ("exec " + command).c_str(), nullptr);
  ::_exit(EXIT_FAILURE);
}

}  // namespace

Folder::Folder() {
  std::string name = std::filesystem::temp_directory_path() / "tutti-test-XXXXXX";
  REQUIRE(::mkdtemp(name.data()) != nullptr);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Folder::read(const std::string& name) const {
  std::ostringstream bytes;
  bytes << std::ifstream(path_ / name, std::ios::binary).rdbuf();
  return bytes.str();
}

void Folder::write(const std::string& name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
}

Process::Process(const std::string& command, const std::string& terminal)
    : pid_(start(command, folder_.path(), terminal)) {}

Process::~Process() {
  if (finished_) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

std::string Process::await_line(const std::string& name) const {
  REQUIRE_MESSAGE(eventually([&] { return folder_.read(name).ends_with('\n'); }), name, ": ", folder_.read("err"));
  return lines_of(folder_.read(name)).front();
}

Outcome Process::finish() {
  int status = 0;
  REQUIRE(::waitpid(pid_, &status, 0) == pid_);
  finished_ = true;
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .out = folder_.read("out"),
          .err = folder_.read("err")};
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + 1min;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

std::vector<std::string> sorted_lines_of(const std::string& text) {
  std::vector<std::string> lines = lines_of(text);
  std::ranges::sort(lines);
  return lines;
}

}  // namespace tutti::test
