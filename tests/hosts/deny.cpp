// Usage: deny io_uring_setup|io_uring_enter COMMAND...
//
// Runs the command without that system call, and without those that reach into another process's memory.
#include <cstdio>
#include <string_view>

#include "hosts/seccomp.hpp"

int main(int argc, char** argv) {
  using tutti::test::deny_system_call;
  const std::string_view name = argc > 2 ? argv[1] : "";
  if (name != "io_uring_setup" && name != "io_uring_enter") return 2;
  if (deny_system_call(name == "io_uring_setup" ? SYS_io_uring_setup : SYS_io_uring_enter) &&
      deny_system_call(SYS_process_vm_readv) && deny_system_call(SYS_process_vm_writev)) {
    ::execvp(argv[2], argv + 2);
  }
  std::perror("deny");
  return 1;
}
