#include "plugins/ucc/library.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "plugins/shutdown.hpp"

namespace tutti::plugin::ucc {
namespace {

struct IdleContexts {
  static IdleContexts& instance() {
    static auto* const idle = new IdleContexts();
    return *idle;
  }

  std::mutex mutex;
  std::vector<ucc_context_h> contexts;  // It has room for all that were ever made.
  std::size_t made = 0;
};

/// A context with no out-of-band collective asks UCX to report a peer's failure, and UCX then uses shared memory only
/// if a variable allows it. `setenv` could free the array under a thread that reads it, so this makes a new one.
void allow_shared_memory() {
  if (std::getenv("UCX_MM_ERROR_HANDLING") != nullptr) return;
  static auto* const variables = new std::vector<const char*>{"UCX_MM_ERROR_HANDLING=y"};
  for (char** next = ::environ; next != nullptr && *next != nullptr; ++next) variables->push_back(*next);
  variables->push_back(nullptr);
  std::atomic_ref<char**>{::environ}.store(const_cast<char**>(variables->data()));
}

}  // namespace

bool check(ucc_status_t status, const char* call) {
  if (status < UCC_OK) throw std::runtime_error(std::string(call) + ": " + ucc_status_string(status));
  return status == UCC_OK;
}

ucc_lib_h library() {
  static ucc_lib_info* const handle = [] {
    allow_shared_memory();
    ucc_lib_config_h config = nullptr;
    check(ucc_lib_config_read(nullptr, nullptr, &config), "ucc_lib_config_read");
    ucc_lib_params_t params{};
    params.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCC_THREAD_MULTIPLE;
    ucc_lib_h made = nullptr;
    const ucc_status_t status = ucc_init(&params, config, &made);
    ucc_lib_config_release(config);
    check(status, "ucc_init");
    std::atexit([] { Shutdown::instance().begin(); });
    return made;
  }();
  return handle;
}

ucc_context_h take_context() {
  IdleContexts& idle = IdleContexts::instance();
  ucc_context_h context = nullptr;
  {
    const std::lock_guard lock(idle.mutex);
    if (!idle.contexts.empty()) {
      context = idle.contexts.back();
      idle.contexts.pop_back();
      return context;
    }
    idle.contexts.reserve(++idle.made);
  }
  ucc_context_config_h config = nullptr;
  check(ucc_context_config_read(library(), nullptr, &config), "ucc_context_config_read");
  const ucc_context_params_t params{};
  const ucc_status_t status = ucc_context_create(library(), &params, config, &context);
  ucc_context_config_release(config);
  check(status, "ucc_context_create");
  return context;
}

void give_back(ucc_context_h context) noexcept {
  IdleContexts& idle = IdleContexts::instance();
  const std::lock_guard lock(idle.mutex);
  idle.contexts.push_back(context);
}

}  // namespace tutti::plugin::ucc
