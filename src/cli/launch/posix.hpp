#pragma once

#include <csignal>
#include <initializer_list>
#include <set>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"

namespace tutti::cli {

/// A shell gives this plus the signal as the status of a process that a signal killed.
inline constexpr int signal_status_base = 128;

/// A pipe whose ends both close on exec.
struct Pipe {
  Descriptor read_end;
  Descriptor write_end;
};

Pipe make_pipe();

/// Puts /dev/null in place of a standard stream that is closed, or the next file or pipe would become that stream.
void open_standard_streams() noexcept;

/// Throws a `std::system_error` that keeps `errno`, from which the exit status is chosen.
[[noreturn]] void throw_errno(const std::string& what);

/// Writes all of `bytes`, blocking if need be. Returns false if the descriptor takes no more.
bool write_all(int descriptor, std::string_view bytes) noexcept;

sigset_t signal_set(std::initializer_list<int> signals) noexcept;

/// Removes a folder and what it holds, if it is there.
void remove_folder(const std::string& path) noexcept;

/// The name of `signal`, such as "SIGTERM".
std::string signal_name(int signal);

/// "exited with status 3" or "was killed by SIGKILL", from a status that `waitpid` gave.
std::string describe_end(int wait_status);

/// Makes this process the parent of every descendant whose own parent dies, so that none can slip away.
void adopt_orphans();

/// Sends `signal` once to each of this process's children, their children, and so on. Without /proc it can find only
/// those that are `known`.
void signal_descendants(int signal, std::set<pid_t> known);

/// Kills and reaps every descendant that this process may signal. Needs `adopt_orphans`.
void kill_descendants();

}  // namespace tutti::cli
