#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::test {

/// A temporary folder, removed with the object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  /// Empty if the file is not there.
  [[nodiscard]] std::string read(const std::string& name) const;
  void write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

/// How a process ended, and what it printed.
struct Outcome {
  int status = -1;  ///< -1 if it was killed.
  int signal = 0;
  std::string out;
  std::string err;
};

/// A shell command in a session and a working folder of its own, with TMPDIR set to `tmp` in that folder.
/// The command replaces the shell. Meson passes the programs under test in variables such as TUTTI.
class Process {
 public:
  /// `terminal` is the path of a terminal to make the process's controlling terminal and standard input.
  explicit Process(const std::string& command, const std::string& terminal = "/dev/null");
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  [[nodiscard]] const Folder& folder() const noexcept { return folder_; }
  /// Waits until the command has written a whole line to a file in its folder, and returns that line.
  [[nodiscard]] std::string await_line(const std::string& name) const;
  Outcome finish();

 private:
  Folder folder_;
  pid_t pid_;
  bool finished_ = false;
};

inline Outcome run(const std::string& command) { return Process(command).finish(); }

/// Whether `condition` comes to hold within a minute.
bool eventually(const std::function<bool()>& condition);

std::vector<std::string> lines_of(const std::string& text);
std::vector<std::string> sorted_lines_of(const std::string& text);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace tutti::test
